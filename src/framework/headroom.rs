//! How many replicas a limit has room for.

use std::fmt;

use serde::Serialize;

use crate::resources::Quantity;

/// How many replicas one limit has room for.
#[derive(Clone, Debug, Serialize)]
pub(crate) struct Headroom {
    /// Such as `SandboxQuota team-a`.
    pub limit: String,
    pub resource: String,
    pub used: Quantity,
    /// The part of `used` that is for requests which have not been stored.
    #[serde(skip)]
    pub reserved: Quantity,
    pub hard: Quantity,
    pub each: Quantity,
    pub fit: u32,
}

impl fmt::Display for Headroom {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { limit, resource, used, reserved, hard, each, .. } = self;
        write!(f, "{limit}, {resource}: {used} of {hard} used")?;
        if !reserved.is_zero() {
            write!(f, " ({reserved} of that reserved for requests that are not stored yet)")?;
        }
        if each.is_zero() { Ok(()) } else { write!(f, ", each replica needs {each}") }
    }
}

/// The most replicas that a plugin has room for.
#[derive(Clone, Debug)]
pub(crate) struct Cap {
    pub replicas: u32,
    pub reason: String,
}
