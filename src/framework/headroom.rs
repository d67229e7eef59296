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
    /// What needs that, such as `each replica`.
    #[serde(skip)]
    pub unit: &'static str,
    /// How the pod sets of a replica make up `each`. Empty if a replica is one pod.
    #[serde(skip)]
    pub sets: String,
    pub fit: u32,
}

impl fmt::Display for Headroom {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { limit, resource, used, reserved, hard, each, unit, sets, .. } = self;
        write!(f, "{limit}, {resource}: {used} of {hard} used")?;
        if !reserved.is_zero() {
            write!(f, " ({reserved} of that reserved for requests that are not stored yet)")?;
        }
        if !each.is_zero() {
            write!(f, ", {unit} needs {each}")?;
        }
        if sets.is_empty() { Ok(()) } else { write!(f, " ({sets}), and {} is left", *hard - *used) }
    }
}

/// The most replicas that a plugin has room for.
#[derive(Clone, Debug)]
pub(crate) struct Cap {
    pub replicas: u32,
    pub reason: String,
}
