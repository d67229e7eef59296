//! The kinds that one project brings, under the name that a config knows them by.

use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::kind::WorkloadKind;
use crate::objects::{Kind, Pod, group_of};

#[derive(Clone)]
pub(crate) struct Family {
    pub name: &'static str,
    pub scope: Scope,
    /// Its pods have this label, which brings them into its scope.
    pub pod_label: Option<&'static str>,
    /// One for each version of each kind, the preferred version first.
    pub workloads: Vec<Arc<WorkloadKind>>,
    /// Whether all its kinds are in `catalogue.yaml`.
    pub is_from_catalogue: bool,
}

/// The namespaces whose objects the API server sends.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Scope {
    All,
    Enforced,
    None,
}

impl Family {
    /// With the scope `enforced`.
    pub(super) fn new(name: &'static str, workloads: Vec<WorkloadKind>) -> Self {
        let workloads = workloads.into_iter().map(Arc::new).collect();
        Self { name, scope: Scope::Enforced, pod_label: None, workloads, is_from_catalogue: false }
    }

    pub fn has_kind(&self, group: &str, name: &str) -> bool {
        self.kinds().any(|kind| kind.name == name && kind.group() == group)
    }

    /// By its label, or else by the kind of its controller.
    pub fn has_pod(&self, pod: &Pod) -> bool {
        if self.pod_label.is_some_and(|key| pod.label(key).is_some()) {
            return true;
        }
        pod.controller()
            .is_some_and(|owner| self.has_kind(group_of(owner.get("apiVersion").text()), owner.get("kind").text()))
    }

    /// The versions of each kind.
    pub fn versions(&self) -> impl Iterator<Item = &[Arc<WorkloadKind>]> {
        self.workloads.chunk_by(|a, b| a.kind().group() == b.kind().group() && a.kind().name == b.kind().name)
    }

    fn kinds(&self) -> impl Iterator<Item = Kind> {
        self.workloads.iter().map(|workload| workload.kind())
    }
}
