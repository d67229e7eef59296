//! The function libraries of Kubernetes 1.34, but for `authorizer`. One file has each that the `cel` crate lacks.

mod format;
mod lists;
pub(super) mod opaque;
mod quantity;
mod regex;
mod semver;
mod url;

use cel::{DeclarationError, Env, extensions};

pub(super) fn register(env: &mut Env, max_range: usize) -> Result<(), DeclarationError> {
    env.add_library(extensions::Lists::default().with_max_range_size(max_range))?;
    let libraries = [
        extensions::network,
        extensions::sets,
        extensions::strings,
        extensions::two_var_comprehensions,
        self::format::register,
        self::lists::register,
        self::quantity::register,
        self::regex::register,
        self::semver::register,
        self::url::register,
    ];
    libraries.into_iter().try_for_each(|register| register(env))
}
