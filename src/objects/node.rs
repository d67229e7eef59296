//! What is kept of each node: enough to tell which pods it can take.

use serde::Deserialize;

use super::stored::Stored;
use crate::resources::ResourceList;

/// Marks a node whose machine is switched off.
pub(crate) const SHUTDOWN_TAINT: &str = "node.cloudprovider.kubernetes.io/shutdown";

#[derive(Debug)]
pub(crate) struct NodeSummary {
    /// Sorted by key.
    labels: Box<[(Box<str>, Box<str>)]>,
    /// Only those that keep pods away.
    pub taints: Vec<Taint>,
    pub allocatable: ResourceList,
    /// Ready, not cordoned and not shut down.
    pub usable: bool,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub(crate) struct Taint {
    pub key: String,
    pub value: String,
    pub effect: String,
}

impl NodeSummary {
    pub fn of(node: &Stored) -> Result<Self, String> {
        #[derive(Default, Deserialize)]
        #[serde(default)]
        struct Fields {
            spec: Spec,
            status: Status,
        }
        #[derive(Default, Deserialize)]
        #[serde(default)]
        struct Spec {
            unschedulable: bool,
            taints: Vec<Taint>,
        }
        #[derive(Default, Deserialize)]
        #[serde(default)]
        struct Status {
            allocatable: ResourceList,
            conditions: Vec<Condition>,
        }
        #[derive(Deserialize)]
        struct Condition {
            r#type: String,
            status: String,
        }
        let Fields { mut spec, status } = node.parse()?;
        // A node written by hand for `--objects` often has no conditions, and is meant to count.
        let is_down =
            status.conditions.iter().any(|condition| condition.r#type == "Ready" && condition.status != "True");
        let usable = !is_down && !spec.unschedulable && spec.taints.iter().all(|taint| taint.key != SHUTDOWN_TAINT);
        spec.taints.retain(|taint| taint.effect != "PreferNoSchedule");
        let labels = node.labels().iter().map(|(key, value)| (key.as_str().into(), value.as_str().into())).collect();
        Ok(Self { labels, taints: spec.taints, allocatable: status.allocatable, usable })
    }

    pub fn label(&self, key: &str) -> Option<&str> {
        let index = self.labels.binary_search_by(|(own, _)| own.as_ref().cmp(key)).ok()?;
        Some(&self.labels[index].1)
    }
}
