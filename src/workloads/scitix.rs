//! The SandboxPool of scitix/Agent-Sandbox. Its pods wait on one image, and a claim swaps in another.

pub(crate) mod rollout;

use serde_json::json;

use super::{
    planned::{Origin, PlannedPod},
    workload::{Controller, Workload},
};
use crate::{
    json::{JsonBuf, Object, Path},
    objects::{PHASE_LABEL, POOL_LABEL, Pod, Pool, SANDBOX_POOL},
};

pub(crate) fn sandbox_pool() -> Workload {
    Workload {
        layout: SANDBOX_POOL.clone(),
        pool_label: Some(POOL_LABEL),
        images: vec![IDLE_IMAGE.into()],
        controller: Box::new(Operator),
    }
}

const IDLE_IMAGE: &str = "spec.idleImage";

struct Operator;

impl Controller for Operator {
    fn pods(&self, pool: &Pool, namespace: &str) -> Vec<PlannedPod> {
        let Some(pod) = pod(pool, namespace) else { return Vec::new() };
        let origin = Origin::new(SANDBOX_POOL.template.clone(), pool.template());
        let first_image = Path::from("spec.containers").index(0).key("image");
        let mut idle = pod.clone();
        let mut pods = vec![PlannedPod { pod, origin: origin.clone() }];
        if let Some(image) = idle_image(pool)
            && idle.set(first_image.clone(), image)
        {
            pods.push(PlannedPod { pod: idle, origin: origin.with_override(first_image, IDLE_IMAGE.into()) });
        }
        pods
    }

    fn same_pods(&self, pool: &Pool, other: &Pool) -> bool {
        pool.template() == other.template()
            && idle_image(pool) == idle_image(other)
            && pool.metadata().get("labels") == other.metadata().get("labels")
    }
}

fn idle_image(pool: &Pool) -> Option<&str> {
    pool.spec_view().get("idleImage").as_str().filter(|image| !image.is_empty())
}

/// The pod that the template describes, with the labels and owner that a pool gives its pods.
pub(crate) fn pod(pool: &Pool, namespace: &str) -> Option<Pod> {
    let template = pool.template();
    if !template.is_object() {
        return None;
    }
    let name = pool.own_name();
    let given = template.get("metadata");
    let inherited = given.get("labels").entries().chain(pool.metadata().get("labels").entries());
    let labels = inherited.map(|(key, value)| (key, value.to_buf()));
    let mut metadata = vec![
        ("generateName", format!("{name}-").as_str().into()),
        ("namespace", namespace.into()),
        ("ownerReferences", JsonBuf::from(&json!([pool.owner_reference()]))),
        ("labels", JsonBuf::object(labels.chain([(POOL_LABEL, name.into()), (PHASE_LABEL, "idle".into())]))),
    ];
    for field in ["annotations", "finalizers"] {
        if !given.get(field).is_null() {
            metadata.push((field, given.get(field).to_buf()));
        }
    }
    let pod = JsonBuf::object([
        ("apiVersion", "v1".into()),
        ("kind", "Pod".into()),
        ("metadata", JsonBuf::object(metadata)),
        ("spec", template.get("spec").to_buf()),
    ]);
    Some(Object::of(pod).into())
}
