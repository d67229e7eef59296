//! Decides what to do for one pool. It is pure: the time is an argument, and nothing is written.
//!
//! A rollout replaces or updates each regular pod one for one, so every instance keeps its claims.
//! Surge pods are extra, are labelled so, and go when the rollout is over.
//!
//! Invariants: no claimed pod is deleted or updated. Pods, terminating ones included, never number
//! more than replicas plus maxSurge. No step of a rollout takes the available pods below replicas
//! less maxUnavailable.

mod scale;
#[cfg(test)]
mod simulation;
mod update;

use std::collections::HashSet;

use serde_json::Value;

use super::{
    CLAIM,
    children::Child,
    pod::{INSTANCE_LABEL, Lifecycle, PodState, REVISION_LABEL},
};
use crate::{
    json::text,
    objects::{Kind, Share, rollout::Rollout},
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

#[derive(Clone, Debug, PartialEq)]
pub(super) struct NewPod {
    /// Otherwise it is of the current revision, to keep a partition.
    pub is_updated: bool,
    pub is_surge: bool,
    /// An instance whose claims are waiting for a pod.
    pub instance: Option<String>,
}

#[derive(Clone, Debug)]
pub(super) enum Step<'a> {
    Create(NewPod),
    Delete {
        pod: &'a PodState,
        with_claims: bool,
    },
    DeleteClaim(&'a Claim),
    Mark(&'a PodState, Option<Lifecycle>),
    UpdateInPlace(&'a PodState),
    /// Opens the readiness gate, of a new pod or after an in-place update.
    Open(&'a PodState),
}

/// How many pods are missing.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct Missing {
    pub regular: u32,
    pub surge: u32,
}

/// Gathers steps, and keeps count of how many more available pods may be taken away.
struct Planner<'a, 'v> {
    view: &'v View<'a>,
    steps: Vec<Step<'a>>,
    /// The pods that are on their way out, or to an update, whether or not a hook holds them.
    chosen: HashSet<&'a str>,
    spare: i64,
}

/// `allowed` is how many of the missing pods may be created now.
pub(super) fn plan<'a>(view: &View<'a>, allowed: Missing) -> Vec<Step<'a>> {
    let available = view.pods.iter().filter(|pod| view.is_available(pod)).count() as i64;
    let spare = available - i64::from(view.replicas.saturating_sub(view.max_unavailable()));
    let mut planner = Planner { view, steps: Vec::new(), chosen: HashSet::new(), spare };
    planner.scale(allowed);
    let has_scaled = !planner.steps.is_empty();
    if !has_scaled {
        planner.update();
    }
    let Planner { mut steps, chosen, .. } = planner;
    for pod in view.pods.iter().filter(|pod| pod.is_active() && !chosen.contains(pod.name.as_str())) {
        if pod.swapped == Some(true) || (pod.swapped.is_none() && pod.has_gate && pod.gate_open_since.is_none()) {
            steps.push(Step::Open(pod));
        } else if pod.lifecycle().is_some() && !has_scaled && !pod.is_claimed() {
            steps.push(Step::Mark(pod, None));
        }
    }
    steps
}

impl<'a> Planner<'a, '_> {
    /// Whether the budget allows this pod to stop serving.
    fn can_spare(&self, pod: &PodState) -> bool {
        self.spare > 0 || !self.view.is_available(pod)
    }

    /// Takes `step`, or if a hook holds the pod, says that we are waiting.
    fn take(&mut self, pod: &'a PodState, waiting: Lifecycle, step: Step<'a>) {
        let hooks = &self.view.rollout.lifecycle;
        self.spare -= i64::from(self.view.is_available(pod));
        self.chosen.insert(&pod.name);
        if !pod.is_held_by(if waiting == Lifecycle::PreparingDelete {
            &hooks.pre_delete
        } else {
            &hooks.in_place_update
        }) {
            self.steps.push(step);
        } else if pod.lifecycle() != Some(waiting) {
            self.steps.push(Step::Mark(pod, Some(waiting)));
        }
    }

    fn remove(&mut self, pod: &'a PodState, with_claims: bool) {
        self.take(pod, Lifecycle::PreparingDelete, Step::Delete { pod, with_claims });
    }
}

impl<'a> View<'a> {
    pub fn is_available(&self, pod: &PodState) -> bool {
        pod.is_available(self.rollout.min_ready_seconds, self.now)
    }

    pub fn is_updated(&self, pod: &PodState) -> bool {
        pod.label(REVISION_LABEL) == self.update
    }

    fn regular(&self) -> impl Iterator<Item = &'a PodState> + use<'a> {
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
}

fn count<T>(items: impl Iterator<Item = T>) -> u32 {
    items.count().try_into().unwrap_or(u32::MAX)
}

/// Pods that matter least come first.
fn cheapest_first(view: &View<'_>, pods: &mut [&PodState]) {
    pods.sort_by_cached_key(|pod| (worth(view, pod), -pod.created));
}

fn worth(view: &View<'_>, pod: &PodState) -> impl Ord + use<> {
    let is_named = view.rollout.scale_strategy.pods_to_delete.contains(&pod.name);
    (!is_named, pod.lifecycle().is_none(), pod.is_scheduled, !pod.is_pending, view.is_available(pod), pod.deletion_cost)
}
