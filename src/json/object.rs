//! An object that records its own edits.
//!
//! Invariant: applying the recorded edits, in order, to the object as it arrived gives the object
//! as it is now. Nothing is re-serialised from a struct, so fields that no plugin knows survive.

use std::{
    collections::BTreeMap,
    mem,
    sync::atomic::{AtomicU64, Ordering},
};

use serde::{Serialize, Serializer, ser::SerializeMap};
use serde_json::{Map, Value};

use super::{Path, Segment, entries, text};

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
#[derive(Clone, Debug)]
pub struct Object {
    json: Value,
    edits: Vec<Edit>,
    origin: u64,
}

/// One RFC 6902 operation, with what it takes to undo it.
#[derive(Clone, Debug)]
pub(crate) struct Edit {
    pub path: Path,
    pub before: Option<Value>,
    pub after: Option<Value>,
}

impl Object {
    /// An object with no edits yet.
    pub fn new(json: Value) -> Self {
        static MADE: AtomicU64 = AtomicU64::new(0);
        Self { json, edits: Vec::new(), origin: MADE.fetch_add(1, Ordering::Relaxed) }
    }

    /// The object with every edit so far. Indexing an absent field gives null.
    pub fn json(&self) -> &Value {
        &self.json
    }

    /// The value at `path`, or null.
    pub fn get(&self, path: &Path) -> &Value {
        let mut segments = path.0.iter();
        let found = segments.try_fold(&self.json, |parent, segment| segment.of(parent));
        found.unwrap_or(&Value::Null)
    }

    /// `metadata.name`, which is absent while a `generateName` is still to be filled in.
    pub fn name(&self) -> Option<&str> {
        Some(self.meta("name")).filter(|name| !name.is_empty())
    }

    /// The value of one label.
    pub fn label(&self, key: &str) -> Option<&str> {
        self.json["metadata"]["labels"][key].as_str()
    }

    /// The value of one annotation.
    pub fn annotation(&self, key: &str) -> Option<&str> {
        self.json["metadata"]["annotations"][key].as_str()
    }

    /// Sets the value at `path`, creating the parents that are absent or null.
    pub fn set(&mut self, path: impl Into<Path>, value: impl Into<Value>) -> bool {
        let (mut path, mut value) = (path.into(), value.into());
        if *self.get(&path) == value {
            return false;
        }
        while let Some(last) = path.0.pop() {
            match (last, self.get(&path)) {
                (Segment::Key(key), Value::Null) => {
                    value = Value::Object(Map::from_iter([(key.into_owned(), value)]));
                }
                (Segment::Key(_), parent) if !parent.is_object() => return false,
                (last @ Segment::Index(_), parent) if last.of(parent).is_none() => return false,
                (last, _) => {
                    path.0.push(last);
                    return self.edit(path, Change::Put(value));
                }
            }
        }
        false
    }

    /// Sets the value at `path` only if it is absent or null.
    pub fn fill(&mut self, path: impl Into<Path>, value: impl Into<Value>) -> bool {
        let path = path.into();
        self.get(&path).is_null() && self.set(path, value)
    }

    /// Inserts into the list at `list`, which is created if absent. An index past the end appends.
    pub fn insert(&mut self, list: impl Into<Path>, index: usize, value: impl Into<Value>) -> bool {
        let list = list.into();
        match self.get(&list).as_array().map(Vec::len) {
            Some(len) => self.edit(list.index(index.min(len)), Change::Insert(value.into())),
            None => self.set(list, vec![value.into()]),
        }
    }

    /// Appends to the list at `list`, which is created if absent.
    pub fn push(&mut self, list: impl Into<Path>, value: impl Into<Value>) -> bool {
        self.insert(list, usize::MAX, value)
    }

    /// Removes the field or list item at `path`.
    pub fn remove(&mut self, path: impl Into<Path>) -> bool {
        self.edit(path.into(), Change::Remove)
    }

    /// A string field of `metadata`, empty when absent.
    pub(crate) fn meta(&self, field: &str) -> &str {
        text(&self.json["metadata"][field])
    }

    pub(crate) fn namespace(&self) -> &str {
        Some(self.meta("namespace")).filter(|own| !own.is_empty()).unwrap_or("default")
    }

    pub(crate) fn labels(&self) -> BTreeMap<String, String> {
        entries(&self.json["metadata"]["labels"]).map(|(key, value)| (key.clone(), text(value).to_owned())).collect()
    }

    /// The same for an object and its clones, and for no other.
    pub(crate) fn origin(&self) -> u64 {
        self.origin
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
        for edit in undone.iter().rev() {
            let change = match (edit.before.clone(), &edit.after) {
                (Some(before), Some(_)) => Change::Put(before),
                (Some(before), None) => Change::Insert(before),
                (None, _) => Change::Remove,
            };
            change.apply(&mut self.json, &edit.path);
        }
        undone
    }

    fn edit(&mut self, path: Path, change: Change) -> bool {
        let after = match &change {
            Change::Put(value) | Change::Insert(value) => Some(value.clone()),
            Change::Remove => None,
        };
        let before = change.apply(&mut self.json, &path);
        let changed = before.is_some() || after.is_some();
        if changed {
            self.edits.push(Edit { path, before, after });
        }
        changed
    }
}

enum Change {
    Put(Value),
    Insert(Value),
    Remove,
}

impl Change {
    /// Returns the value that was replaced or removed.
    fn apply(self, root: &mut Value, path: &Path) -> Option<Value> {
        let (last, parents) = path.0.split_last()?;
        let parent = parents.iter().try_fold(root, |at, step| step.of_mut(at))?;
        match (parent, last, self) {
            (Value::Object(map), Segment::Key(key), Self::Remove) => map.remove(key.as_ref()),
            (Value::Object(map), Segment::Key(key), Self::Put(value) | Self::Insert(value)) => {
                map.insert(key.to_string(), value)
            }
            (Value::Array(list), &Segment::Index(index), change) => match change {
                Self::Put(value) => Some(mem::replace(list.get_mut(index)?, value)),
                Self::Remove => (index < list.len()).then(|| list.remove(index)),
                Self::Insert(value) => {
                    list.insert(index.min(list.len()), value);
                    None
                }
            },
            _ => None,
        }
    }
}

impl Serialize for Edit {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let op = match (&self.before, &self.after) {
            (None, _) => "add",
            (Some(_), Some(_)) => "replace",
            (Some(_), None) => "remove",
        };
        let mut map = serializer.serialize_map(None)?;
        map.serialize_entry("op", op)?;
        map.serialize_entry("path", &self.path.pointer())?;
        if let Some(value) = &self.after {
            map.serialize_entry("value", value)?;
        }
        map.end()
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;
    use crate::testing::seeded;

    fn label(key: &'static str) -> Path {
        Path::from("metadata.annotations").key(key)
    }

    #[test]
    fn a_parent_is_created_only_when_absent_or_null() {
        let whole = "/metadata/annotations";
        for (metadata, op, path) in [
            (json!({}), "add", whole),
            (json!({"annotations": null}), "replace", whole),
            (json!({"annotations": {}}), "add", "/metadata/annotations/a"),
            (json!({"annotations": {"b": "1"}}), "add", "/metadata/annotations/a"),
        ] {
            let mut object = Object::new(json!({"metadata": metadata}));
            object.set(label("a"), "x");
            let patch = json!(object.edits());
            assert_eq!((&patch[0]["op"], &patch[0]["path"]), (&json!(op), &json!(path)));
            assert_eq!(object.edits().len(), 1);
        }
    }

    #[test]
    fn a_parent_of_another_type_is_never_replaced() {
        let mut object = Object::new(json!({"containers": [{"name": "a"}], "name": "a"}));
        assert!(!object.fill("containers.0.image", "x") && !object.set("name.first", "x"));
        assert!(object.edits().is_empty());
    }

    #[test]
    fn keys_are_escaped_in_pointers() {
        for (key, escaped) in [("example.com/a", "example.com~1a"), ("a~b", "a~0b"), ("~1", "~01")] {
            assert_eq!(label(key).pointer(), format!("/metadata/annotations/{escaped}"));
        }
    }

    fn values() -> impl Strategy<Value = Value> {
        let leaf = prop_oneof![Just(Value::Null), (0..3).prop_map(Value::from)];
        leaf.prop_recursive(3, 24, 3, |inner| {
            prop_oneof![
                prop::collection::vec(inner.clone(), 0..3).prop_map(Value::from),
                prop::collection::btree_map("[a~/]", inner, 0..3).prop_map(|map| json!(map)),
            ]
        })
    }

    fn paths() -> impl Strategy<Value = Path> {
        let segment = prop_oneof![
            3 => "[a~/]".prop_map(|key| Segment::Key(key.into())),
            1 => (0..3_usize).prop_map(Segment::Index),
        ];
        prop::collection::vec(segment, 0..4).prop_map(Path)
    }

    proptest! {
        #![proptest_config(seeded(1000))]
        #[test]
        fn any_edits_make_a_patch_that_applies_and_can_be_undone(
            start in values(),
            steps in prop::collection::vec((0..4, paths(), values()), 0..8),
        ) {
            let start = json!({"a": start});
            let mut object = Object::new(start.clone());
            for (kind, path, value) in steps {
                let edits = object.edits().len();
                let changed = match kind {
                    0 => object.set(path, value),
                    1 => object.fill(path, value),
                    2 => object.insert(path, 1, value),
                    _ => object.remove(path),
                };
                prop_assert_eq!(object.edits().len() - edits, usize::from(changed));
            }
            let patch: json_patch::Patch = serde_json::from_value(json!(object.edits())).unwrap();
            let mut patched = start.clone();
            json_patch::patch(&mut patched, &patch).unwrap();
            prop_assert_eq!(&patched, object.json());
            object.undo(0);
            prop_assert_eq!(&start, object.json());
        }
    }
}
