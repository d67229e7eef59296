//! Moves pods to the update revision, within the partition and the budget.

use super::{Planner, Step, View, cheapest_first, count};
use crate::{
    controllers::pools::pod::{Lifecycle, PodState, REVISION_LABEL},
    objects::rollout::UpdateType,
};

impl View<'_> {
    fn moves_in_place(&self, pod: &PodState) -> bool {
        self.rollout.update_strategy.r#type != UpdateType::ReCreate && self.in_place.contains(pod.label(REVISION_LABEL))
    }

    /// Whether the pod needs replacing, and the strategy forbids that.
    pub fn is_stuck(&self, pod: &PodState) -> bool {
        self.rollout.update_strategy.r#type == UpdateType::InPlaceOnly
            && !self.is_updated(pod)
            && !self.moves_in_place(pod)
    }
}

impl Planner<'_, '_> {
    pub(super) fn update(&mut self) {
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
}
