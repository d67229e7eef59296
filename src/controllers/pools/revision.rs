//! A pool's templates, stored as ControllerRevisions, and the difference between two of them.

use std::sync::Arc;

use serde_json::{Map, Value, json};

use super::children::{Child, REVISION};
use crate::{
    json::{entries, items, text},
    objects::{Kind, PHASE_LABEL, POOL_LABEL, Pool},
};

/// The fields of a pool's spec that decide what its pods are.
const FIELDS: [&str; 3] = ["template", "idleImage", "podCreationImagePolicy"];

#[derive(Clone, Debug)]
pub(super) struct Revision {
    pub name: String,
    /// Orders the history. The update revision always has the highest.
    pub number: i64,
    /// `{"spec": ...}`, with `FIELDS` in it.
    pub data: Arc<Value>,
}

/// A change that a running pod can take.
#[derive(Debug, PartialEq)]
pub(super) struct InPlace {
    /// A merge patch of `metadata`.
    pub metadata: Value,
    /// The list, the container's name, and its new image.
    pub images: Vec<(&'static str, String, String)>,
}

impl Child for Revision {
    const KIND: Kind = REVISION;

    fn of(object: &Value) -> Self {
        Self {
            name: text(&object["metadata"]["name"]).into(),
            number: object["revision"].as_i64().unwrap_or(0),
            data: Arc::new(object["data"].clone()),
        }
    }
}

impl Revision {
    /// Named after its contents, so going back to an old template finds its revision again.
    pub fn wanted(pool: &Pool, number: i64) -> Self {
        let spec: Map<_, _> = FIELDS
            .iter()
            .filter(|field| !pool.spec()[field].is_null())
            .map(|&field| (field.to_owned(), pool.spec()[field].clone()))
            .collect();
        let data = json!({"spec": spec});
        // FNV-1a. It is written out because names must stay the same from one release to the next.
        let bytes = [pool.meta("uid"), &data.to_string()].concat().into_bytes();
        let hash = bytes
            .into_iter()
            .fold(0xcbf2_9ce4_8422_2325_u64, |hash, byte| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3));
        Self { name: format!("{}-{:010x}", pool.meta("name"), hash >> 24), number, data: Arc::new(data) }
    }

    /// What pods carry in their label, which has no room for the whole name.
    pub fn hash(&self) -> &str {
        self.name.rsplit('-').next().unwrap_or_default()
    }

    /// The template, with the image that a new pod starts on.
    pub fn template(&self) -> Value {
        let spec = &self.data["spec"];
        let mut template = spec["template"].clone();
        if let Some(first) = template.pointer_mut("/spec/containers/0").and_then(Value::as_object_mut)
            && !text(&spec["idleImage"]).is_empty()
            && spec["podCreationImagePolicy"] != "PoolDefaultImage"
        {
            first.insert("image".into(), spec["idleImage"].clone());
        }
        template
    }

    /// `None` unless only images, labels and annotations differ. An init container that has run
    /// would not run again, so of those only a sidecar's image can change.
    pub fn in_place_from(&self, old: &Self) -> Option<InPlace> {
        let new = self.template();
        let mut old = old.template();
        let mut images = Vec::new();
        for list in ["initContainers", "containers"] {
            for (index, container) in items(&new["spec"][list]).iter().enumerate() {
                let image = old.pointer_mut(&format!("/spec/{list}/{index}/image"))?;
                if *image != container["image"] && (list == "containers" || container["restartPolicy"] == "Always") {
                    image.clone_from(&container["image"]);
                    images.push((list, text(&container["name"]).to_owned(), text(image).to_owned()));
                }
            }
        }
        let changes = |field: &str| {
            let new = &new["metadata"][field];
            let old = &old["metadata"][field];
            let keys = entries(new)
                .chain(entries(old))
                .map(|(key, _)| key)
                .filter(|key| new[key] != old[key] && *key != POOL_LABEL && *key != PHASE_LABEL);
            keys.map(|key| (key.clone(), new[key].clone())).collect::<Map<_, _>>()
        };
        let metadata = json!({"labels": changes("labels"), "annotations": changes("annotations")});
        (new["spec"] == old["spec"] && new["metadata"]["finalizers"] == old["metadata"]["finalizers"])
            .then_some(InPlace { metadata, images })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{pool, with};

    #[test]
    fn only_images_labels_and_annotations_change_in_place() {
        let base = with(
            &pool(1, "{initContainers: [{name: i, image: i}], containers: [{name: a, image: a}]}"),
            "spec: {template: {metadata: {labels: {old: x}}}}",
        );
        let change = |patch: &str| {
            Revision::wanted(&with(&base, patch).into(), 2).in_place_from(&Revision::wanted(&base.clone().into(), 1))
        };
        assert_eq!(change("spec: {idleImage: idle}").unwrap().images, [("containers", "a".into(), "idle".into())]);
        assert_eq!(
            change("spec: {template: {metadata: {labels: {old: null, new: z}}}}").unwrap().metadata["labels"],
            json!({"old": null, "new": "z"})
        );
        assert_eq!(change("spec: {template: {spec: {containers: [{name: a, image: a, env: []}]}}}"), None);
        assert_eq!(change("spec: {template: {spec: {initContainers: [{name: i, image: j}]}}}"), None);
    }

    #[test]
    fn a_revisions_name_never_changes_between_releases() {
        assert_eq!(Revision::wanted(&pool(3, "containers: [{name: a, image: a}]").into(), 1).name, "pool-d23802315c");
    }
}
