//! What a workload's controller would create, for those who judge it by rules of their own.

use super::admission;
use crate::{
    engine::{chain::Chain, price::stored},
    framework::{Call, Violation},
    objects::{Intermediate, Pod, Pool, limits},
    workloads::PlannedPod,
};

pub(crate) struct Made {
    pub intermediate: Option<Intermediate>,
    /// With the API server's defaults and the plugins' edits.
    pub pod: Pod,
    planned: PlannedPod,
    pool: Pool,
}

impl Made {
    /// Whether it is in a container that the controller adds, of which we know only a part.
    pub fn is_assumed(&self, violation: &Violation) -> bool {
        self.pod.container_at(&violation.path).is_some_and(|own| self.planned.origin.assumed.contains(&own.name()))
    }

    /// Rewrites paths in the pod as paths in the workload.
    pub fn trace(&self, violations: &mut [Violation]) {
        self.planned.trace(violations, &self.pod);
        for Violation { path, message, .. } in violations {
            self.pool.sources().trace(path, message);
        }
    }
}

/// Nothing for a workload that is malformed or too large, which the chain refuses.
pub(crate) async fn made_by(chain: &Chain, call: &Call, pool: &Pool) -> Vec<Made> {
    let mut made = Vec::new();
    let kind = chain.workloads.of(pool);
    if kind.check_limits(pool.view()).is_err() || !kind.check_types(pool.view()).is_empty() {
        return made;
    }
    let Ok((pool, _)) = admission::resolve(chain, call, pool).await else { return made };
    for planned in kind.pods(&pool, &call.namespace).into_iter().filter(|own| limits::check(own.pod.view()).is_ok()) {
        let (replica, _) = stored::replica(chain, call, &pool, planned.pod.clone()).await;
        let intermediate = planned.origin.intermediate.map(|build| build(&pool));
        made.push(Made { intermediate, pod: replica.pod, planned, pool: pool.clone() });
    }
    made
}
