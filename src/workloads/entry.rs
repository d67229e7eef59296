//! An entry of the config's `workloads`, and of the catalogue. Its comments are the descriptions in the config's schema.

use schemars::JsonSchema;
use serde::Deserialize;

use super::family::Scope;

/// A new scope for a built-in family, or the description of one kind.
#[derive(Default, Deserialize, JsonSchema, PartialEq)]
#[serde(rename_all = "camelCase", deny_unknown_fields, expecting = "a mapping with a name")]
pub(crate) struct WorkloadEntry {
    /// The family. Entries with the same name are its kinds.
    pub(super) name: String,
    pub(super) scope: Option<Scope>,
    /// The group and version of the kind, such as example.com/v1.
    pub(super) api_version: Option<String>,
    /// The name of the kind.
    pub(super) kind: Option<String>,
    /// Its plural, as in RBAC rules.
    pub(super) resource: Option<String>,
    /// The path of its pod template, if a replica is one pod.
    pub(super) template: Option<String>,
    /// The pods of one replica, in the place of `template`.
    pub(super) pod_sets: Option<Vec<PodSetEntry>>,
    /// The path of its count. Without it, the kind has one replica.
    pub(super) replicas: Option<String>,
    /// The path of the least that its count may be. `poolgate.dev/fit` does not go below it.
    pub(super) min_replicas: Option<String>,
    /// Whether it has a /scale. By default it does if it has `replicas`.
    pub(super) has_scale: Option<bool>,
    /// CEL over `object`: whether it has no pods, as when it is suspended or has finished.
    pub(super) inactive: Option<String>,
    /// The key of a label that all its pods have.
    pub(super) pod_label: Option<String>,
    /// The kinds through which it makes its pods, such as Job.batch. A quota books them at this kind.
    pub(super) owns: Option<Vec<String>>,
    /// A label that has its name, on what it owns through a pod.
    pub(super) owner_label: Option<String>,
    /// The same as `owns: [ReplicaSet.apps]`. It is the default for Argo's Rollout.
    pub(super) owns_replica_sets: Option<bool>,
    /// The kind of which it makes any number as time passes, such as Job.batch. Each is booked as it comes.
    pub(super) schedules: Option<String>,
    /// Paths that change its pods in ways that cannot be judged in advance. Setting one brings a warning.
    pub(super) unjudged: Option<Vec<String>>,
}

#[derive(Deserialize, JsonSchema, PartialEq)]
#[serde(deny_unknown_fields, expecting = "a mapping with a template")]
pub(super) struct PodSetEntry {
    /// The path of a list or a map. Each of its entries is a set, and `template` starts there.
    pub each: Option<String>,
    /// The path of its pod template.
    pub template: String,
    /// CEL over `object`, and with `each` over `item` too: its pods in one replica. The default is 1.
    pub count: Option<String>,
}

impl WorkloadEntry {
    pub(super) fn describes_kind(&self) -> bool {
        *self != Self { name: self.name.clone(), scope: self.scope, ..Self::default() }
    }
}
