//! The owner of what is dry-run.
//!
//! Invariant: no dry run names an owner that does not exist. Other webhooks look owners up, wait for them, and make
//! labels of their names. So the first try has none, and only if a policy refuses that is an owner found for it.

use serde_json::{Value, json};

use crate::{
    framework::Handle,
    json::text,
    objects::{Kind, Pool},
};

/// By these, a policy shows that it goes by the owner.
const PHRASES: [&str; 6] = ["ownerreference", "owner reference", "owned by", "bare pod", "naked pod", "standalone pod"];
/// These may mean something else. They are enough to doubt a refusal, but not to drop a warning.
const HINTS: [&str; 4] = ["controlled by", "managed by", "created by", "a controller"];

/// The owner that the real object would have.
pub(super) struct Owner {
    kind: String,
    /// A policy may name this instead, as a Deployment for its ReplicaSet.
    workload_kind: &'static str,
    /// The workload, if it is stored.
    stored: Option<Value>,
}

impl Owner {
    pub fn new(reference: &Value, workload: &Pool) -> Self {
        let is_stored = ["uid", "resourceVersion"].iter().all(|field| !workload.meta(field).is_empty());
        let stored = is_stored.then(|| controller(workload.kind(), workload.own_name(), workload.meta("uid")));
        Self { kind: text(&reference["kind"]).to_owned(), workload_kind: workload.kind().name, stored }
    }

    pub fn kind(&self) -> &str {
        &self.kind
    }

    /// Whether [`Self::existing`] is the real owner.
    pub fn exists(&self) -> bool {
        self.stored.as_ref().is_some_and(|stored| stored["kind"] == self.kind)
    }

    /// The workload, or else the one object that every namespace has.
    pub async fn existing(&self, handle: &Handle, namespace: &str) -> Option<Value> {
        let uid = match (&self.stored, handle.backend()) {
            (Some(stored), _) => return Some(stored.clone()),
            (None, Some(backend)) => {
                backend.get(Kind::SERVICE_ACCOUNT, namespace, "default").await.ok()??.uid().to_owned()
            }
            (None, None) => "offline".to_owned(),
        };
        Some(controller(Kind::SERVICE_ACCOUNT, "default", &uid))
    }

    /// Whether the real owner might have got another answer than this.
    pub fn may_matter_to(&self, message: &str) -> bool {
        let is_kind = |word: &str| {
            let endings = [&self.kind, self.workload_kind].map(|kind| word.strip_prefix(kind));
            !word.is_empty() && endings.iter().flatten().any(|ending| matches!(*ending, "" | "s" | "es"))
        };
        message.split(|letter: char| !letter.is_ascii_alphanumeric()).any(is_kind)
            || is_about_owners(message)
            || HINTS.iter().any(|hint| message.contains(hint))
    }
}

pub(super) fn is_about_owners(message: &str) -> bool {
    let message = message.to_lowercase();
    PHRASES.iter().any(|phrase| message.contains(phrase))
}

/// With no `blockOwnerDeletion`, for which some clusters ask a right on the owner.
fn controller(kind: Kind, name: &str, uid: &str) -> Value {
    json!({"apiVersion": kind.api_version, "kind": kind.name, "name": name, "uid": uid, "controller": true})
}
