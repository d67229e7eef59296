//! Answers a review with the template of an Admission or a ClusterAdmission.

use std::{collections::HashSet, sync::Arc, time::Duration};

use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::value::RawValue;
use tokio::time::Instant;

use super::{
    imports::Libraries,
    matching,
    protocol::Task,
    workers::{EvalError, Workers},
};
use crate::{
    crds::{
        admission::{Admission, AdmissionSpec, kind_in, title},
        policy::{FailurePolicy, Mode},
    },
    framework::Handle,
    json::clip,
    metrics::METRICS,
    objects::{Key, Kind, Stored},
    review::{Operation, Reason, Request, Response, Review},
};

/// Kept back from an admission's timeout, for the answer to travel in.
const MARGIN: Duration = Duration::from_millis(250);
const RESULTS: [&str; 4] = ["allowed", "patched", "denied", "error"];

pub(crate) struct Admissions {
    handle: Handle,
    /// poolgate's own namespace.
    home: String,
    workers: Workers,
    /// The admissions that have metric series.
    measured: Mutex<HashSet<Key>>,
    /// Always empty in a server.
    traces: Mutex<Vec<String>>,
}

#[derive(Deserialize)]
#[serde(expecting = "the result of allowed(), denied() or patched()")]
struct Verdict {
    allowed: bool,
    message: Option<String>,
    patches: Option<Vec<Box<RawValue>>>,
    warnings: Option<Vec<String>>,
}

impl Admissions {
    pub fn new(handle: Handle, home: &str, workers: Workers) -> Self {
        [Kind::ADMISSION, Kind::CLUSTER_ADMISSION, Kind::LIBRARY].into_iter().for_each(|kind| handle.watch(kind));
        Self { handle, home: home.to_owned(), workers, measured: Mutex::default(), traces: Mutex::default() }
    }

    pub fn home(&self) -> &str {
        &self.home
    }

    /// What `std.trace` has said since the last call, if the workers are [traced](Workers::traced).
    pub fn take_traces(&self) -> Vec<String> {
        std::mem::take(&mut self.traces.lock())
    }

    /// Every admission, in the order in which the API server calls them.
    pub fn all(&self) -> Vec<Arc<Stored>> {
        [Kind::CLUSTER_ADMISSION, Kind::ADMISSION]
            .into_iter()
            .flat_map(|kind| self.handle.cache().list(kind, None))
            .collect()
    }

    /// Parses a template without running it.
    pub async fn check(&self, namespace: &str, template: &str) -> Result<(), EvalError> {
        self.parse(Task::Check, namespace, template).await
    }

    /// As [`Self::check`], with all that it imports.
    pub async fn link(&self, namespace: &str, template: &str) -> Result<(), EvalError> {
        self.parse(Task::Link, namespace, template).await
    }

    async fn parse(&self, task: Task, namespace: &str, template: &str) -> Result<(), EvalError> {
        let libraries = self.libraries(namespace);
        let parse = || self.workers.run(task, template, "", &libraries, Instant::now() + Duration::from_secs(5));
        match parse().await {
            // Nearly all of that time may have gone on waiting for a worker, which is not the template's fault.
            Err(EvalError::Timeout) => parse().await.map(drop),
            result => result.map(drop),
        }
    }

    pub async fn judge(&self, key @ (namespace, name): &Key, review: &Review<'_>, deadline: Instant) -> Response {
        let started = Instant::now();
        let title = title(clip(namespace, 63), clip(name, 253));
        let found = match self.handle.stored(kind_in(namespace), namespace, name).await {
            Ok(Some(stored)) => stored.decode::<Admission>(),
            Ok(None) => Err("does not exist".into()),
            Err(error) => Err(error.to_string()),
        };
        // With no admission there is no failure policy to follow, and no reason to allow.
        let admission = match found {
            Ok(admission) => admission,
            Err(why) => return Response::denied(Reason::InternalError, format!("{title}: {why}")),
        };
        let spec = &admission.spec;
        let deadline = deadline.min(started + Duration::from_secs(spec.timeout_seconds().into()) - MARGIN);
        let outcome = self.evaluate(namespace, spec, review, deadline).await;
        let mut response = outcome.unwrap_or_else(|why| Response::denied(Reason::InternalError, why));
        for trace in self.workers.take_traces() {
            self.traces.lock().push(format!("{title}: {trace}"));
        }
        self.measure(key, response.result(), started.elapsed());
        apply_mode(&mut response, spec, &title);
        response
    }

    async fn evaluate(
        &self,
        namespace: &str,
        spec: &AdmissionSpec,
        review: &Review<'_>,
        deadline: Instant,
    ) -> Result<Response, String> {
        let request = review.request.as_ref().map_err(Clone::clone)?;
        if !namespace.is_empty() && !is_within(request, namespace) {
            return Err("was sent a request from outside its namespace".into());
        }
        if matching::is_hidden(request, namespace, &self.home) {
            return Ok(Response::default());
        }
        let output =
            self.workers.run(Task::Admit, &spec.template, review.text, &self.libraries(namespace), deadline).await;
        let verdict: Verdict = serde_json::from_str(&output.map_err(|error| error.to_string())?.json)
            .map_err(|error| format!("the template's result cannot be used: {}", clip(&error.to_string(), 300)))?;

        let mut response = Response { warnings: verdict.warnings.unwrap_or_default(), ..Response::default() };
        let patches = verdict.patches.filter(|patches| !patches.is_empty());
        if !verdict.allowed {
            let message = verdict.message.filter(|message| !message.is_empty()).unwrap_or_else(|| "denied".into());
            response.denial = Response::denied(Reason::Forbidden, message).denial;
        } else if patches.is_some() && !spec.mutating {
            response.warnings.push("its patch is dropped, because spec.mutating is not true".into());
        } else if request.object.is_some() && request.operation != Operation::Delete {
            response.patch = patches.and_then(|patches| serde_json::to_string(&patches).ok());
        }
        Ok(response)
    }

    fn libraries(&self, namespace: &str) -> Libraries {
        Libraries {
            handle: self.handle.clone(),
            namespace: namespace.to_owned(),
            shared: self.home.clone(),
            files: Arc::default(),
        }
    }

    fn measure(&self, key: &Key, result: &str, time: Duration) {
        if !self.measured.lock().contains(key) {
            self.measured.lock().insert(key.clone());
        }
        METRICS.admissions.get_or_create(&[label(key), ("result", result.to_owned())]).inc();
        METRICS.admission_duration.get_or_create(&[label(key)]).observe(time.as_secs_f64());
    }

    /// Drops the series of admissions that have been deleted. Never returns.
    pub async fn forget_deleted(&self) {
        loop {
            tokio::time::sleep(Duration::from_secs(5)).await;
            let is_gone =
                |(namespace, name): &Key| self.handle.cache().get(kind_in(namespace), namespace, name).is_none();
            for key in self.measured.lock().extract_if(is_gone) {
                METRICS.admission_duration.remove(&[label(&key)]);
                for result in RESULTS {
                    METRICS.admissions.remove(&[label(&key), ("result", result.to_owned())]);
                }
            }
        }
    }
}

fn label((namespace, name): &Key) -> (&'static str, String) {
    ("admission", if namespace.is_empty() { name.clone() } else { format!("{namespace}/{name}") })
}

/// The configuration says the same, but it can be edited, and the endpoint called directly.
fn is_within(request: &Request<'_>, namespace: &str) -> bool {
    // A request for a Namespace carries that namespace's own name.
    if request.resource.resource == "namespaces" && request.resource.group.is_empty() {
        return false;
    }
    if !request.namespace.is_empty() {
        return request.namespace == namespace;
    }
    // A review typed by hand names no resource, and may name its namespace only in the object.
    let object = request.object.or(request.old_object).and_then(|raw| serde_json::from_str::<Stored>(raw.get()).ok());
    request.resource.resource.is_empty() && object.is_some_and(|object| object.namespace() == namespace)
}

/// Applies the admission's mode and failure policy, and puts its name on all that it says.
fn apply_mode(response: &mut Response, spec: &AdmissionSpec, title: &str) {
    let is_error = response.denial.as_ref().is_some_and(|denial| denial.reason == Reason::InternalError);
    response.has_failed = is_error;
    if spec.mode != Mode::Enforce || (is_error && spec.failure_policy() == FailurePolicy::Ignore) {
        let patch = response.patch.take().map(|patch| format!("would apply the patch {}", clip(&patch, 512)));
        if let Some(held_back) = response.denial.take().map(|denial| denial.message).or(patch) {
            let key = if spec.mode == Mode::Audit { "audited" } else { "warned" };
            response.audit.insert(key, format!("{title}: {}", clip(&held_back, 1024)));
            response.warnings.insert(0, held_back);
        }
    }
    if spec.mode == Mode::Audit {
        response.warnings.clear();
    }
    for text in response.warnings.iter_mut().take(64).chain(response.denial.as_mut().map(|denial| &mut denial.message))
    {
        *text = format!("{title}: {text}");
    }
    if response.denial.is_some() || response.patch.is_some() {
        response.audit.insert(if response.denial.is_some() { "denied-by" } else { "edited-by" }, title.to_owned());
    }
}
