//! An object that a controller makes for a workload, and that in turn makes the pods.

use serde_json::{Value, json};

use super::{kind::Kind, pool::Pool};
use crate::json::{Object, Path};

#[derive(Clone)]
pub(crate) struct Intermediate {
    pub kind: Kind,
    /// Where it has its pod template.
    pub template: Path,
    /// It has no name, and does not name its owner.
    pub object: Object,
    /// The reference that it would have.
    pub owner: Value,
}

impl Intermediate {
    pub fn new(kind: Kind, owner: Value, template: impl Into<Path>, mut metadata: Value, mut spec: Value) -> Self {
        // A policy would take a null for a field that is set.
        for fields in [&mut metadata, &mut spec].into_iter().filter_map(Value::as_object_mut) {
            fields.retain(|_, value| !value.is_null());
        }
        let object = json!({"apiVersion": kind.api_version, "kind": kind.name, "metadata": metadata, "spec": spec});
        Self { kind, template: template.into(), object: Object::new(object), owner }
    }

    /// For a pool that another workload's controller will write as it is.
    pub fn copy_of(pool: &Pool) -> Self {
        let metadata =
            json!({"labels": pool.metadata().get("labels"), "annotations": pool.metadata().get("annotations")});
        Self::new(
            pool.kind(),
            json!(pool.controller()),
            pool.layout().template.clone(),
            metadata,
            json!(pool.spec_view()),
        )
    }
}
