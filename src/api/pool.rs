//! A SandboxPool, and the pod that it would make.

use std::ops::{Deref, DerefMut};

use serde_json::{Value, json};

use super::{Kind, Pod};
use crate::json::{Object, Path, entries, items};

/// On a pod, the name of its pool.
pub(crate) const POOL_LABEL: &str = "agentbox.navix.sh/sandbox-pool";
/// On a pod: idle, starting, running, stopping or failed.
pub(crate) const PHASE_LABEL: &str = "agentbox.navix.sh/sandbox-phase";
/// On a pool, `"true"` asks for its replicas to be cut down to what fits.
pub(crate) const FIT_ANNOTATION: &str = "poolgate.dev/fit";

/// A SandboxPool. It dereferences to [`Object`], which reads and edits its JSON.
#[derive(Clone, Debug)]
pub struct Pool(Object);

impl Pool {
    /// The pool's `spec`.
    pub fn spec(&self) -> &Value {
        &self.json()["spec"]
    }

    /// `spec.replicas`, or 0 when that is absent or negative.
    pub fn replicas(&self) -> u32 {
        self.spec()["replicas"].as_u64().map_or(0, |count| count.try_into().unwrap_or(u32::MAX))
    }

    pub(crate) fn with_replicas(&self, replicas: u32) -> Self {
        let mut pool = Self::from(self.json().clone());
        pool.set("spec.replicas", replicas);
        pool.take_edits();
        pool
    }

    pub(crate) fn has_controller(&self) -> bool {
        items(&self.json()["metadata"]["ownerReferences"]).iter().any(|owner| owner["controller"] == true)
    }

    pub(crate) fn idle_image(&self) -> Option<&str> {
        self.spec()["idleImage"].as_str().filter(|image| !image.is_empty())
    }

    /// Whether both pools make the same pods.
    pub(crate) fn same_pods_as(&self, other: &Self) -> bool {
        self.spec()["template"] == other.spec()["template"]
            && self.idle_image() == other.idle_image()
            && self.json()["metadata"]["labels"] == other.json()["metadata"]["labels"]
    }

    fn own_name(&self) -> &str {
        self.name().unwrap_or_else(|| self.meta("generateName").trim_end_matches('-'))
    }

    pub(crate) fn owner_reference(&self) -> Value {
        json!({
            "apiVersion": Kind::POOL.api_version,
            "kind": Kind::POOL.name,
            "name": self.own_name(),
            "uid": self.meta("uid"),
            "controller": true,
            "blockOwnerDeletion": true,
        })
    }

    /// The pod that the template describes, with the labels and owner that a pool gives its pods.
    pub(crate) fn pod(&self, namespace: &str) -> Option<Pod> {
        let template = &self.spec()["template"];
        template.is_object().then_some(())?;
        let (name, owner) = (self.own_name(), self.owner_reference());
        let mut pod = Pod::from(json!({
            "apiVersion": "v1",
            "kind": "Pod",
            "metadata": {"generateName": format!("{name}-"), "namespace": namespace, "ownerReferences": [owner]},
            "spec": template["spec"],
        }));
        for field in ["labels", "annotations", "finalizers"] {
            pod.set(Path::from("metadata").key(field), template["metadata"][field].clone());
        }
        let label = |key: String| Path::from("metadata.labels").key(key);
        for (key, value) in entries(&self.json()["metadata"]["labels"]) {
            pod.set(label(key.clone()), value.clone());
        }
        pod.set(label(POOL_LABEL.into()), name);
        pod.set(label(PHASE_LABEL.into()), "idle");
        pod.take_edits();
        Some(pod)
    }
}

impl From<Object> for Pool {
    fn from(object: Object) -> Self {
        Self(object)
    }
}

impl From<Value> for Pool {
    fn from(json: Value) -> Self {
        Self(Object::new(json))
    }
}

impl Deref for Pool {
    type Target = Object;

    fn deref(&self) -> &Object {
        &self.0
    }
}

impl DerefMut for Pool {
    fn deref_mut(&mut self) -> &mut Object {
        &mut self.0
    }
}
