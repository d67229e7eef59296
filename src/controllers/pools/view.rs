//! A pool and its children at one moment, and what follows from its rollout settings.

use std::collections::HashSet;

use serde_json::Value;

use super::{
    children::{CLAIM, Child},
    pod::{INSTANCE_LABEL, PodState, REVISION_LABEL},
};
use crate::{
    json::text,
    objects::Kind,
    workloads::scitix::rollout::{Rollout, Share, UpdateType},
};

#[derive(Clone, Debug)]
pub(super) struct Claim {
    pub name: String,
    pub instance: String,
    pub is_terminating: bool,
}

impl Child for Claim {
    const KIND: Kind = CLAIM;

    fn of(claim: &Value) -> Self {
        let metadata = &claim["metadata"];
        Self {
            name: text(&metadata["name"]).into(),
            instance: text(&metadata["labels"][INSTANCE_LABEL]).into(),
            is_terminating: !metadata["deletionTimestamp"].is_null(),
        }
    }
}

pub(super) struct View<'a> {
    pub replicas: u32,
    pub rollout: &'a Rollout,
    pub pods: &'a [PodState],
    pub claims: &'a [Claim],
    /// The hash of the update revision.
    pub update: &'a str,
    /// The hashes of the revisions from which a pod can get there in place.
    pub in_place: &'a HashSet<String>,
    pub now: i64,
}

/// How many pods are missing.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct Missing {
    pub regular: u32,
    pub surge: u32,
}

impl<'a> View<'a> {
    pub fn is_available(&self, pod: &PodState) -> bool {
        pod.is_available(self.rollout.min_ready_seconds, self.now)
    }

    pub fn is_updated(&self, pod: &PodState) -> bool {
        pod.label(REVISION_LABEL) == self.update
    }

    pub fn regular(&self) -> impl Iterator<Item = &'a PodState> + use<'a> {
        self.pods.iter().filter(|pod| pod.is_active() && !pod.is_surge())
    }

    pub fn partition(&self) -> u32 {
        self.rollout.update_strategy.partition.map_or(0, |share| share.rounded_up(self.replicas)).min(self.replicas)
    }

    pub fn max_surge(&self) -> u32 {
        self.rollout.update_strategy.max_surge.map_or(0, |share| share.rounded_up(self.replicas))
    }

    /// With no surge it is at least 1, or no rollout could begin.
    pub fn max_unavailable(&self) -> u32 {
        let share = self.rollout.update_strategy.max_unavailable.unwrap_or(Share::Percent(20));
        share.rounded_down(self.replicas).max((self.max_surge() == 0).into())
    }

    /// How many more regular pods the partition lets move to the update revision.
    pub fn to_update(&self) -> u32 {
        count(self.regular().filter(|pod| !self.is_updated(pod))).saturating_sub(self.partition())
    }

    /// A pod that has failed or is terminating keeps its place until it has gone.
    pub fn missing(&self) -> Missing {
        let surge = count(self.pods.iter().filter(|pod| pod.is_surge()));
        let all = count(self.pods.iter());
        let room = self.replicas.saturating_add(self.max_surge()).saturating_sub(all);
        let regular = self.replicas.saturating_sub(all - surge).min(room);
        Missing { regular, surge: self.surge_wanted().saturating_sub(surge).min(room - regular) }
    }

    pub fn surge_wanted(&self) -> u32 {
        let can_move = count(self.regular().filter(|pod| !self.is_updated(pod) && !pod.is_claimed()));
        let updating = if self.rollout.update_strategy.paused { 0 } else { self.to_update().min(can_move) };
        // With a maxUnavailable of 0, only a surge pod lets a named one be replaced.
        let named = count(
            self.regular()
                .filter(|pod| !pod.is_claimed() && self.rollout.scale_strategy.pods_to_delete.contains(&pod.name)),
        );
        self.max_surge().min(updating + named)
    }

    pub fn moves_in_place(&self, pod: &PodState) -> bool {
        self.rollout.update_strategy.r#type != UpdateType::ReCreate && self.in_place.contains(pod.label(REVISION_LABEL))
    }

    /// Whether the pod needs replacing, and the strategy forbids that.
    pub fn is_stuck(&self, pod: &PodState) -> bool {
        self.rollout.update_strategy.r#type == UpdateType::InPlaceOnly
            && !self.is_updated(pod)
            && !self.moves_in_place(pod)
    }
}

pub(super) fn count<T>(items: impl Iterator<Item = T>) -> u32 {
    items.count().try_into().unwrap_or(u32::MAX)
}

/// Pods that matter least come first.
pub(super) fn cheapest_first(view: &View<'_>, pods: &mut [&PodState]) {
    pods.sort_by_cached_key(|pod| (worth(view, pod), -pod.created));
}

pub(super) fn worth(view: &View<'_>, pod: &PodState) -> impl Ord + use<> {
    let is_named = view.rollout.scale_strategy.pods_to_delete.contains(&pod.name);
    (!is_named, pod.lifecycle().is_none(), pod.is_scheduled, !pod.is_pending, view.is_available(pod), pod.deletion_cost)
}
