//! A config where a cluster's admin keeps it: in the chart's values, or in the ConfigMap that the chart renders.

use serde_json::Value;

use crate::{
    json::{Path, entries},
    manifest,
    manifest::{Document, FileError},
};

pub(crate) const KEY: &str = "config.yaml";
const CHART_VALUES: &str = include_str!("../../manifests/chart/values.yaml");

/// Of all that `helm template` prints, only the ConfigMap that has a config.
pub(super) fn without_other_objects(mut documents: Vec<Document>) -> Vec<Document> {
    let has_config =
        |document: &Document| document.value["kind"] == "ConfigMap" && document.value["data"][KEY].is_string();
    let is_config = |document: &Document| document.value.get("plugins").is_some();
    if documents.iter().any(has_config) {
        documents.retain(|document| has_config(document) || is_config(document));
    }
    documents
}

/// The config in `document`, or that itself. `None` for values that leave the chain to the built-in one.
pub(super) fn unwrap(document: Document) -> Result<Option<Document>, FileError> {
    let value = &document.value;
    if value["kind"] == "ConfigMap" {
        return from_config_map(&document).map(Some);
    }
    match value.get("config") {
        Some(config) if value.get("plugins").is_none() => {
            let is_empty = config.is_null() || (config.is_object() && entries(config).next().is_none());
            Ok((!is_empty).then(|| document.part("config".into(), config.clone())))
        }
        None if has_only_other_values(value) => Ok(None),
        _ => Ok(Some(document)),
    }
}

/// A key that the chart does not have may be a misspelt one of a config.
fn has_only_other_values(values: &Value) -> bool {
    let is_known = |key: &str| {
        key == "enabled" || CHART_VALUES.lines().any(|line| line.split_once(':').is_some_and(|(own, _)| own == key))
    };
    entries(values).next().is_some() && entries(values).all(|(key, _)| is_known(key))
}

fn from_config_map(document: &Document) -> Result<Document, FileError> {
    let path = Path::from("data").key(KEY);
    let text = document.value["data"][KEY].as_str().ok_or_else(|| document.error(&path, "must hold the config"))?;
    // A block scalar, as the chart writes it, begins on the line below its key.
    let mut documents = manifest::documents_after(&document.file, document.line(&path).unwrap_or(0), text)?;
    match (documents.pop(), documents.is_empty()) {
        (Some(config), true) => Ok(config),
        _ => Err(document.error(&path, "must hold one document")),
    }
}
