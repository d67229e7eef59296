//! Which containers of a new pod its client sent.
//!
//! The API server lists all that was sent in `managedFields` before it calls a webhook, and adds nothing for their edits.

use std::collections::BTreeMap;

use serde::{Deserialize, de::IgnoredAny};
use serde_json::{Value, json};

use super::pod::{ContainerKind, Pod};

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Object {
    metadata: Metadata,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Metadata {
    managed_fields: Vec<Manager>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Manager {
    fields_v1: Fields,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Fields {
    #[serde(rename = "f:spec")]
    spec: Spec,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Spec {
    #[serde(rename = "f:containers")]
    containers: BTreeMap<String, IgnoredAny>,
    #[serde(rename = "f:initContainers")]
    init_containers: BTreeMap<String, IgnoredAny>,
}

fn key(container: &str) -> String {
    format!("k:{}", json!({"name": container}))
}

/// Those of `names` that the client surely did not send. `pod` is its text, since parsing drops the field.
pub(crate) fn unsent(pod: &str, mut names: Vec<String>) -> Vec<String> {
    let managers = serde_json::from_str::<Object>(pod).unwrap_or_default().metadata.managed_fields;
    let specs = managers.iter().map(|manager| &manager.fields_v1.spec);
    let lists: Vec<_> = specs.flat_map(|spec| [&spec.containers, &spec.init_containers]).collect();
    if lists.iter().all(|list| list.is_empty()) {
        return Vec::new();
    }
    names.retain(|name| lists.iter().all(|list| !list.contains_key(&key(name))));
    names
}

/// As much of `managedFields` as [`unsent`] reads, for a pod from a file.
pub(crate) fn of(pod: &Pod) -> Value {
    let list = |kind| -> Value {
        pod.containers().filter(|own| own.kind() == kind).map(|own| (key(own.name()), json!({}))).collect()
    };
    let spec = json!({"f:containers": list(ContainerKind::App), "f:initContainers": list(ContainerKind::Init)});
    json!([{"manager": "poolgate", "operation": "Update", "fieldsType": "FieldsV1", "fieldsV1": {"f:spec": spec}}])
}
