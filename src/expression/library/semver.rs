//! `semver('1.2.3')`, and what can be asked of one.

use cel::{
    DeclarationError, Env, ExecutionError, add_member_overload, add_overload,
    common::types::{CelBool, CelInt, CelString},
};
use semver::{BuildMetadata, Version};

use super::opaque::opaque;
use crate::expression::failure::error;

const MAX_LENGTH: usize = 1024;

/// Without its build metadata, which no comparison looks at.
#[derive(Clone, Debug, PartialEq)]
struct Semver(Version);
opaque!(Semver, "kubernetes.Semver");

pub(super) fn register(env: &mut Env) -> Result<(), DeclarationError> {
    add_overload!(env, fn strict: (CelString) -> Result<Semver>, name = "semver")?;
    add_overload!(env, fn parse: (CelString, CelBool) -> Result<Semver>, name = "semver")?;
    add_overload!(env, fn is_strict: (CelString) -> CelBool, name = "isSemver")?;
    add_overload!(env, fn is_semver: (CelString, CelBool) -> CelBool)?;
    add_member_overload!(env, fn is_greater_than: (Semver, Semver) -> CelBool)?;
    add_member_overload!(env, fn is_less_than: (Semver, Semver) -> CelBool)?;
    add_member_overload!(env, fn compare_to: (Semver, Semver) -> CelInt)?;
    add_member_overload!(env, fn major: (Semver) -> CelInt)?;
    add_member_overload!(env, fn minor: (Semver) -> CelInt)?;
    add_member_overload!(env, fn patch: (Semver) -> CelInt)
}

fn parse(text: &CelString<'_>, is_lenient: &CelBool) -> Result<Semver, ExecutionError> {
    let text = Some(text.inner()).filter(|text| text.len() <= MAX_LENGTH).unwrap_or_default();
    let version = if *is_lenient.inner() { Version::parse(&normalize(text)) } else { Version::parse(text) };
    let version = version.map_err(|fault| error(format!("not a semantic version: {fault}")))?;
    Ok(Semver(Version { build: BuildMetadata::EMPTY, ..version }))
}

/// `v1.02` becomes `1.2.0`.
fn normalize(text: &str) -> String {
    let without_zeros = |part: &str| match part.trim_start_matches('0') {
        _ if part.len() <= 1 => part.to_owned(),
        rest if rest.starts_with(|letter: char| letter.is_ascii_digit()) => rest.to_owned(),
        rest => format!("0{rest}"),
    };
    let mut parts: Vec<_> = text.strip_prefix('v').unwrap_or(text).splitn(3, '.').map(without_zeros).collect();
    parts.resize(3, "0".into());
    parts.join(".")
}

fn strict(text: &CelString<'_>) -> Result<Semver, ExecutionError> {
    parse(text, &false.into())
}

fn is_semver(text: &CelString<'_>, is_lenient: &CelBool) -> CelBool {
    parse(text, is_lenient).is_ok().into()
}

fn is_strict(text: &CelString<'_>) -> CelBool {
    strict(text).is_ok().into()
}

fn is_greater_than(this: &Semver, other: &Semver) -> CelBool {
    (this.0 > other.0).into()
}

fn is_less_than(this: &Semver, other: &Semver) -> CelBool {
    (this.0 < other.0).into()
}

fn compare_to(this: &Semver, other: &Semver) -> CelInt {
    (this.0.cmp(&other.0) as i64).into()
}

fn major(this: &Semver) -> CelInt {
    (this.0.major as i64).into()
}

fn minor(this: &Semver) -> CelInt {
    (this.0.minor as i64).into()
}

fn patch(this: &Semver) -> CelInt {
    (this.0.patch as i64).into()
}
