//! The latest version of each object, which a manifest of the same name updates.

use std::collections::HashMap;

use anyhow::Result;
use serde_json::Value;

use super::{
    merge::{Lists, last_applied, merge, without_status},
    step::{Id, id},
};
use crate::{
    app::offline,
    json::text,
    manifest::Document,
    objects::{Stored, group_of},
};

#[derive(Default)]
pub(super) struct Versions(HashMap<Id, Version>);

struct Version {
    stored: Stored,
    /// `None` for an object of which no manifest is known.
    manifest: Option<Stored>,
    /// Whether it was there from the start, and has not been applied since.
    is_original: bool,
}

impl Versions {
    pub fn of(objects: &[Document], manifests: &[Document], namespace: &str) -> Result<Self> {
        let mut versions = HashMap::new();
        for (documents, are_manifests) in [(objects, false), (manifests, true)] {
            for document in documents.iter().filter(|document| offline::is_object(document)) {
                let object = offline::complete(document, namespace)?;
                let stored = Stored::from_value(&object)?;
                let is_manifest = are_manifests && stored.uid().is_empty();
                let manifest = is_manifest.then(|| Stored::from_value(&without_status(&object))).transpose()?;
                versions.insert(id(&object), Version { stored, manifest, is_original: true });
            }
        }
        Ok(Self(versions))
    }

    pub fn has(&self, object: &Value) -> bool {
        self.get(object).is_some()
    }

    /// Whether no manifest has changed it yet.
    pub fn is_original(&self, object: &Value) -> bool {
        self.get(object).is_some_and(|version| version.is_original)
    }

    /// The object that applying `manifest` would send, and the one that it would replace.
    pub fn merged(&self, manifest: &Value) -> (Value, Option<Value>) {
        let Some(version) = self.get(manifest) else { return (manifest.clone(), None) };
        let live: Value = version.stored.parse().unwrap_or_default();
        // Only the API server could convert one version to another.
        if live["apiVersion"] != manifest["apiVersion"] {
            return (manifest.clone(), Some(live));
        }
        let last =
            version.manifest.as_ref().map_or_else(|| last_applied(&live), |last| last.parse().unwrap_or_default());
        let lists = if is_built_in(text(&live["apiVersion"])) { Lists::MergedByName } else { Lists::Replaced };
        (merge(&live, &last, manifest, lists), Some(live))
    }

    /// Returns the object with a name, which it is given if it has only a `generateName`.
    pub fn put(&mut self, object: &Value, manifest: &Value) -> Value {
        let mut object = object.clone();
        if let Some(Value::Object(metadata)) = object.get_mut("metadata")
            && metadata.get("name").is_none_or(|name| text(name).is_empty())
        {
            let prefix = metadata.get("generateName").map(text).unwrap_or_default();
            metadata.insert("name".into(), format!("{prefix}{:016x}", fastrand::u64(..)).into());
        }
        if let Ok(stored) = Stored::from_value(&object) {
            self.0.insert(
                id(&object),
                Version { stored, manifest: Stored::from_value(manifest).ok(), is_original: false },
            );
        }
        object
    }

    fn get(&self, object: &Value) -> Option<&Version> {
        self.0.get(&id(object)).filter(|version| !version.stored.name().is_empty())
    }
}

pub(super) fn is_built_in(api_version: &str) -> bool {
    const DOTTED: [&str; 7] =
        ["coordination", "discovery", "networking", "node", "rbac.authorization", "scheduling", "storage"];
    let group = group_of(api_version);
    !group.contains('.') || group.strip_suffix(".k8s.io").is_some_and(|name| DOTTED.contains(&name))
}
