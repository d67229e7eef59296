//! A pod under review, and the one walk over its three lists of containers.

use std::{
    fmt,
    ops::{Deref, DerefMut},
};

use serde_json::Value;

use crate::json::{Json, Object, Path, Segment};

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
#[derive(Clone, Copy)]
pub struct Container<'a> {
    pod: &'a Object,
    kind: ContainerKind,
    index: usize,
    json: Json<'a>,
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

    pub(crate) fn spec_view(&self) -> Json<'_> {
        self.view().get("spec")
    }

    /// Every container: init, then app, then ephemeral.
    pub fn containers(&self) -> impl Iterator<Item = Container<'_>> {
        let spec = self.spec_view();
        ContainerKind::ALL.into_iter().flat_map(move |kind| {
            spec.get(kind.field()).items().enumerate().map(move |(index, json)| Container {
                pod: &self.0,
                kind,
                index,
                json,
            })
        })
    }

    /// The ephemeral containers that `old` did not have, which are all that an update may edit.
    /// The API server only ever appends them.
    pub(crate) fn added_containers(&self, old: &Pod) -> impl Iterator<Item = Container<'_>> {
        let known = old.spec_view().get("ephemeralContainers").items();
        let known: std::collections::HashSet<_> = known.map(|json| json.get("name").text().to_owned()).collect();
        self.containers()
            .filter(move |container| container.kind == ContainerKind::Ephemeral && !known.contains(container.name()))
    }

    /// The container that `path` leads into.
    pub(crate) fn container_at(&self, path: &Path) -> Option<Container<'_>> {
        let [Segment::Key(spec), Segment::Key(list), Segment::Index(index), ..] = path.0.as_slice() else {
            return None;
        };
        let kind = ContainerKind::ALL.into_iter().find(|kind| spec == "spec" && kind.field() == list)?;
        let json = self.spec_view().get(kind.field()).step(&Segment::Index(*index))?;
        Some(Container { pod: &self.0, kind, index: *index, json })
    }

    pub(crate) fn runtime_class(&self) -> Option<&str> {
        self.spec_view().get("runtimeClassName").as_str().filter(|name| !name.is_empty())
    }
}

impl<'a> Container<'a> {
    /// Which list it is in.
    pub fn kind(&self) -> ContainerKind {
        self.kind
    }

    /// Its JSON. Indexing an absent field gives null.
    pub fn json(&self) -> &'a Value {
        &self.pod.json()["spec"][self.kind.field()][self.index]
    }

    pub(crate) fn view(&self) -> Json<'a> {
        self.json
    }

    /// Its name.
    pub fn name(&self) -> &'a str {
        self.json.get("name").text()
    }

    /// Its image, as written.
    pub fn image(&self) -> &'a str {
        self.json.get("image").text()
    }

    /// Its place in the pod, such as `spec.containers[0]`.
    pub fn path(&self) -> Path {
        Path::from("spec").key(self.kind.field()).index(self.index)
    }
}

impl fmt::Debug for Container<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Container")
            .field("kind", &self.kind)
            .field("index", &self.index)
            .field("json", &self.json)
            .finish()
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
