//! The few hundred bytes that are kept of each pod in a cluster.

use std::sync::Arc;

use k8s_openapi::jiff::{SignedDuration, Timestamp};
use serde::Deserialize;

use super::{
    labels::{PHASE_LABEL, POOL_LABEL, WARM_POOL_LABEL, name_hash},
    layout::Membership,
    pod::Pod,
    pool::Pool,
    selector::PackedLabels,
    stored::Stored,
};
use crate::resources::{ContainerStatus, PodCost, PodResources};

/// What the cache keeps of a pod that has not finished.
#[derive(Debug, PartialEq, Eq)]
pub struct PodSummary {
    name: Box<str>,
    pub(crate) uid: Box<str>,
    pub(crate) labels: PackedLabels,
    /// Its controller.
    pub(crate) owner: Option<Owner>,
    pub(crate) user: Option<Arc<str>>,
    node: Option<Box<str>>,
    pub(crate) containers: usize,
    pub(crate) is_terminating: bool,
    /// For a terminating pod, when a ResourceQuota would stop counting it.
    pub(crate) grace_ends_at: Option<Timestamp>,
    /// Larger than all the rest, and the same for most pods of a namespace, which share it.
    pub(crate) cost: Arc<PodCost>,
}

#[derive(Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Owner {
    pub api_version: Box<str>,
    pub kind: Box<str>,
    pub name: Box<str>,
    pub uid: Box<str>,
    controller: Option<bool>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Metadata {
    name: Option<Box<str>>,
    uid: Option<Box<str>>,
    generation: Option<i64>,
    annotations: Option<Annotations>,
    owner_references: Option<Vec<Owner>>,
    deletion_timestamp: Option<String>,
    deletion_grace_period_seconds: Option<i64>,
}

#[derive(Deserialize)]
struct Annotations {
    #[serde(rename = "poolgate.dev/user")]
    user: Option<String>,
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
#[serde(default, rename_all = "camelCase")]
struct Condition {
    r#type: String,
    reason: Option<String>,
    observed_generation: Option<i64>,
}

impl PodSummary {
    /// The pod's name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Its sandbox phase label: `idle`, `starting`, `running`, `stopping` or `failed`.
    pub fn phase(&self) -> Option<&str> {
        self.labels.get(PHASE_LABEL)
    }

    /// The node that it is bound to.
    pub fn node(&self) -> Option<&str> {
        self.node.as_deref()
    }

    pub(crate) fn pool(&self) -> Option<&str> {
        self.labels.get(POOL_LABEL)
    }

    /// Tells the pods of `pool` from the others in its namespace.
    pub(crate) fn belonging_to(pool: &Pool) -> impl Fn(&Self) -> bool {
        let name = pool.meta("name");
        let hash = name_hash(name);
        move |pod| match (pool.layout().membership, &pod.owner) {
            (Membership::PoolLabel, _) => pod.pool() == Some(name),
            (Membership::WarmPoolLabel, _) => pod.labels.get(WARM_POOL_LABEL) == Some(&hash),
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
        let Fields { metadata, spec, status } = pod.parse()?;
        let labels = pod.labels().iter().map(|(key, value)| (key.as_str(), value.as_str()));
        Ok(Self::new(metadata, labels.collect(), spec, status))
    }

    /// As [`Self::of`]. A field that cannot be read does not make the pod free.
    pub(crate) fn of_review(pod: &Pod) -> Option<Self> {
        let metadata = Metadata::deserialize(pod.metadata()).unwrap_or_default();
        let labels = pod.metadata().get("labels").entries().map(|(key, value)| (key, value.text()));
        let spec = PodResources::deserialize(pod.spec_view()).unwrap_or_else(|_| PodResources::of(pod.spec_view()));
        Self::new(metadata, labels.collect(), spec, Status::deserialize(pod.view().get("status")).unwrap_or_default())
    }

    fn new(metadata: Metadata, labels: PackedLabels, mut spec: PodResources, status: Status) -> Option<Self> {
        // What the kubelet has said of an earlier resize must not make the next one free.
        let mut conditions =
            status.conditions.iter().flatten().filter(|own| own.observed_generation == metadata.generation);
        let is_infeasible =
            conditions.any(|own| own.r#type == "PodResizePending" && own.reason.as_deref() == Some("Infeasible"));
        let statuses: Vec<_> =
            status.container_statuses.into_iter().chain(status.init_container_statuses).flatten().collect();
        spec.raise_to_status(&statuses, is_infeasible);
        let grace_ends_at = metadata.deletion_timestamp.as_ref().and_then(|time| {
            let grace = SignedDuration::from_secs(metadata.deletion_grace_period_seconds?);
            time.parse::<Timestamp>().ok()?.checked_add(grace).ok()
        });
        (status.phase != "Succeeded" && status.phase != "Failed").then(|| Self {
            name: metadata.name.unwrap_or_default(),
            uid: metadata.uid.unwrap_or_default(),
            labels,
            owner: metadata.owner_references.into_iter().flatten().find(|owner| owner.controller == Some(true)),
            user: metadata.annotations.and_then(|own| own.user).map(Arc::from),
            containers: spec.count_containers(),
            is_terminating: metadata.deletion_timestamp.is_some(),
            grace_ends_at,
            cost: spec.cost().into(),
            node: spec.node_name.filter(|node| !node.is_empty()),
        })
    }
}
