//! A SandboxPool, and the pod that it would make.

use std::ops::{Deref, DerefMut};

use serde_json::{Value, json};

use super::{
    kind::Kind,
    labels::{PHASE_LABEL, POOL_LABEL},
    pod::Pod,
};
use crate::json::{Json, JsonBuf, Object};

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
        self.spec_view().get("replicas").as_u64().map_or(0, |count| count.try_into().unwrap_or(u32::MAX))
    }

    pub(crate) fn spec_view(&self) -> Json<'_> {
        self.view().get("spec")
    }

    pub(crate) fn template(&self) -> Json<'_> {
        self.spec_view().get("template")
    }

    pub(crate) fn with_replicas(&self, replicas: u32) -> Self {
        let mut pool = Self(Object::of(self.view().to_buf()));
        pool.set("spec.replicas", replicas);
        pool.take_edits();
        pool
    }

    pub(crate) fn has_controller(&self) -> bool {
        self.metadata().get("ownerReferences").items().any(|owner| owner.get("controller") == true)
    }

    pub(crate) fn idle_image(&self) -> Option<&str> {
        self.spec_view().get("idleImage").as_str().filter(|image| !image.is_empty())
    }

    /// Whether both pools make the same pods.
    pub(crate) fn same_pods_as(&self, other: &Self) -> bool {
        self.template() == other.template()
            && self.idle_image() == other.idle_image()
            && self.metadata().get("labels") == other.metadata().get("labels")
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
        let template = self.template();
        if !template.is_object() {
            return None;
        }
        let name = self.own_name();
        let given = template.get("metadata");
        let inherited = given.get("labels").entries().chain(self.metadata().get("labels").entries());
        let labels = inherited.map(|(key, value)| (key, value.to_buf()));
        let mut metadata = vec![
            ("generateName", format!("{name}-").as_str().into()),
            ("namespace", namespace.into()),
            ("ownerReferences", JsonBuf::from(&json!([self.owner_reference()]))),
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
