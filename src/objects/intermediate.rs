//! An object that a controller makes for a workload, and that in turn makes the pods.

use serde_json::{Value, json};

use super::{kind::Kind, pool::Pool};
use crate::json::{Object, Path};

#[derive(Clone)]
pub(crate) struct Intermediate {
    pub kind: Kind,
    /// Where it has its pod template.
    pub template: Path,
    /// It has no name, and no owner.
    pub object: Object,
}

impl Intermediate {
    pub fn new(kind: Kind, template: impl Into<Path>, metadata: Value, spec: Value) -> Self {
        let object = json!({"apiVersion": kind.api_version, "kind": kind.name, "metadata": metadata, "spec": spec});
        Self { kind, template: template.into(), object: Object::new(object) }
    }

    /// For a pool that another workload's controller will write as it is.
    pub fn copy_of(pool: &Pool) -> Self {
        let metadata =
            json!({"labels": pool.metadata().get("labels"), "annotations": pool.metadata().get("annotations")});
        Self::new(pool.kind(), pool.layout().template.clone(), metadata, json!(pool.spec_view()))
    }
}
