//! Any object that the inventory holds.

use std::sync::Arc;

use k8s_openapi::jiff::Timestamp;

use super::{id::Id, pod_claim::PodClaim, workload::Workload};
use crate::{
    objects::{PodSummary, selector::PackedLabels},
    resources::PodCost,
};

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Node {
    Workload(Arc<Workload>),
    Pod(Arc<PodSummary>),
    Claim(Arc<PodClaim>),
}

impl Node {
    pub fn uid(&self) -> &str {
        match self {
            Self::Workload(workload) => &workload.uid,
            Self::Pod(pod) => &pod.uid,
            Self::Claim(claim) => &claim.uid,
        }
    }

    pub fn labels(&self) -> &PackedLabels {
        match self {
            Self::Workload(workload) => &workload.labels,
            Self::Pod(pod) => &pod.labels,
            Self::Claim(claim) => &claim.labels,
        }
    }

    /// Its own record. It is charged to that of its root.
    pub fn user(&self) -> Option<Arc<str>> {
        match self {
            Self::Workload(workload) => workload.user.clone(),
            Self::Pod(pod) => pod.user.clone(),
            Self::Claim(claim) => claim.user.clone(),
        }
    }

    /// What it says of its controller, with the uid. `id` is its own.
    pub fn owner(&self, id: &Id) -> Option<(Id, &str)> {
        let owner = match self {
            Self::Workload(workload) => return workload.owner.as_ref().map(|(owner, uid)| (owner.clone(), &**uid)),
            Self::Pod(pod) => &pod.owner,
            Self::Claim(claim) => &claim.owner,
        };
        owner.as_ref().map(|owner| (id.of_owner(owner), &*owner.uid))
    }

    /// Its replicas, and what it says that each costs.
    pub fn size(&self) -> (u32, &PodCost) {
        match self {
            Self::Workload(workload) => (workload.replicas, &workload.price),
            Self::Pod(pod) => (1, &pod.cost),
            Self::Claim(claim) => (1, &claim.price),
        }
    }

    pub(super) fn deadline(&self) -> Option<Timestamp> {
        match self {
            Self::Workload(workload) => workload.expires_at,
            Self::Pod(pod) => pod.grace_ends_at,
            Self::Claim(_) => None,
        }
    }

    /// What is left of it at this time.
    pub(super) fn at(self, now: Timestamp) -> Option<Self> {
        match self {
            _ if self.deadline().is_none_or(|time| time > now) => Some(self),
            Self::Workload(own) => {
                Some(Self::Workload(Workload { replicas: 0, expires_at: None, ..Arc::unwrap_or_clone(own) }.into()))
            }
            Self::Pod(_) | Self::Claim(_) => None,
        }
    }
}
