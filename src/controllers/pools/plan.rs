//! Decides what to do for one pool. It is pure: the time is an argument, and nothing is written.
//!
//! A rollout replaces or updates each regular pod one for one, so every instance keeps its claims.
//! Surge pods are extra, are labelled so, and go when the rollout is over.
//!
//! Invariants: no claimed pod is deleted or updated. Pods, terminating ones included, never number
//! more than replicas plus maxSurge. No step of a rollout takes the available pods below replicas
//! less maxUnavailable.

#[cfg(test)]
mod simulation;

use std::collections::{BTreeMap, HashSet};

use super::{
    pod::{INSTANCE_LABEL, Lifecycle, PodState},
    view::{Claim, Missing, View, cheapest_first, count, worth},
};

/// A pass is kept short, so that it soon sees a change of the pool.
const MAX_CREATES: u32 = 256;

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
    /// Brings the number of pods, and of claims, to what is asked for.
    fn scale(&mut self, allowed: Missing) {
        let view = self.view;
        for pod in view.pods.iter().filter(|pod| pod.has_failed() && !pod.is_terminating && !pod.is_claimed()) {
            self.remove(pod, pod.is_surge());
        }
        self.remove_regular();
        self.remove_surge();

        let waiting = self.sweep_claims();
        let missing = view.missing();
        let mut waiting = waiting.into_iter();
        let old = count(view.regular().filter(|pod| !view.is_updated(pod)));
        for index in 0..missing.regular.min(allowed.regular).min(MAX_CREATES) {
            self.steps.push(Step::Create(NewPod {
                is_updated: old + index >= view.partition(),
                is_surge: false,
                instance: waiting.next(),
            }));
        }
        for _ in 0..missing.surge.min(allowed.surge).min(MAX_CREATES) {
            self.steps.push(Step::Create(NewPod { is_updated: true, is_surge: true, instance: None }));
        }
    }

    fn remove_regular(&mut self) {
        let view = self.view;
        let excess = count(view.regular()).saturating_sub(view.replicas) as usize;
        let mut idle: Vec<_> = view.regular().filter(|pod| !pod.is_claimed()).collect();
        cheapest_first(view, &mut idle);
        // Among equals, old pods go down to the partition, then updated ones, and last those that it holds.
        let old = idle.iter().copied().filter(|pod| !view.is_updated(pod));
        let unheld: HashSet<_> = old.take(view.to_update() as usize).map(|pod| pod.name.as_str()).collect();
        idle.sort_by_cached_key(|pod| (worth(view, pod), !unheld.contains(pod.name.as_str()), !view.is_updated(pod)));
        for (index, pod) in idle.into_iter().enumerate() {
            // A pod that is named when there is no excess is replaced, within the budget.
            if index < excess || (view.rollout.scale_strategy.pods_to_delete.contains(&pod.name) && self.can_spare(pod))
            {
                self.remove(pod, true);
            }
        }
    }

    fn remove_surge(&mut self) {
        let view = self.view;
        let all: Vec<_> = view.pods.iter().filter(|pod| pod.is_active() && pod.is_surge()).collect();
        let mut left = count(all.iter());
        let wanted = view.surge_wanted();
        let mut idle: Vec<_> = all.into_iter().filter(|pod| !pod.is_claimed()).collect();
        cheapest_first(view, &mut idle);
        idle.sort_by_key(|pod| view.is_updated(pod));
        for pod in idle {
            if left > view.max_surge() || ((left > wanted || !view.is_updated(pod)) && self.can_spare(pod)) {
                self.remove(pod, true);
                left -= 1;
            }
        }
    }

    /// Deletes the claims that no pod has or will need, and returns the instances that wait for one.
    fn sweep_claims(&mut self) -> Vec<String> {
        let view = self.view;
        let used: HashSet<_> = view.pods.iter().map(|pod| pod.label(INSTANCE_LABEL)).collect();
        let mut free = BTreeMap::<_, Vec<_>>::new();
        for claim in view.claims.iter().filter(|claim| !used.contains(claim.instance.as_str())) {
            free.entry(claim.instance.as_str()).or_default().push(claim);
        }
        let places = view.replicas.saturating_sub(count(view.pods.iter().filter(|pod| !pod.is_surge()))) as usize;
        let mut waiting = Vec::new();
        for (instance, claims) in free {
            if waiting.len() < places && claims.iter().all(|claim| !claim.is_terminating) {
                waiting.push(instance.to_owned());
            } else {
                self.steps.extend(claims.into_iter().filter(|claim| !claim.is_terminating).map(Step::DeleteClaim));
            }
        }
        waiting
    }

    /// Moves pods to the update revision, within the partition and the budget.
    fn update(&mut self) {
        let view = self.view;
        if view.rollout.update_strategy.paused {
            return;
        }
        let (leaving, mut waiting): (Vec<_>, Vec<_>) =
            view.regular().filter(|pod| !view.is_updated(pod)).partition(|pod| self.chosen.contains(pod.name.as_str()));
        waiting.retain(|pod| !pod.is_claimed() && !view.is_stuck(pod));
        cheapest_first(view, &mut waiting);
        for pod in waiting.into_iter().take(view.to_update().saturating_sub(count(leaving.iter())) as usize) {
            match (self.can_spare(pod), view.moves_in_place(pod)) {
                (false, _) => {}
                (true, true) => self.take(pod, Lifecycle::PreparingUpdate, Step::UpdateInPlace(pod)),
                (true, false) => self.remove(pod, false),
            }
        }
    }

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
