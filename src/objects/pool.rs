//! An object that makes pods, as hooks see it.

use std::{
    ops::{Deref, DerefMut},
    sync::{Arc, OnceLock},
};

use serde_json::{Value, json};

use super::{
    kind::Kind,
    layout::{Layout, SANDBOX_POOL},
    pod_set::{Evaluation, PodSet},
    sources::Sources,
};
use crate::{
    json::{Json, Object, Path},
    resources::Volume,
};

/// An object that makes pods. It dereferences to [`Object`], which reads and edits its JSON.
///
/// It is a SandboxPool, unless the plugin's hooks are [for any workload](crate::Hooks::for_any_workload).
#[derive(Clone, Debug)]
pub struct Pool {
    object: Object,
    layout: Arc<Layout>,
    /// For the fields that its author did not write in it.
    sources: Sources,
    /// What the layout's rules make of it, until it is edited.
    evaluation: OnceLock<Arc<Evaluation>>,
}

impl Pool {
    /// The pool's `spec`.
    pub fn spec(&self) -> &Value {
        &self.json()["spec"]
    }

    /// How many pods it asks for. For a SandboxPool that is `spec.replicas`, or 0 when that is absent or negative.
    ///
    /// In a kind with several [pod sets](Self::pod_sets), a replica is a group of pods. A job that needs all of its
    /// pods is one replica.
    pub fn replicas(&self) -> u32 {
        if self.is_inactive() { 0 } else { self.layout.count.of(self.view()) }
    }

    /// Its templates, each with how many pods it gives. Most kinds have one, with one pod for each replica.
    pub fn pod_sets(&self) -> Vec<PodSet> {
        match self.evaluation() {
            Some(evaluation) => evaluation.sets.clone(),
            None => vec![PodSet { template: self.layout.template.clone(), pods: 1 }],
        }
    }

    /// What it is, such as [`Kind::POOL`].
    pub fn kind(&self) -> Kind {
        self.layout.kind
    }

    /// Its pod template, with `metadata` and `spec`, or null if it has none. Of several, it is the first.
    ///
    /// A template that it refers to is read for it, except in a deletion, and in an update that changes no pod
    /// and adds none.
    pub fn template(&self) -> &Value {
        self.pod_sets().first().map_or(&Value::Null, |set| self.get(&set.template))
    }

    pub(crate) fn new(object: Object, layout: Arc<Layout>) -> Self {
        Self { object, layout, sources: Sources::default(), evaluation: OnceLock::new() }
    }

    /// One that was put together from what people wrote. The edits that did so are part of no patch.
    pub(crate) fn derived(mut object: Object, layout: Arc<Layout>, sources: Sources) -> Self {
        object.take_edits();
        Self { sources, ..Self::new(object, layout) }
    }

    pub(crate) fn layout(&self) -> &Arc<Layout> {
        &self.layout
    }

    pub(crate) fn sources(&self) -> &Sources {
        &self.sources
    }

    /// `None` for a kind with no expressions.
    pub(crate) fn evaluation(&self) -> Option<&Evaluation> {
        let rules = self.layout.rules.as_ref()?;
        Some(self.evaluation.get_or_init(|| rules.evaluate(self.view(), self.layout.places(self.view())).into()))
    }

    pub(crate) fn is_inactive(&self) -> bool {
        self.evaluation().is_some_and(|evaluation| evaluation.is_inactive)
    }

    /// For one that is suspended, what it will ask for.
    pub(crate) fn replicas_when_resumed(&self) -> Option<u32> {
        let count = &self.layout.count;
        if !self.is_inactive() {
            return (count.when_resumed)(self.view());
        }
        // One that has a status may have finished, and one with no template takes its pods from elsewhere.
        let is_waiting = self.view().get("status").is_empty() && !self.at(&self.layout.template).is_null();
        is_waiting.then(|| count.of(self.view()))
    }

    pub(crate) fn replicas_path(&self) -> Option<&Path> {
        self.layout.count.path.as_ref()
    }

    /// A kind with no count stays as it is.
    pub(crate) fn set_replicas(&mut self, replicas: u32) {
        if let Some(path) = self.layout.count.path.clone() {
            self.set(path, replicas);
        }
    }

    pub(crate) fn spec_view(&self) -> Json<'_> {
        self.view().get("spec")
    }

    pub(crate) fn template_view(&self) -> Json<'_> {
        self.at(&self.layout.template)
    }

    /// The volume claims that each replica gets, and that outlive its pod.
    pub(crate) fn volumes(&self) -> Box<[Volume]> {
        self.spec_view().get("volumeClaimTemplates").items().map(Volume::of).collect()
    }

    pub(crate) fn with_replicas(&self, replicas: u32) -> Self {
        let mut pool = Self::derived(Object::of(self.view().to_buf()), self.layout.clone(), self.sources.clone());
        pool.set_replicas(replicas);
        pool.take_edits();
        pool
    }

    pub(crate) fn has_controller(&self) -> bool {
        self.controller().is_some()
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
        self.evaluation.take();
        &mut self.object
    }
}
