//! The one way in which controllers tell users what happened: conditions, status and events.

use std::time::Duration;

use k8s_openapi::{api::core::v1::ObjectReference, jiff::Timestamp};
use kube::{
    Client, Resource,
    api::{Patch, PatchParams},
    core::ApiResource,
    runtime::events::{Event, EventType, Recorder},
};
use serde_json::{Value, json};

use crate::{
    cluster::{
        NAME, {self},
    },
    json::{clip, entries, items, text},
    objects::{Kind, Stored},
    review::printable,
};

/// The API server refuses an event's note past 1,024 bytes, and escapes can lengthen a text.
const MAX_NOTE: usize = 1000;

/// A condition that keeps its transition time for as long as its status stays the same.
pub(super) fn condition(object: &Value, kind: &str, holds: bool, reason: &str, message: &str) -> Value {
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
pub(super) async fn write_status(client: &Client, kind: Kind, object: &Value, fields: Value) -> kube::Result<bool> {
    if entries(&fields).all(|(key, value)| object["status"][key] == *value) {
        return Ok(false);
    }
    let meta = |field| text(&object["metadata"][field]);
    // The uid keeps the status of a deleted object off a new one of the same name.
    let patch = Patch::Merge(json!({"metadata": {"uid": meta("uid")}, "status": fields}));
    let api = cluster::api(client, &kind.resource(), meta("namespace"));
    Ok(cluster::found(api.patch_status(meta("name"), &PatchParams::default(), &patch).await)?.is_some())
}

#[derive(Clone)]
pub(super) struct Reporter(Recorder);

impl Reporter {
    pub fn new(client: &Client) -> Self {
        Self(Recorder::new(client.clone(), NAME.into()))
    }

    pub async fn normal(&self, resource: &ApiResource, object: &Stored, reason: &str, note: &str) {
        self.publish(EventType::Normal, object.object_ref(resource), reason, note).await;
    }

    pub async fn warning(&self, resource: &ApiResource, object: &Stored, reason: &str, note: &str) {
        self.publish(EventType::Warning, object.object_ref(resource), reason, note).await;
    }

    /// An event that cannot be written holds nothing up.
    async fn publish(&self, type_: EventType, object: ObjectReference, reason: &str, note: &str) {
        let note = clip(&printable(note, MAX_NOTE), MAX_NOTE).to_owned();
        let event =
            Event { type_, reason: reason.into(), note: Some(note), action: "Reconcile".into(), secondary: None };
        if let Ok(Err(error)) = tokio::time::timeout(Duration::from_secs(2), self.0.publish(&event, &object)).await {
            tracing::debug!(error = cluster::describe(&error), reason, "cannot record an event");
        }
    }
}
