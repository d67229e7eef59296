//! The built-in plugins. None of them knows of HTTP or of a Kubernetes client.

mod capacity;
mod defaults;
mod images;
mod isolation;
mod pod_security;
mod pool_spec;
mod quota;
mod resource_quota;
mod sidecar;
mod unset;

use serde::Deserialize;

use crate::framework::Registry;

impl Registry {
    /// A registry of the built-in plugins.
    pub fn builtin() -> Self {
        let mut registry = Self::default();
        registry.insert("defaults", |_, args| defaults::Defaults::new(args));
        registry.insert("sidecar", |_, args| sidecar::Sidecar::new(args));
        registry.insert("isolation", |_, args| isolation::Isolation::new(args));
        registry.insert("pool-spec", |_, args| args.parse::<pool_spec::PoolSpec>());
        registry.insert("images", |_, args| args.parse::<images::Images>());
        registry.insert("pod-security", |_, args| args.parse::<pod_security::PodSecurity>());
        registry.insert("quota", |_, args| args.parse().map(|NoArgs {}| quota::Quota));
        registry.insert("resource-quota", |_, args| args.parse().map(|NoArgs {}| resource_quota::ResourceQuota));
        registry.insert("capacity", |_, args| args.parse().map(|NoArgs {}| capacity::Capacity));
        registry
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct NoArgs {}

#[cfg(test)]
mod tests;
