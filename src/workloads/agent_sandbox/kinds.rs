//! Each kind in its two versions. A cluster serves one of them, or both.

use crate::objects::{Kind, Pool};

pub(super) const SANDBOXES: [Kind; 2] = [
    Kind::new("agents.x-k8s.io/v1beta1", "Sandbox", "sandboxes"),
    Kind::new("agents.x-k8s.io/v1alpha1", "Sandbox", "sandboxes"),
];
pub(super) const TEMPLATES: [Kind; 2] = extension("SandboxTemplate", "sandboxtemplates");
pub(super) const WARM_POOLS: [Kind; 2] = extension("SandboxWarmPool", "sandboxwarmpools");
pub(super) const CLAIMS: [Kind; 2] = extension("SandboxClaim", "sandboxclaims");

const fn extension(name: &'static str, plural: &'static str) -> [Kind; 2] {
    [
        Kind::new("extensions.agents.x-k8s.io/v1beta1", name, plural),
        Kind::new("extensions.agents.x-k8s.io/v1alpha1", name, plural),
    ]
}

/// The version that `pool` was written in is sure to be served.
pub(super) fn own_version_first(mut versions: [Kind; 2], pool: &Pool) -> [Kind; 2] {
    versions.sort_by_key(|kind| kind.version() != pool.kind().version());
    versions
}
