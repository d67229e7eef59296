//! The few hundred bytes that are kept of each pod in a cluster.

use std::sync::Arc;

use serde::Deserialize;

use super::{
    labels::{PHASE_LABEL, POOL_LABEL},
    stored::Stored,
};
use crate::resources::{PodCost, PodResources};

/// What the cache keeps of a pod that has not finished.
#[derive(Debug, PartialEq, Eq)]
pub struct PodSummary {
    name: Box<str>,
    pub(crate) pool: Option<Box<str>>,
    phase: Option<Box<str>>,
    node: Option<Box<str>>,
    /// Larger than all the rest, and the same for most pods of a pool, which share it.
    pub(crate) cost: Arc<PodCost>,
}

impl PodSummary {
    /// The pod's name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Its sandbox phase label: `idle`, `starting`, `running`, `stopping` or `failed`.
    pub fn phase(&self) -> Option<&str> {
        self.phase.as_deref()
    }

    /// The node that it is bound to.
    pub fn node(&self) -> Option<&str> {
        self.node.as_deref()
    }

    /// `None` for a pod that has finished, and so holds no resources.
    pub(crate) fn of(pod: &Stored) -> Result<Option<Self>, String> {
        #[derive(Default, Deserialize)]
        #[serde(default)]
        struct Fields {
            spec: PodResources,
            status: Status,
        }
        #[derive(Default, Deserialize)]
        #[serde(default)]
        struct Status {
            phase: String,
        }
        let Fields { spec, status } = pod.parse()?;
        let label = |key| pod.labels().get(key).map(|value| value.as_str().into());
        Ok((status.phase != "Succeeded" && status.phase != "Failed").then(|| Self {
            name: pod.name().into(),
            pool: label(POOL_LABEL),
            phase: label(PHASE_LABEL),
            cost: spec.cost().into(),
            node: spec.node_name.filter(|node| !node.is_empty()),
        }))
    }
}
