//! Certificates: making them, checking them, and holding the pair that the server presents.

mod directory;
mod error;
mod issue;
mod serving;

pub(crate) use directory::Directory;
pub(crate) use error::PkiError;
pub(crate) use issue::{Pair, now};
pub(crate) use serving::{Identity, Serving, provider};
