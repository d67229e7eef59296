//! Events, by which controllers tell users what happened.

use std::time::Duration;

use k8s_openapi::api::core::v1::ObjectReference;
use kube::{
    Client, Resource,
    core::ApiResource,
    runtime::events::{Event, EventType, Recorder},
};

use super::{error::describe, requests::NAME};
use crate::{json::clip, objects::Stored, review::printable};

/// The API server refuses an event's note past 1,024 bytes, and escapes can lengthen a text.
const MAX_NOTE: usize = 1000;

#[derive(Clone)]
pub(crate) struct Reporter(Recorder);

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

    pub async fn refusal(&self, object: ObjectReference, reason: &str, note: &str) {
        self.publish(EventType::Warning, object, reason, note).await;
    }

    /// An event that cannot be written holds nothing up.
    async fn publish(&self, type_: EventType, object: ObjectReference, reason: &str, note: &str) {
        let note = clip(&printable(note, MAX_NOTE), MAX_NOTE).to_owned();
        let event =
            Event { type_, reason: reason.into(), note: Some(note), action: "Reconcile".into(), secondary: None };
        if let Ok(Err(error)) = tokio::time::timeout(Duration::from_secs(2), self.0.publish(&event, &object)).await {
            tracing::debug!(error = describe(&error), reason, "cannot record an event");
        }
    }
}
