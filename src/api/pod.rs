//! A pod under review, and the one walk over its three lists of containers.

use std::ops::{Deref, DerefMut};

use serde_json::Value;

use crate::json::{Object, Path, Segment, items, text};

/// A pod. It dereferences to [`Object`], which reads and edits its JSON.
#[derive(Clone, Debug)]
pub struct Pod(Object);

/// Which of a pod's three lists a container is in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ContainerKind {
    /// `initContainers`, native sidecars included.
    Init,
    /// `containers`.
    App,
    /// `ephemeralContainers`, which `kubectl debug` adds.
    Ephemeral,
}

/// A view of one container.
#[derive(Clone, Copy, Debug)]
pub struct Container<'a> {
    kind: ContainerKind,
    index: usize,
    json: &'a Value,
}

impl ContainerKind {
    pub(crate) const ALL: [Self; 3] = [Self::Init, Self::App, Self::Ephemeral];

    pub(crate) fn field(self) -> &'static str {
        match self {
            Self::Init => "initContainers",
            Self::App => "containers",
            Self::Ephemeral => "ephemeralContainers",
        }
    }
}

impl Pod {
    /// The pod's `spec`.
    pub fn spec(&self) -> &Value {
        &self.json()["spec"]
    }

    /// Every container: init, then app, then ephemeral.
    pub fn containers(&self) -> impl Iterator<Item = Container<'_>> {
        let spec = self.spec();
        ContainerKind::ALL.into_iter().flat_map(move |kind| {
            items(&spec[kind.field()]).iter().enumerate().map(move |(index, json)| Container { kind, index, json })
        })
    }

    /// The ephemeral containers that `old` did not have, which are all that an update may edit.
    /// The API server only ever appends them.
    pub(crate) fn added_containers(&self, old: &Pod) -> impl Iterator<Item = Container<'_>> {
        let known = items(&old.spec()["ephemeralContainers"]);
        let known: std::collections::HashSet<_> = known.iter().map(|json| text(&json["name"]).to_owned()).collect();
        self.containers()
            .filter(move |container| container.kind == ContainerKind::Ephemeral && !known.contains(container.name()))
    }

    /// The container that `path` leads into.
    pub(crate) fn container_at(&self, path: &Path) -> Option<Container<'_>> {
        let [Segment::Key(spec), Segment::Key(list), Segment::Index(index), ..] = path.0.as_slice() else {
            return None;
        };
        let kind = ContainerKind::ALL.into_iter().find(|kind| spec == "spec" && kind.field() == list)?;
        Some(Container { kind, index: *index, json: self.spec()[kind.field()].get(index)? })
    }

    pub(crate) fn runtime_class(&self) -> Option<&str> {
        self.spec()["runtimeClassName"].as_str().filter(|name| !name.is_empty())
    }
}

impl<'a> Container<'a> {
    /// Which list it is in.
    pub fn kind(&self) -> ContainerKind {
        self.kind
    }

    /// Its JSON. Indexing an absent field gives null.
    pub fn json(&self) -> &'a Value {
        self.json
    }

    /// Its name.
    pub fn name(&self) -> &'a str {
        text(&self.json["name"])
    }

    /// Its image, as written.
    pub fn image(&self) -> &'a str {
        text(&self.json["image"])
    }

    /// Its place in the pod, such as `spec.containers[0]`.
    pub fn path(&self) -> Path {
        Path::from("spec").key(self.kind.field()).index(self.index)
    }
}

impl From<Object> for Pod {
    fn from(object: Object) -> Self {
        Self(object)
    }
}

impl From<Value> for Pod {
    fn from(json: Value) -> Self {
        Self(Object::new(json))
    }
}

impl Deref for Pod {
    type Target = Object;

    fn deref(&self) -> &Object {
        &self.0
    }
}

impl DerefMut for Pod {
    fn deref_mut(&mut self) -> &mut Object {
        &mut self.0
    }
}
