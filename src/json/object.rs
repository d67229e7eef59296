//! An object that records its own edits.
//!
//! Invariant: applying the recorded edits, in order, to the object as it arrived gives the object
//! as it is now. Nothing is re-serialised from a struct, so fields that no plugin knows survive.

use std::{
    collections::BTreeMap,
    fmt, mem,
    sync::{
        Arc, OnceLock,
        atomic::{AtomicU64, Ordering},
    },
};

use json_patch::{AddOperation, PatchOperation, RemoveOperation, ReplaceOperation, jsonptr::PointerBuf};
use serde_json::{Value, value::RawValue};

use super::{
    document::{Json, JsonBuf},
    parse::parse_stored,
    path::{Path, Segment},
};

/// A Kubernetes object. Read it as JSON; change it with the methods here, which build the patch.
///
/// Every edit returns whether it changed anything. An edit through a list index that does not exist,
/// or through a parent of another type, changes nothing. A hook that assigns another object to the one
/// that it was given has its request denied, since no patch can be made of that.
///
/// ```
/// use poolgate::{Object, Path};
/// use serde_json::json;
///
/// let mut object = Object::new(json!({"metadata": {"name": "a"}}));
/// assert!(object.fill(Path::from("metadata.labels").key("team"), "blue"));
/// assert!(!object.fill(Path::from("metadata.labels").key("team"), "red"));
/// assert_eq!(object.label("team"), Some("blue"));
/// ```
pub struct Object {
    document: OnceLock<JsonBuf>,
    /// What `document` is parsed from when it is first read.
    text: Option<Arc<RawValue>>,
    /// Built only for a caller of [`Self::json`], and from then on kept in step.
    tree: OnceLock<Value>,
    edits: Vec<Edit>,
    identity: u64,
}

/// One RFC 6902 operation, with what it takes to undo it.
#[derive(Clone, Debug)]
pub(crate) struct Edit {
    pub path: Path,
    pub before: Option<JsonBuf>,
    pub after: Option<JsonBuf>,
}

impl Object {
    /// An object with no edits yet.
    pub fn new(json: Value) -> Self {
        let object = Self::of(JsonBuf::from(&json));
        Self { tree: json.into(), ..object }
    }

    /// The object with every edit so far. Indexing an absent field gives null.
    pub fn json(&self) -> &Value {
        self.tree.get_or_init(|| self.view().into())
    }

    /// The value at `path`, or null.
    pub fn get(&self, path: &Path) -> &Value {
        path.0.iter().fold(self.json(), |parent, segment| match segment {
            Segment::Key(key) => &parent[key.as_ref()],
            Segment::Index(index) => &parent[index],
        })
    }

    /// `metadata.name`, which is absent while a `generateName` is still to be filled in.
    pub fn name(&self) -> Option<&str> {
        Some(self.meta("name")).filter(|name| !name.is_empty())
    }

    /// The value of one label.
    pub fn label(&self, key: &str) -> Option<&str> {
        self.metadata().get("labels").get(key).as_str()
    }

    /// The value of one annotation.
    pub fn annotation(&self, key: &str) -> Option<&str> {
        self.metadata().get("annotations").get(key).as_str()
    }

    /// Sets the value at `path`, creating the parents that are absent or null.
    pub fn set(&mut self, path: impl Into<Path>, value: impl Into<Value>) -> bool {
        self.set_json(path.into(), JsonBuf::from(&value.into()))
    }

    /// Sets the value at `path` only if it is absent or null.
    pub fn fill(&mut self, path: impl Into<Path>, value: impl Into<Value>) -> bool {
        let path = path.into();
        self.at(&path).is_null() && self.set(path, value)
    }

    /// Inserts into the list at `list`, which is created if absent. An index past the end appends.
    pub fn insert(&mut self, list: impl Into<Path>, index: usize, value: impl Into<Value>) -> bool {
        self.insert_json(list.into(), index, JsonBuf::from(&value.into()))
    }

    /// Appends to the list at `list`, which is created if absent.
    pub fn push(&mut self, list: impl Into<Path>, value: impl Into<Value>) -> bool {
        self.insert(list, usize::MAX, value)
    }

    /// Removes the field or list item at `path`.
    pub fn remove(&mut self, path: impl Into<Path>) -> bool {
        let path = path.into();
        match self.view().find(&path) {
            Some(before) if !path.is_root() => self.record(Edit { before: Some(before.to_buf()), after: None, path }),
            _ => false,
        }
    }

    pub(crate) fn of(document: JsonBuf) -> Self {
        Self::with(document.into(), None)
    }

    /// An object that costs nothing unless it is read.
    pub(crate) fn unparsed(text: Arc<RawValue>) -> Self {
        Self::with(OnceLock::new(), Some(text))
    }

    fn with(document: OnceLock<JsonBuf>, text: Option<Arc<RawValue>>) -> Self {
        static MADE: AtomicU64 = AtomicU64::new(0);
        let identity = MADE.fetch_add(1, Ordering::Relaxed);
        Self { document, text, tree: OnceLock::new(), edits: Vec::new(), identity }
    }

    /// How built-in code reads the object: it builds no tree.
    pub(crate) fn view(&self) -> Json<'_> {
        let parse = || self.text.as_ref().and_then(|text| parse_stored(text.get()).ok()).unwrap_or_default();
        self.document.get_or_init(parse).view()
    }

    pub(crate) fn at(&self, path: &Path) -> Json<'_> {
        self.view().at(path)
    }

    pub(crate) fn metadata(&self) -> Json<'_> {
        self.view().get("metadata")
    }

    /// A string field of `metadata`, empty when absent.
    pub(crate) fn meta(&self, field: &str) -> &str {
        self.metadata().get(field).text()
    }

    pub(crate) fn namespace(&self) -> &str {
        Some(self.meta("namespace")).filter(|own| !own.is_empty()).unwrap_or("default")
    }

    /// The owner reference of the object that manages it.
    pub(crate) fn controller(&self) -> Option<Json<'_>> {
        self.metadata().get("ownerReferences").items().find(|owner| owner.get("controller") == true)
    }

    pub(crate) fn labels(&self) -> BTreeMap<String, String> {
        let labels = self.metadata().get("labels").entries();
        labels.map(|(key, value)| (key.to_owned(), value.text().to_owned())).collect()
    }

    /// As [`Self::set`], for a value that need not be copied.
    pub(crate) fn set_json(&mut self, mut path: Path, mut value: JsonBuf) -> bool {
        let mut parent = self.view();
        let mut depth = 0;
        while let Some(segment) = path.0.get(depth)
            && let Some(child) = parent.step(segment)
        {
            parent = child;
            depth += 1;
        }
        let current = if depth == path.0.len() { parent } else { Json::NULL };
        if current == value.view() {
            return false;
        }

        // The edit replaces the last value on the path, or else adds a field to it.
        let before = if depth == path.0.len() || parent.is_null() {
            Some(parent.to_buf())
        } else if parent.is_object() && matches!(path.0[depth], Segment::Key(_)) {
            depth += 1;
            None
        } else {
            return false;
        };
        for segment in path.0.drain(depth..).rev() {
            let Segment::Key(key) = segment else { return false };
            value = JsonBuf::object([(key.as_ref(), value)]);
        }
        !path.is_root() && self.record(Edit { path, before, after: Some(value) })
    }

    /// As [`Self::insert`], for a value that need not be copied.
    pub(crate) fn insert_json(&mut self, list: Path, index: usize, value: JsonBuf) -> bool {
        let items = self.at(&list);
        if !items.is_list() {
            return self.set_json(list, JsonBuf::list([value]));
        }
        self.record(Edit { path: list.index(index.min(items.len())), before: None, after: Some(value) })
    }

    /// The same for an object and its clones, and for no other.
    pub(crate) fn identity(&self) -> u64 {
        self.identity
    }

    pub(crate) fn edits(&self) -> &[Edit] {
        &self.edits
    }

    pub(crate) fn take_edits(&mut self) -> Vec<Edit> {
        mem::take(&mut self.edits)
    }

    /// Undoes every edit after the first `keep`, and returns them in the order they were made.
    pub(crate) fn undo(&mut self, keep: usize) -> Vec<Edit> {
        let undone = self.edits.split_off(keep.min(self.edits.len()));
        for Edit { path, before, after } in undone.iter().rev().cloned() {
            self.apply(&Edit { path, before: after, after: before });
        }
        undone
    }

    fn record(&mut self, edit: Edit) -> bool {
        self.apply(&edit);
        self.edits.push(edit);
        true
    }

    /// An edit is made from what was read, so the document has been parsed by now.
    fn apply(&mut self, edit: &Edit) {
        if let Some(document) = self.document.get_mut() {
            match (&edit.before, edit.after.clone()) {
                (None, Some(value)) => document.insert(&edit.path, value),
                (Some(_), Some(value)) => document.replace(&edit.path, value),
                (_, None) => document.remove(&edit.path),
            }
        }
        if let Some(tree) = self.tree.get_mut()
            && json_patch::patch_unsafe(tree, &[edit.operation()]).is_err()
        {
            self.tree.take();
        }
    }
}

/// A clone leaves the tree behind, which is the only part that is costly to copy.
impl Clone for Object {
    fn clone(&self) -> Self {
        Self {
            document: self.document.clone(),
            text: self.text.clone(),
            tree: OnceLock::new(),
            edits: self.edits.clone(),
            identity: self.identity,
        }
    }
}

impl fmt::Debug for Object {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Object").field("json", &self.view()).field("edits", &self.edits).finish()
    }
}

impl Edit {
    pub fn operation(&self) -> PatchOperation {
        let path = PointerBuf::parse(self.path.pointer()).unwrap_or_default();
        match (&self.before, &self.after) {
            (None, Some(value)) => PatchOperation::Add(AddOperation { path, value: value.view().into() }),
            (Some(_), Some(value)) => PatchOperation::Replace(ReplaceOperation { path, value: value.view().into() }),
            (_, None) => PatchOperation::Remove(RemoveOperation { path }),
        }
    }
}
