//! The two webhook configurations as they are stored, and the secret paths by which we know the API server.
//!
//! The API server sends a webhook no credential unless its admin sets one up. It does call the path that we have
//! registered, which tenants cannot read, so each path ends in a token.

mod keys;
mod live;

pub(crate) use keys::{KEYS_ANNOTATION, PathKeys};
pub(crate) use live::{PHASES, Registration, Unverified, kind};
