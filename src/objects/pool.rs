//! An object that makes pods, as hooks see it.

use std::{
    ops::{Deref, DerefMut},
    sync::{Arc, LazyLock},
};

use serde_json::{Value, json};

use super::kind::Kind;
use crate::json::{Json, Object, Path};

/// A SandboxPool. It dereferences to [`Object`], which reads and edits its JSON.
#[derive(Clone, Debug)]
pub struct Pool {
    object: Object,
    layout: Arc<Layout>,
}

/// Where a kind keeps its pod template and its count of replicas.
#[derive(Debug)]
pub(crate) struct Layout {
    pub kind: Kind,
    pub template: Path,
    pub replicas: Path,
}

/// That of a `Pool` which a plugin's author makes from JSON.
pub(crate) static SANDBOX_POOL: LazyLock<Arc<Layout>> = LazyLock::new(|| {
    Arc::new(Layout { kind: Kind::POOL, template: "spec.template".into(), replicas: "spec.replicas".into() })
});

impl Pool {
    /// The pool's `spec`.
    pub fn spec(&self) -> &Value {
        &self.json()["spec"]
    }

    /// `spec.replicas`, or 0 when that is absent or negative.
    pub fn replicas(&self) -> u32 {
        self.at(&self.layout.replicas).as_count()
    }

    pub(crate) fn new(object: Object, layout: Arc<Layout>) -> Self {
        Self { object, layout }
    }

    pub(crate) fn kind(&self) -> Kind {
        self.layout.kind
    }

    pub(crate) fn replicas_path(&self) -> &Path {
        &self.layout.replicas
    }

    pub(crate) fn set_replicas(&mut self, replicas: u32) {
        self.object.set(self.layout.replicas.clone(), replicas);
    }

    pub(crate) fn spec_view(&self) -> Json<'_> {
        self.view().get("spec")
    }

    pub(crate) fn template(&self) -> Json<'_> {
        self.at(&self.layout.template)
    }

    pub(crate) fn with_replicas(&self, replicas: u32) -> Self {
        let mut pool = Self::new(Object::of(self.view().to_buf()), self.layout.clone());
        pool.set_replicas(replicas);
        pool.take_edits();
        pool
    }

    pub(crate) fn has_controller(&self) -> bool {
        self.metadata().get("ownerReferences").items().any(|owner| owner.get("controller") == true)
    }

    /// The name, or the start of one that is still to be generated.
    pub(crate) fn own_name(&self) -> &str {
        self.name().unwrap_or_else(|| self.meta("generateName").trim_end_matches('-'))
    }

    pub(crate) fn owner_reference(&self) -> Value {
        json!({
            "apiVersion": self.kind().api_version,
            "kind": self.kind().name,
            "name": self.own_name(),
            "uid": self.meta("uid"),
            "controller": true,
            "blockOwnerDeletion": true,
        })
    }
}

impl From<Object> for Pool {
    fn from(object: Object) -> Self {
        Self::new(object, SANDBOX_POOL.clone())
    }
}

impl From<Value> for Pool {
    fn from(json: Value) -> Self {
        Object::new(json).into()
    }
}

impl Deref for Pool {
    type Target = Object;

    fn deref(&self) -> &Object {
        &self.object
    }
}

impl DerefMut for Pool {
    fn deref_mut(&mut self) -> &mut Object {
        &mut self.object
    }
}
