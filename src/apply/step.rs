//! One document, read and ready to be applied.

use serde_json::Value;

use super::kinds::Kinds;
use crate::{
    app::offline,
    json::{Path, items, text},
    manifest::{Document, FileError},
    objects::{Kind, Role, group_of},
    policies,
    resources::ResourceList,
    workloads::Workloads,
};

const SETTINGS: [Kind; 12] = [
    Kind::new("apiextensions.k8s.io/v1", "CustomResourceDefinition", "customresourcedefinitions"),
    Kind::NAMESPACE,
    Kind::QUOTA,
    Kind::RESOURCE_QUOTA,
    Kind::LIMIT_RANGE,
    Kind::RUNTIME_CLASS,
    Kind::PRIORITY_CLASS,
    Kind::STORAGE_CLASS,
    Kind::DEVICE_CLASS,
    Kind::DEVICE_TEMPLATE,
    Kind::ADMISSION,
    Kind::CLUSTER_ADMISSION,
];

/// In the order in which they are applied.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Stage {
    /// Before the admissions that import it.
    Library,
    Setting,
    Template,
    /// A workload, a pod, or anything else that no other object's verdict depends on wherever it stands.
    Object,
    /// An AdmissionReview, which is judged as it is and changes nothing.
    Review,
}

/// The group, the kind, the namespace and the name.
pub(super) type Id = [String; 4];

pub(super) fn id(object: &Value) -> Id {
    let metadata = &object["metadata"];
    let group = group_of(text(&object["apiVersion"]));
    [group, text(&object["kind"]), text(&metadata["namespace"]), text(&metadata["name"])].map(String::from)
}

pub(super) fn is(object: &Value, kind: Kind) -> bool {
    kind.is(text(&object["apiVersion"]), text(&object["kind"]))
}

pub(super) struct Step {
    pub stage: Stage,
    pub manifest: Value,
}

impl Step {
    pub fn read(document: &Document, namespace: &str, kinds: &Kinds, workloads: &Workloads) -> Result<Self, FileError> {
        let given = &document.value;
        if given["kind"] == "AdmissionReview" || (given["kind"].is_null() && !given["request"].is_null()) {
            if !given["request"].is_object() {
                return Err(document.error(&"request".into(), "must be an object"));
            }
            return Ok(Self { stage: Stage::Review, manifest: given.clone() });
        }
        if text(&given["kind"]).ends_with("List") && given.get("items").is_some() {
            return Err(document.error(&"items".into(), "must be a list"));
        }
        let manifest = offline::complete(document, namespace)?;
        if let Some(fault) = kinds.fault(text(&manifest["apiVersion"]), text(&manifest["kind"])) {
            return Err(document.error(&"kind".into(), fault));
        }
        let stage = stage(&manifest, workloads);
        let is_workload = workloads.by_type(text(&manifest["apiVersion"]), text(&manifest["kind"])).is_some();
        if (stage < Stage::Object || is_workload || is(&manifest, Kind::POD)) && !has_name(&manifest) {
            return Err(document.error(&"metadata.name".into(), "is required, and must be text"));
        }
        if stage <= Stage::Setting {
            offline::checked(document, &manifest)?;
        }
        for path in amounts(&manifest) {
            let list = manifest.pointer(&path.pointer()).cloned().unwrap_or_default();
            document.part(path, list).parse::<Option<ResourceList>>()?;
        }
        Ok(Self { stage, manifest })
    }
}

/// Where a setting has quantities. One that cannot be read would fail every workload beside it.
fn amounts(object: &Value) -> Vec<Path> {
    if is(object, Kind::RESOURCE_QUOTA) {
        return vec!["spec.hard".into()];
    }
    let mut paths = Vec::new();
    if is(object, Kind::LIMIT_RANGE) {
        for index in 0..items(&object["spec"]["limits"]).len() {
            let lists = ["min", "max", "default", "defaultRequest", "maxLimitRequestRatio"];
            paths.extend(lists.map(|list| Path::from("spec.limits").index(index).key(list)));
        }
    }
    paths
}

fn has_name(object: &Value) -> bool {
    ["name", "generateName"].iter().any(|field| !text(&object["metadata"][field]).is_empty())
}

fn stage(object: &Value, workloads: &Workloads) -> Stage {
    if is(object, Kind::LIBRARY) {
        return Stage::Library;
    }
    let is_rule = [policies::POLICY, policies::BINDING].iter().any(|kind| policies::is_of_kind(object, kind));
    if is_rule || SETTINGS.into_iter().any(|kind| is(object, kind)) {
        return Stage::Setting;
    }
    match workloads.by_type(text(&object["apiVersion"]), text(&object["kind"])) {
        Some(workload) if matches!(workload.layout.role, Role::Template) || !workload.is_namespaced => Stage::Template,
        _ => Stage::Object,
    }
}
