//! The built-in plugins, by the names that a config gives them.

use schemars::JsonSchema;
use serde::Deserialize;

use crate::{
    framework::Registry,
    plugins::{
        Capacity, Defaults, Images, Isolation, Lifetime, LimitRange, PodSecurity, PoolSpec, Preflight, ResourceQuota,
        Sidecar,
    },
    quota,
    quota::QuotaPlugin,
};

impl Registry {
    /// A registry of the built-in plugins.
    pub fn builtin() -> Self {
        let mut registry = Self::default();
        registry.insert("defaults", |_, args| Defaults::new(args));
        registry.insert("sidecar", |_, args| Sidecar::new(args));
        registry.insert("isolation", |_, args| Isolation::new(args));
        registry.insert("pool-spec", |_, args| args.parse::<PoolSpec>());
        registry.insert("images", |_, args| args.parse::<Images>());
        registry.insert("pod-security", |_, args| args.parse::<PodSecurity>());
        registry.insert("lifetime", |_, args| Lifetime::new(args));
        registry.insert("limit-range", |handle, args| args.parse().map(|NoArgs {}| LimitRange::new(handle)));
        registry.insert("preflight", |_, args| args.parse().map(|NoArgs {}| Preflight::default()));
        registry.insert(quota::NAME, |_, args| args.parse().map(|NoArgs {}| QuotaPlugin));
        registry.insert("resource-quota", |_, args| args.parse().map(|NoArgs {}| ResourceQuota));
        registry.insert("capacity", |_, args| args.parse().map(|NoArgs {}| Capacity));
        registry.mark_built_in();
        registry
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct NoArgs {}
