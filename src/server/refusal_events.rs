//! Tells a tenant why their controller was refused, in an Event on the object that they wrote.
//!
//! Invariant: a review only puts a note in a queue. If there is no room for it, there is no Event.

use std::{collections::HashMap, sync::Arc, time::Duration};

use k8s_openapi::api::core::v1::ObjectReference;
use kube::Client;
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::json;
use tokio::{
    sync::{mpsc, watch},
    time::{Instant, sleep},
};

use crate::{
    cluster::Reporter,
    engine::{Manager, Report},
    json::{Object, clip},
    objects::{Kind, is_dns_label},
    review::{Operation, Reason, Request, Response, Review},
    workloads::{Reader, Workloads, lineage},
};

/// An object gets one Event in this time from each plugin or admission that refuses.
const WINDOW: Duration = Duration::from_secs(60);
/// In one window, so that no tenant crowds out the others.
const EACH_NAMESPACE: usize = 20;
const MAX_NAMESPACES: usize = 1024;
const QUEUE: usize = 256;
const PAUSE: Duration = Duration::from_millis(50);

pub(crate) struct RefusalEvents {
    manager: watch::Receiver<Arc<Manager>>,
    queue: mpsc::Sender<Refused>,
    recent: Mutex<Recent>,
}

struct Refused {
    namespace: String,
    /// The owner of the object, or else the object itself.
    regarding: Reference,
    denier: String,
    reason: &'static str,
    note: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Reference {
    api_version: String,
    kind: String,
    name: String,
    uid: String,
    controller: Option<bool>,
}

impl RefusalEvents {
    /// With the task that writes them.
    pub fn new(client: Client, manager: watch::Receiver<Arc<Manager>>) -> (Self, impl Future<Output = ()>) {
        let (queue, refusals) = mpsc::channel(QUEUE);
        (Self { manager: manager.clone(), queue, recent: Mutex::default() }, write(client, manager, refusals))
    }

    pub(super) fn offer<O>(&self, review: &Review<'_, O>, response: &Response, report: &Report) {
        let Ok(request) = &review.request else { return };
        let (reason, message) = match (&response.denial, &report.cut) {
            (Some(denial), _) => (denial.reason, &denial.message),
            (None, Some(cut)) => (Reason::InsufficientResources, cut),
            (None, None) => return,
        };
        let user = &request.user_info.username;
        let is_controller = user.starts_with("system:serviceaccount:") || user == "system:kube-controller-manager";
        if request.dry_run || !is_controller || !is_dns_label(&request.namespace) {
            return;
        }
        let Some(regarding) = regarding(&self.manager.borrow().chain.workloads, review.text) else { return };
        let denier = response.audit.get("denied-by").cloned().unwrap_or_default();
        if !self.recent.lock().admits(&request.namespace, &regarding.uid, &denier, Instant::now()) {
            return;
        }
        let verb = request.operation.as_str().to_lowercase();
        let kind = clip(&request.kind.kind, 63);
        let outcome = match response.denial {
            Some(_) => format!("may not {verb} the {kind}"),
            None => "asked for more replicas than fit".into(),
        };
        let note = format!("{} {outcome}: {}", clip(user, 200), clip(message, 1024));
        let namespace = request.namespace.clone();
        let _ = self.queue.try_send(Refused { namespace, regarding, denier, reason: reason.as_str(), note });
    }
}

/// `None` unless the request is for a pod or a workload, and there is an object to tell.
fn regarding(workloads: &Workloads, review: &str) -> Option<Reference> {
    #[derive(Deserialize)]
    struct Head {
        metadata: Metadata,
    }
    #[derive(Default, Deserialize)]
    #[serde(default, rename_all = "camelCase")]
    struct Metadata {
        uid: String,
        owner_references: Vec<Reference>,
    }
    let Request { resource, operation, name, object, old_object, .. } = Review::parse(review).ok()?.request.ok()?;
    let kind = match workloads.by_resource(&resource.group, &resource.version, &resource.resource) {
        Some(workload) => workload.kind(),
        None if resource.group.is_empty() && resource.resource == Kind::POD.plural => Kind::POD,
        None => return None,
    };
    let Head { metadata } = serde_json::from_str(object.or(old_object)?.get()).ok()?;
    let reference = match metadata.owner_references.into_iter().find(|owner| owner.controller == Some(true)) {
        Some(owner) => owner,
        None if operation == Operation::Create => return None,
        None => {
            let api_version = format!("{}/{}", resource.group, resource.version).trim_start_matches('/').to_owned();
            Reference { api_version, kind: kind.name.into(), name, uid: metadata.uid, controller: None }
        }
    };
    let parts = [&reference.api_version, &reference.kind, &reference.name, &reference.uid];
    parts.iter().all(|part| (1..=320).contains(&part.len())).then_some(reference)
}

async fn write(client: Client, manager: watch::Receiver<Arc<Manager>>, mut refusals: mpsc::Receiver<Refused>) {
    // Many owners, such as the Sandboxes of a warm pool, may lead to one object.
    let mut recent = Recent::default();
    while let Some(Refused { namespace, regarding, denier, reason, note }) = refusals.recv().await {
        let manager = manager.borrow().clone();
        let reader = Reader { handle: manager.handle(), namespace: &namespace };
        let Reference { api_version, kind, name, uid, .. } = regarding;
        let first = Object::new(json!({"apiVersion": api_version, "kind": kind, "name": name, "uid": uid}));
        let top = lineage::top_owner(&manager.chain.workloads, reader, first).await;
        let field = |name| Some(top.view().get(name).text().to_owned());
        if recent.admits(&namespace, top.view().get("uid").text(), &denier, Instant::now()) {
            let object = ObjectReference {
                api_version: field("apiVersion"),
                kind: field("kind"),
                name: field("name"),
                uid: field("uid"),
                namespace: Some(namespace),
                ..ObjectReference::default()
            };
            // One that was kept would count this as a repeat, and leave the old note in place.
            Reporter::new(&client).refusal(object, reason, &note).await;
        }
        sleep(PAUSE).await;
    }
}

/// By namespace, the uids and the deniers of the last window.
#[derive(Default)]
struct Recent(HashMap<String, Vec<(String, String, Instant)>>);

impl Recent {
    fn admits(&mut self, namespace: &str, uid: &str, denier: &str, now: Instant) -> bool {
        let is_recent = |(.., time): &(_, _, Instant)| now - *time < WINDOW;
        if self.0.len() >= MAX_NAMESPACES && !self.0.contains_key(namespace) {
            self.0.retain(|_, told| told.last().is_some_and(is_recent));
            if self.0.len() >= MAX_NAMESPACES {
                return false;
            }
        }
        let told = self.0.entry(namespace.to_owned()).or_default();
        told.retain(is_recent);
        if told.len() >= EACH_NAMESPACE || told.iter().any(|(own, by, _)| own == uid && by == denier) {
            return false;
        }
        told.push((uid.to_owned(), denier.to_owned(), now));
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_object_is_told_once_a_minute_and_a_namespace_crowds_out_no_other() {
        let mut recent = Recent::default();
        let start = Instant::now();
        assert!(recent.admits("a", "u", "quota", start));
        assert!(!recent.admits("a", "u", "quota", start + WINDOW / 2));
        assert!(recent.admits("a", "u", "images", start));
        let others = (0..100).filter(|uid| recent.admits("a", &uid.to_string(), "quota", start)).count();
        assert_eq!(others, EACH_NAMESPACE - 2);
        assert!(recent.admits("b", "v", "quota", start));
        assert!(recent.admits("a", "u", "quota", start + WINDOW));
    }
}
