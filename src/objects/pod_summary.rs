//! The few hundred bytes that are kept of each pod in a cluster.

use std::sync::Arc;

use serde::{Deserialize, de::IgnoredAny};

use super::{
    labels::{PHASE_LABEL, POOL_LABEL, WARM_POOL_LABEL, name_hash},
    layout::Membership,
    pool::Pool,
    stored::Stored,
};
use crate::resources::{ContainerStatus, PodCost, PodResources};

/// What the cache keeps of a pod that has not finished.
#[derive(Debug, PartialEq, Eq)]
pub struct PodSummary {
    name: Box<str>,
    pub(crate) pool: Option<Box<str>>,
    warm_pool: Option<Box<str>>,
    owner: Option<Owner>,
    phase: Option<Box<str>>,
    node: Option<Box<str>>,
    pub(crate) is_terminating: bool,
    /// Larger than all the rest, and the same for most pods of a pool, which share it.
    pub(crate) cost: Arc<PodCost>,
}

#[derive(Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default)]
struct Owner {
    kind: Box<str>,
    name: Box<str>,
    controller: Option<bool>,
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

    /// The kind and the name of its controller.
    pub(crate) fn owner(&self) -> Option<(&str, &str)> {
        self.owner.as_ref().map(|owner| (&*owner.kind, &*owner.name))
    }

    /// Tells the pods of `pool` from the others in its namespace.
    pub(crate) fn belonging_to(pool: &Pool) -> impl Fn(&Self) -> bool {
        let name = pool.meta("name");
        let hash = name_hash(name);
        move |pod| match (pool.layout().membership, &pod.owner) {
            (Membership::PoolLabel, _) => pod.pool.as_deref() == Some(name),
            (Membership::WarmPoolLabel, _) => pod.warm_pool.as_deref() == Some(&hash),
            (Membership::Owner, Some(owner)) if *owner.kind == *pool.kind().name => *owner.name == *name,
            // A ReplicaSet is named for its owner, and a hash.
            (Membership::Owner, Some(owner)) if &*owner.kind == "ReplicaSet" => {
                owner.name.rsplit_once('-').is_some_and(|(stem, _)| stem == name)
            }
            (Membership::Owner, _) => false,
        }
    }

    /// `None` for a pod that has finished, and so holds no resources.
    pub(crate) fn of(pod: &Stored) -> Result<Option<Self>, String> {
        #[derive(Default, Deserialize)]
        #[serde(default)]
        struct Fields {
            metadata: Metadata,
            spec: PodResources,
            status: Status,
        }
        #[derive(Default, Deserialize)]
        #[serde(default, rename_all = "camelCase")]
        struct Metadata {
            owner_references: Option<Vec<Owner>>,
            deletion_timestamp: Option<IgnoredAny>,
        }
        #[derive(Default, Deserialize)]
        #[serde(default, rename_all = "camelCase")]
        struct Status {
            phase: String,
            conditions: Option<Vec<Condition>>,
            container_statuses: Option<Vec<ContainerStatus>>,
            init_container_statuses: Option<Vec<ContainerStatus>>,
        }
        #[derive(Default, Deserialize)]
        #[serde(default)]
        struct Condition {
            r#type: String,
            reason: Option<String>,
        }
        let Fields { metadata, mut spec, status } = pod.parse()?;
        let mut conditions = status.conditions.iter().flatten();
        let is_infeasible =
            conditions.any(|own| own.r#type == "PodResizePending" && own.reason.as_deref() == Some("Infeasible"));
        let statuses: Vec<_> =
            status.container_statuses.into_iter().chain(status.init_container_statuses).flatten().collect();
        spec.raise_to_status(&statuses, is_infeasible);
        let label = |key| pod.labels().get(key).map(|value| value.as_str().into());
        Ok((status.phase != "Succeeded" && status.phase != "Failed").then(|| Self {
            name: pod.name().into(),
            pool: label(POOL_LABEL),
            warm_pool: label(WARM_POOL_LABEL),
            owner: metadata.owner_references.into_iter().flatten().find(|owner| owner.controller == Some(true)),
            phase: label(PHASE_LABEL),
            is_terminating: metadata.deletion_timestamp.is_some(),
            cost: spec.cost().into(),
            node: spec.node_name.filter(|node| !node.is_empty()),
        }))
    }
}
