//! Files that stand in for a cluster.

use std::{collections::HashMap, path::PathBuf, sync::Arc};

use serde_json::Value;

use crate::{
    crds::admission::{Admission, JsonnetLibrary},
    framework::Handle,
    json::text,
    manifest,
    manifest::{Document, Entry, FileError},
    objects::{API_VERSION, Kind, Stored, is_cluster_scoped},
    quota::SandboxQuota,
    store::Cache,
};

/// Manifests that were written for espejote may keep their apiVersion.
pub(crate) const ESPEJOTE: &str = "espejote.io/v1alpha1";

/// The manifests in `paths`, all of which must be readable.
pub(crate) fn read(paths: &[PathBuf]) -> Result<Vec<Document>, FileError> {
    let mut documents = Vec::new();
    for entry in manifest::read_entries(paths) {
        match entry {
            Entry::Object(document) => {
                document.repeats.iter().for_each(|repeat| tracing::warn!("{repeat}; the last value is used"));
                documents.push(document);
            }
            Entry::Unusable(error) => return Err(error),
            Entry::Empty | Entry::Other(_) | Entry::Skipped(_) => {}
        }
    }
    Ok(documents)
}

/// The document as the API server would have it: in a namespace, if its kind has one.
pub(crate) fn complete(document: &Document, namespace: &str) -> Result<Value, FileError> {
    let mut object = document.value.clone();
    if let Some(field) = ["apiVersion", "kind"].into_iter().find(|field| text(&object[field]).is_empty()) {
        return Err(document.error(&Default::default(), format!("not a Kubernetes object: it has no {field}")));
    }
    if object["apiVersion"] == ESPEJOTE {
        object["apiVersion"] = API_VERSION.into();
    }
    // The API server would not know it, and here no plugin would look at it.
    let api_version = text(&object["apiVersion"]);
    let kind = text(&object["kind"]);
    let own =
        [Kind::POOL, Kind::QUOTA, Kind::ADMISSION, Kind::CLUSTER_ADMISSION, Kind::LIBRARY, Kind::MANAGED, Kind::POD];
    let is_slip = |known: &Kind| {
        known.name.eq_ignore_ascii_case(kind) && (known.name != kind || known.api_version != api_version)
    };
    let is_near = |known: &Kind| {
        api_version.starts_with("poolgate.")
            || api_version.starts_with("agents.")
            || !api_version.contains('.')
            || known.name.starts_with("Sandbox")
    };
    if let Some(known) = own.into_iter().find(|known| is_slip(known) && is_near(known)) {
        return Err(document
            .error(&"apiVersion".into(), format!("this must be apiVersion {} with kind {known}", known.api_version)));
    }
    // Of another project's kind, such as ClusterClass, the name is only a hint.
    let is_known = api_version.contains(".k8s.io/") || !api_version.contains('.') || api_version == API_VERSION;
    let names_namespace = !text(&object["metadata"]["namespace"]).is_empty();
    let is_namespaced =
        !is_cluster_scoped(api_version, kind) || (kind.starts_with("Cluster") && !is_known && names_namespace);
    match &mut object["metadata"] {
        Value::Object(metadata) if !is_namespaced => drop(metadata.remove("namespace")),
        metadata @ (Value::Object(_) | Value::Null)
            if is_namespaced && (metadata["namespace"].is_null() || metadata["namespace"] == "") =>
        {
            metadata["namespace"] = namespace.into();
        }
        _ => {}
    }
    Ok(object)
}

/// `namespace` is for the objects that name none.
pub(crate) fn handle(documents: &[Document], namespace: &str) -> Result<Handle, FileError> {
    let cache = Cache::offline();
    add(&cache, documents, namespace)?;
    Ok(Handle::new(Arc::new(cache), None))
}

pub(crate) fn add<'a>(
    cache: &Cache,
    documents: impl IntoIterator<Item = &'a Document>,
    namespace: &str,
) -> Result<(), FileError> {
    let mut seen = HashMap::new();
    for document in documents.into_iter().filter(|document| is_object(document)) {
        let object = complete(document, namespace)?;
        let api_version = text(&object["apiVersion"]);
        let kind = text(&object["kind"]);
        let stored = checked(document, &object)?;
        let first: Option<&Document> = seen.insert((api_version.to_owned(), kind.to_owned(), stored.key()), document);
        if let Some(first) = first
            && !stored.name().is_empty()
            && first.value != document.value
        {
            return Err(document.error(
                &"metadata.name".into(),
                format!("{kind} {:?} is also in {}, with other contents", stored.name(), first.file),
            ));
        }
        cache.insert(api_version, kind, stored).map_err(|fault| document.error(&Default::default(), fault))?;
    }
    Ok(())
}

/// A folder of examples may hold reviews, configs and tests beside its objects.
pub(crate) fn is_object(document: &Document) -> bool {
    document.value["request"].is_null() && document.value["cases"].is_null() && document.value["kind"] != "Config"
}

/// `object`, which is `document` completed, if it has the types that the API server would ask for.
pub(crate) fn checked(document: &Document, object: &Value) -> Result<Stored, FileError> {
    match (text(&object["apiVersion"]), text(&object["kind"])) {
        (API_VERSION, "SandboxQuota") => drop(document.parse::<SandboxQuota>()?),
        (API_VERSION, "Admission" | "ClusterAdmission") => drop(document.parse::<Admission>()?),
        (API_VERSION, "JsonnetLibrary") => drop(document.parse::<JsonnetLibrary>()?),
        _ => {}
    }
    Stored::from_value(object).map_err(|error| document.error(&"metadata".into(), error))
}
