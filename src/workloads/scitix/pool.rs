//! The pods of a SandboxPool. They wait on one image, and a claim swaps in another.

use super::{gateway, rollout::MANAGED_BY};
use crate::{
    framework::Violation,
    json::{Path, quote},
    objects::{PHASE_LABEL, POOL_LABEL, Pod, Pool},
    workloads::{
        kind::{Controller, same_fields},
        planned::PlannedPod,
    },
};

pub(super) const IDLE_IMAGE: &str = "spec.idleImage";

pub(super) struct Operator;

impl Controller for Operator {
    fn pods(&self, pool: &Pool, namespace: &str) -> Vec<PlannedPod> {
        let Some(mut planned) = plan(pool, namespace) else { return Vec::new() };
        if is_ours(pool) {
            planned.add_claim_volumes(pool);
        } else {
            planned.inherit(pool, "annotations");
            gateway::add(&mut planned, pool, idle_image(pool));
        }
        let first_image = Path::from("spec.containers").index(0).key("image");
        let mut idle = planned.clone();
        let mut pods = vec![planned];
        if let Some(image) = idle_image(pool)
            && idle.pod.set(first_image.clone(), image)
        {
            idle.origin.sources.add(first_image, IDLE_IMAGE);
            idle.origin.count = None;
            pods.push(idle);
        }
        pods
    }

    fn same_pods(&self, pool: &Pool, other: &Pool) -> bool {
        pool.template_view() == other.template_view()
            && idle_image(pool) == idle_image(other)
            && pool.metadata().get("labels") == other.metadata().get("labels")
            && is_ours(pool) == is_ours(other)
            && (!is_ours(pool) || same_fields(pool, other, &["volumeClaimTemplates"]))
            && gateway::switch(pool) == gateway::switch(other)
    }

    fn copies_annotations(&self, pool: &Pool) -> bool {
        !is_ours(pool)
    }

    fn faults(&self, pool: &Pool) -> Vec<Violation> {
        if is_ours(pool) {
            return Vec::new();
        }
        foreign_pool_label(pool).into_iter().chain(gateway::faults(pool)).collect()
    }
}

/// The operator lets a pool's labels overwrite the one that ties its pods to it.
fn foreign_pool_label(pool: &Pool) -> Option<Violation> {
    let other = pool.label(POOL_LABEL).filter(|other| Some(*other) != pool.name())?;
    let message = format!("must not be {}: the pods would count as that pool's", quote(other));
    Some(Violation::new("pool-label", Path::from("metadata.labels").key(POOL_LABEL), message))
}

/// Whether poolgate's own pool controller makes its pods.
fn is_ours(pool: &Pool) -> bool {
    pool.spec_view().get("managedBy") == MANAGED_BY
}

fn idle_image(pool: &Pool) -> Option<&str> {
    pool.spec_view().get("idleImage").as_str().filter(|image| !image.is_empty())
}

/// The pod that the template describes, with the labels and owner that a pool gives its pods.
pub(crate) fn pod(pool: &Pool, namespace: &str) -> Option<Pod> {
    Some(plan(pool, namespace)?.pod)
}

fn plan(pool: &Pool, namespace: &str) -> Option<PlannedPod> {
    let mut planned = PlannedPod::of(pool, namespace)?;
    planned.inherit(pool, "labels");
    planned.label(POOL_LABEL, pool.own_name());
    planned.label(PHASE_LABEL, "idle");
    Some(planned)
}
