//! A pool's status, from its pods.

use serde_json::{Value, json};

use super::{pod::PodState, revision::Revision, view::View};
use crate::{
    cluster::condition,
    objects::{PHASE_LABEL, POOL_LABEL, Pool},
};

/// Why the pool cannot have all of its pods.
#[derive(Clone, Debug)]
pub(super) struct Obstacle {
    pub reason: &'static str,
    pub message: String,
}

pub(super) fn fields(
    pool: &Pool,
    view: &View<'_>,
    current: &Revision,
    update: &Revision,
    obstacle: Option<&Obstacle>,
) -> Value {
    let count =
        |test: &dyn Fn(&PodState) -> bool| view.pods.iter().filter(|pod| pod.is_active() && test(pod)).count() as u32;
    let in_phase = |phase: &str| count(&|pod| pod.label(PHASE_LABEL) == phase);
    let regular = count(&|pod| !pod.is_surge());
    let available = count(&|pod| view.is_available(pod));
    let failed = view.pods.iter().filter(|pod| pod.has_failed() && !pod.is_terminating).count();
    let phase = match regular.cmp(&view.replicas) {
        _ if obstacle.is_some() || failed > 0 => "Degraded",
        std::cmp::Ordering::Less => "ScalingUp",
        std::cmp::Ordering::Greater => "ScalingDown",
        std::cmp::Ordering::Equal if available < view.replicas => "Pending",
        std::cmp::Ordering::Equal => "Ready",
    };
    let (is_updated, reason, message) = match view.to_update() {
        0 if count(&|pod| pod.swapped.is_some()) == 0 => {
            (true, "Complete", "every pod outside the partition has the update revision")
        }
        _ if view.rollout.update_strategy.paused => (false, "Paused", "updateStrategy.paused is true"),
        _ if count(&|pod| view.is_stuck(pod)) > 0 => (
            false,
            "InPlaceImpossible",
            "more than images, labels and annotations changed, and the type is InPlaceOnly",
        ),
        _ => (false, "Progressing", "pods are being updated; claimed ones wait until they are idle"),
    };
    let (why, detail) = obstacle
        .map_or(("Admitted", "the plugins allow every replica"), |obstacle| (obstacle.reason, &obstacle.message));
    json!({
        "phase": phase,
        "replicas": count(&|_| true),
        "readyReplicas": count(&|pod| pod.serving_since().is_some()),
        "availableReplicas": available,
        "updatedReplicas": count(&|pod| view.is_updated(pod)),
        "idleReplicas": in_phase("idle"),
        "startingReplicas": in_phase("starting"),
        "runningReplicas": in_phase("running"),
        "stoppingReplicas": in_phase("stopping"),
        "failedReplicas": failed,
        "currentRevision": current.name,
        "updateRevision": update.name,
        "selector": format!("{POOL_LABEL}={}", pool.meta("name")),
        "observedGeneration": pool.json()["metadata"]["generation"],
        "conditions": [
            condition(pool.json(), "Admitted", obstacle.is_none(), why, detail),
            condition(pool.json(), "Updated", is_updated, reason, message),
        ],
    })
}
