//! The built-in plugins. None of them knows of HTTP or of a Kubernetes client.

mod capacity;
mod defaults;
mod images;
mod isolation;
mod lifetime;
mod limit_range;
pub(crate) mod pod_security;
mod pool_spec;
mod preflight;
mod resource_quota;
mod sidecar;
pub(crate) mod unset;

pub(crate) use capacity::{Capacity, Placement};
pub(crate) use defaults::{Defaults, DefaultsArgs};
pub(crate) use images::Images;
pub(crate) use isolation::Isolation;
pub(crate) use lifetime::{Lifetime, LifetimeArgs};
pub(crate) use limit_range::LimitRange;
pub(crate) use pod_security::PodSecurity;
pub(crate) use pool_spec::{PoolSpec, invalid_values};
pub(crate) use preflight::Preflight;
pub(crate) use resource_quota::{Expected, ExpectedPods, ResourceQuota, WorkloadClaims};
pub(crate) use sidecar::{Sidecar, SidecarArgs};

#[cfg(test)]
mod tests;
