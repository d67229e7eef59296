//! Conditions, and the writing of a status.

use k8s_openapi::jiff::Timestamp;
use kube::{
    Client,
    api::{Patch, PatchParams},
};
use serde_json::{Value, json};

use super::{error::found, requests::api};
use crate::{
    json::{entries, items, text},
    objects::Kind,
    review::printable,
};

/// A condition that keeps its transition time for as long as its status stays the same.
pub(crate) fn condition(object: &Value, kind: &str, holds: bool, reason: &str, message: &str) -> Value {
    let status = if holds { "True" } else { "False" };
    let same = items(&object["status"]["conditions"]).iter().find(|old| old["type"] == kind && old["status"] == status);
    let since = same.map_or_else(|| format!("{:.0}", Timestamp::now()).into(), |old| old["lastTransitionTime"].clone());
    json!({
        "type": kind,
        "status": status,
        "reason": reason,
        "message": printable(message, 2048),
        "lastTransitionTime": since,
        "observedGeneration": object["metadata"]["generation"],
    })
}

/// Merges `fields` into the status of `object`, unless they are there already. Returns whether it wrote.
pub(crate) async fn write_status(client: &Client, kind: Kind, object: &Value, fields: Value) -> kube::Result<bool> {
    if entries(&fields).all(|(key, value)| object["status"][key] == *value) {
        return Ok(false);
    }
    let meta = |field| text(&object["metadata"][field]);
    // The uid keeps the status of a deleted object off a new one of the same name.
    let patch = Patch::Merge(json!({"metadata": {"uid": meta("uid")}, "status": fields}));
    let api = api(client, &kind.resource(), meta("namespace"));
    Ok(found(api.patch_status(meta("name"), &PatchParams::default(), &patch).await)?.is_some())
}
