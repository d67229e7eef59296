//! Brings the number of pods, and of claims, to what is asked for.

use std::collections::{BTreeMap, HashSet};

use super::{Missing, NewPod, Planner, Step, View, cheapest_first, count, worth};
use crate::controllers::pools::pod::INSTANCE_LABEL;

/// A pass is kept short, so that it soon sees a change of the pool.
const MAX_CREATES: u32 = 256;

impl View<'_> {
    /// A pod that has failed or is terminating keeps its place until it has gone.
    pub fn missing(&self) -> Missing {
        let (surge, all) = (count(self.pods.iter().filter(|pod| pod.is_surge())), count(self.pods.iter()));
        let room = self.replicas.saturating_add(self.max_surge()).saturating_sub(all);
        let regular = self.replicas.saturating_sub(all - surge).min(room);
        Missing { regular, surge: self.surge_wanted().saturating_sub(surge).min(room - regular) }
    }

    fn surge_wanted(&self) -> u32 {
        let can_move = count(self.regular().filter(|pod| !self.is_updated(pod) && !pod.is_claimed()));
        let updating = if self.rollout.update_strategy.paused { 0 } else { self.to_update().min(can_move) };
        // With a maxUnavailable of 0, only a surge pod lets a named one be replaced.
        let named = count(
            self.regular()
                .filter(|pod| !pod.is_claimed() && self.rollout.scale_strategy.pods_to_delete.contains(&pod.name)),
        );
        self.max_surge().min(updating + named)
    }
}

impl Planner<'_, '_> {
    pub(super) fn scale(&mut self, allowed: Missing) {
        let view = self.view;
        for pod in view.pods.iter().filter(|pod| pod.has_failed() && !pod.is_terminating && !pod.is_claimed()) {
            self.remove(pod, pod.is_surge());
        }
        self.remove_regular();
        self.remove_surge();

        let waiting = self.sweep_claims();
        let (missing, mut waiting) = (view.missing(), waiting.into_iter());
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
        let (mut left, wanted) = (count(all.iter()), view.surge_wanted());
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
}
