//! Takes a request to the hooks that it is for, and their result to a response.

mod objects;
mod outline;
mod pod;
mod pool;

use std::time::Duration;

use outline::Outline;
use serde::Deserialize;
use serde_json::Value;
use tokio::time::Instant;

use super::{
    context::{Call, Purpose},
    error::Error,
    manager::Manager,
    plugin::Phase,
    verdict::{ENGINE, Refusal, Report},
};
use crate::{
    crds::policy::Mode,
    json::{Edit, clip},
    objects::{Kind, limits},
    review::{Denial, Operation, Parsed, Reason, Request, Response, Review},
};

/// The API server's default for a webhook.
pub(crate) const DEFAULT_TIMEOUT: Duration = Duration::from_secs(10);

enum Target {
    Pod,
    Pool,
    Scale,
}

impl Manager {
    /// Answers an AdmissionReview as the server would. The error is for one that has no uid.
    pub async fn review(&self, phase: Phase, review: &Value) -> Result<Value, Error> {
        let body = review.to_string();
        let review = Review::parse_whole(&body).map_err(|error| Error::invalid_spec(error.to_string()))?;
        let (response, _) = self.judge(phase, &review, Instant::now() + DEFAULT_TIMEOUT, false).await;
        serde_json::from_slice(&response.to_json(&review.envelope)).map_err(|error| Error::internal(error.to_string()))
    }

    /// Whether the review may take milliseconds. A Scale is small, so it is its pool that counts.
    pub(crate) fn is_costly(&self, review: &Review<'_, Parsed>) -> bool {
        let Ok(request) = &review.request else { return false };
        let mut objects = [&request.object, &request.old_object].into_iter().flatten().flatten();
        match target(review, request) {
            Some(Target::Scale) => self.is_costly_to_scale(request),
            Some(Target::Pod | Target::Pool) => objects.any(limits::is_costly),
            None => false,
        }
    }

    /// `existing` judges an object that is in the cluster already, and so needs no room.
    pub(crate) async fn judge(
        &self,
        phase: Phase,
        review: &Review<'_, Parsed>,
        deadline: Instant,
        existing: bool,
    ) -> (Response, Report) {
        let mut notes = Report::default();
        let request = match &review.request {
            Ok(request) => request,
            Err(problem) => return (Response::denied(Reason::InvalidSpec, format!("poolgate: {problem}")), notes),
        };
        let Some(target) = target(review, request) else { return (Response::default(), notes) };
        let call = Call {
            namespace: request.namespace.clone(),
            user: request.user_info.clone(),
            dry_run: request.dry_run,
            deadline,
            unenforced_share: deadline.saturating_duration_since(Instant::now()) / 4,
            purpose: Purpose::Judge,
            existing,
            strict: false,
        };
        let result = match target {
            Target::Pod => self.judge_pod(call, phase, review, request, &mut notes).await,
            // Boxed, so that the far more common pod reviews do not carry these large futures.
            Target::Pool => Box::pin(self.judge_pool(call, phase, review, request, &mut notes)).await,
            Target::Scale => Box::pin(self.judge_scale(call, phase, review, request, &mut notes)).await,
        };
        let result = match result {
            Err(refusal) if refusal.plugin == ENGINE => {
                self.settle(refusal, Mode::Enforce, &mut notes).map(|()| Vec::new())
            }
            result => result,
        };
        (respond(result, &mut notes), notes)
    }
}

fn target(review: &Review<'_, Parsed>, request: &Request<'_, Parsed>) -> Option<Target> {
    #[derive(Default, Deserialize)]
    #[serde(default, rename_all = "camelCase")]
    struct Head {
        api_version: String,
        kind: String,
    }
    let pool_group = Kind::POOL.group();
    let is_pool = |group: &str| group == pool_group || group.is_empty();
    let resource = &request.resource;
    let kind = match (&*resource.resource, &*request.kind.kind) {
        _ if request.operation == Operation::Connect => return None,
        ("pods", _) if resource.group.is_empty() => "Pod",
        ("sandboxpools", "Scale") if is_pool(&resource.group) => return Some(Target::Scale),
        ("sandboxpools", _) if is_pool(&resource.group) => "SandboxPool",
        ("", "Pod") if request.kind.group.is_empty() => "Pod",
        ("", "SandboxPool") if is_pool(&request.kind.group) => "SandboxPool",
        // A review typed by hand may say what it is about only in the object.
        ("", "") => {
            let [object, old_object] = review.object_texts();
            let text = object.or(old_object);
            let Head { api_version, kind } =
                text.and_then(|text| serde_json::from_str(text.get()).ok()).unwrap_or_default();
            match (api_version.split_once('/').map_or("", |(group, _)| group), kind.as_str()) {
                (group, "SandboxPool") if is_pool(group) => "SandboxPool",
                ("", "Pod") => "Pod",
                (_, "") if text.and_then(Outline::of).is_some_and(|object| object.looks_like_pool()) => "SandboxPool",
                // Whatever has no kind at all is judged, lest it be admitted by accident.
                (_, "") => "Pod",
                _ => return None,
            }
        }
        _ => return None,
    };
    match (kind, request.sub_resource.as_str()) {
        ("Pod", "" | "status" | "resize" | "ephemeralcontainers") => Some(Target::Pod),
        ("SandboxPool", "") => Some(Target::Pool),
        ("SandboxPool", "scale") => Some(Target::Scale),
        _ => None,
    }
}

fn respond(result: Result<Vec<Edit>, Refusal>, notes: &mut Report) -> Response {
    let mut response = Response::default();
    match result {
        Ok(edits) if edits.is_empty() => {}
        Ok(edits) => {
            let patch = json_patch::Patch(edits.iter().map(Edit::operation).collect());
            response.patch = serde_json::to_string(&patch).ok();
            response.audit.insert("edited-by", notes.edited.join(","));
        }
        Err(refusal) => {
            response.denial = Some(Denial { reason: refusal.error.kind().reason(), message: refusal.to_string() });
            response.audit.insert("denied-by", refusal.plugin.to_owned());
            notes.record(&refusal, Mode::Enforce);
        }
    }
    for (key, mode) in [("warned", Mode::Warn), ("audited", Mode::Audit)] {
        let objections = notes.objections.iter().filter(|objection| objection.mode == mode);
        let messages: Vec<_> = objections.map(|objection| clip(&objection.message, 1024)).collect();
        if !messages.is_empty() {
            response.audit.insert(key, messages.join(" | "));
        }
    }
    response.warnings = std::mem::take(&mut notes.warnings);
    response
}
