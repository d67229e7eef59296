//! The routes that take an AdmissionReview: bytes in, bytes out, one log line and a few metrics.

use std::{sync::Arc, time::Duration};

use axum::{
    Router,
    extract::{Path, Request, State},
    http::{
        HeaderValue, StatusCode,
        header::{CONNECTION, CONTENT_TYPE},
    },
    response::{IntoResponse, Response as Reply},
    routing::{any, post},
};
use tokio::{
    sync::{Semaphore, watch},
    time::{Instant, timeout_at},
};
use tokio_util::sync::CancellationToken;

use super::body::{Budget, Buffered};
use crate::{
    admission::{NotAReview, Response, Review, printable},
    api::{Key, duration},
    framework::{DEFAULT_TIMEOUT, Manager, Mode, Notes, Phase},
    json::clip,
    jsonnet::Admissions,
    manifest,
    metrics::METRICS,
};

/// Parsing more than this takes over a millisecond, so it is kept off the threads that serve.
const LARGE: usize = 256 << 10;
/// How many large bodies are parsed at once. Each can take many times its size in memory.
const LARGE_AT_ONCE: usize = 2;

const NOT_FOUND: (StatusCode, &str) = (StatusCode::NOT_FOUND, "POST an AdmissionReview to /mutate or /validate\n");

pub(crate) struct Reviews {
    engine: Arc<Engine>,
    budget: Budget,
    large: Arc<Semaphore>,
    leaving: CancellationToken,
}

struct Engine {
    /// Replaced when the config is reloaded. A request keeps the one that it began with.
    manager: watch::Receiver<Arc<Manager>>,
    admissions: Arc<Admissions>,
}

enum Endpoint {
    Hooks(Phase),
    Admission(Key),
}

impl Endpoint {
    fn label(&self) -> &'static str {
        match self {
            Self::Hooks(Phase::Mutate) => "mutate",
            Self::Hooks(Phase::Validate) => "validate",
            Self::Admission((namespace, _)) if namespace.is_empty() => "dynamic-cluster",
            Self::Admission(_) => "dynamic",
        }
    }
}

async fn mutate(State(reviews): State<Arc<Reviews>>, request: Request) -> Reply {
    reviews.serve(Endpoint::Hooks(Phase::Mutate), request).await
}

async fn validate(State(reviews): State<Arc<Reviews>>, request: Request) -> Reply {
    reviews.serve(Endpoint::Hooks(Phase::Validate), request).await
}

async fn admission(State(reviews): State<Arc<Reviews>>, Path((namespace, name)): Path<Key>, request: Request) -> Reply {
    reviews.serve(Endpoint::Admission((namespace, name)), request).await
}

async fn cluster_admission(State(reviews): State<Arc<Reviews>>, Path(name): Path<String>, request: Request) -> Reply {
    reviews.serve(Endpoint::Admission((String::new(), name)), request).await
}

impl Reviews {
    pub fn router(self) -> Router {
        Router::new()
            .route("/mutate", post(mutate))
            .route("/validate", post(validate))
            .route("/dynamic/{namespace}/{name}", post(admission))
            // A parameter may be empty, and an empty namespace would name a ClusterAdmission.
            .route("/dynamic//{name}", any(NOT_FOUND))
            .route("/dynamic-cluster/{name}", post(cluster_admission))
            .method_not_allowed_fallback((StatusCode::METHOD_NOT_ALLOWED, "this path takes only POST\n"))
            .fallback(NOT_FOUND)
            .with_state(Arc::new(self))
    }

    async fn serve(&self, endpoint: Endpoint, request: Request) -> Reply {
        let (started, label) = (Instant::now(), endpoint.label());
        let deadline = started + budget(request.uri().query());
        let mut reply = match self.budget.read(request.into_body()).await {
            Ok(body) if body.bytes.len() <= LARGE => answer(&self.engine, &endpoint, &body, deadline).await,
            Ok(body) => Box::pin(self.answer_large(endpoint, body, deadline)).await,
            Err(error) => reject(label, error.status(), &error),
        };
        if self.leaving.is_cancelled() {
            reply.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
        }
        METRICS.request_duration.get_or_create(&[("endpoint", label)]).observe(started.elapsed().as_secs_f64());
        reply
    }

    pub fn new(
        manager: watch::Receiver<Arc<Manager>>,
        admissions: Arc<Admissions>,
        leaving: CancellationToken,
    ) -> Self {
        let engine = Arc::new(Engine { manager, admissions });
        Self { engine, budget: Budget::default(), large: Arc::new(Semaphore::new(LARGE_AT_ONCE)), leaving }
    }

    async fn answer_large(&self, endpoint: Endpoint, body: Buffered, deadline: Instant) -> Reply {
        let label = endpoint.label();
        let Ok(Ok(turn)) = timeout_at(deadline, self.large.clone().acquire_owned()).await else {
            return reject(
                label,
                StatusCode::SERVICE_UNAVAILABLE,
                &"too many large reviews are being judged; try again",
            );
        };
        // A Jsonnet admission is parsed in its worker, and may wait long for one.
        let turn = matches!(endpoint, Endpoint::Hooks(_)).then_some(turn);
        let (engine, runtime) = (self.engine.clone(), tokio::runtime::Handle::current());
        let judged = tokio::task::spawn_blocking(move || {
            let _turn = turn;
            runtime.block_on(answer(&engine, &endpoint, &body, deadline))
        });
        judged.await.unwrap_or_else(|error| reject(label, StatusCode::INTERNAL_SERVER_ERROR, &error))
    }
}

/// A little less than the API server's timeout, so that our answer arrives before it gives up.
fn budget(query: Option<&str>) -> Duration {
    let given = query
        .into_iter()
        .flat_map(|query| query.split('&'))
        .find_map(|pair| duration::parse(pair.strip_prefix("timeout=")?).ok());
    let timeout = given.filter(|timeout| !timeout.is_zero()).unwrap_or(DEFAULT_TIMEOUT).min(Duration::from_secs(30));
    timeout - (timeout / 4).min(Duration::from_secs(1))
}

async fn answer(engine: &Engine, endpoint: &Endpoint, body: &Buffered, deadline: Instant) -> Reply {
    let text = match manifest::decode(&body.bytes) {
        Ok(text) => text,
        Err(error) => return reject(endpoint.label(), StatusCode::BAD_REQUEST, &error),
    };
    let answered = match endpoint {
        Endpoint::Hooks(phase) => run_hooks(engine, *phase, &text, deadline).await,
        Endpoint::Admission(key) => Box::pin(run_admission(engine, key, &text, deadline)).await,
    };
    match answered {
        Ok(json) => ([(CONTENT_TYPE, HeaderValue::from_static("application/json"))], json).into_response(),
        Err(error) => reject(endpoint.label(), StatusCode::BAD_REQUEST, &error),
    }
}

async fn run_hooks(engine: &Engine, phase: Phase, text: &str, deadline: Instant) -> Result<Vec<u8>, NotAReview> {
    let review = Review::parse_whole(text)?;
    let manager = engine.manager.borrow().clone();
    let (response, notes) = manager.judge(phase, &review, deadline, false).await;
    record(&Endpoint::Hooks(phase), &review, &response, &notes);
    Ok(response.to_json(&review.envelope))
}

async fn run_admission(engine: &Engine, key: &Key, text: &str, deadline: Instant) -> Result<Vec<u8>, NotAReview> {
    let review = Review::parse(text)?;
    let response = engine.admissions.judge(key, &review, deadline).await;
    record(&Endpoint::Admission(key.clone()), &review, &response, &Notes::default());
    Ok(response.to_json(&review.envelope))
}

/// Messages quote the object's fields, so they are not logged.
fn record<O>(endpoint: &Endpoint, review: &Review<'_, O>, response: &Response, notes: &Notes) {
    let (verdict, reason) = (response.result(), response.denial.as_ref().map(|denial| denial.reason.as_str()));
    METRICS
        .requests
        .get_or_create(&[("endpoint", endpoint.label()), ("result", verdict), ("reason", reason.unwrap_or_default())])
        .inc();
    for (plugin, time) in &notes.timings {
        METRICS.plugin_duration.get_or_create(&[("plugin", plugin)]).observe(time.as_secs_f64());
    }
    for objection in &notes.objections {
        METRICS
            .plugin_denials
            .get_or_create(&[
                ("plugin", objection.plugin),
                ("mode", objection.mode.as_str()),
                ("reason", objection.reason.as_str()),
            ])
            .inc();
    }

    let request = review.request.as_ref().ok();
    let objectors: Vec<_> = notes
        .objections
        .iter()
        .filter(|objection| objection.mode != Mode::Enforce)
        .map(|objection| objection.plugin)
        .collect();
    tracing::info!(
        uid = review.envelope.uid.as_str(),
        endpoint = endpoint.label(),
        operation = request.map(|request| request.operation.as_str()),
        kind = request.map(|request| clip(&request.kind.kind, 63)).filter(|kind| !kind.is_empty()),
        namespace = request.map(|request| clip(&request.namespace, 63)).filter(|namespace| !namespace.is_empty()),
        name = request.map(|request| clip(&request.name, 253)).filter(|name| !name.is_empty()),
        verdict,
        reason,
        plugin = response.audit.get("denied-by").or(response.audit.get("edited-by")).map(String::as_str),
        objected = (!objectors.is_empty()).then(|| objectors.join(",")),
        "review"
    );
}

/// For a body with no uid to answer to.
fn reject(endpoint: &'static str, status: StatusCode, why: &dyn std::fmt::Display) -> Reply {
    let reason = match status {
        StatusCode::BAD_REQUEST => "BadRequest",
        StatusCode::PAYLOAD_TOO_LARGE => "TooLarge",
        StatusCode::REQUEST_TIMEOUT => "Timeout",
        _ => "Unavailable",
    };
    METRICS.requests.get_or_create(&[("endpoint", endpoint), ("result", "rejected"), ("reason", reason)]).inc();
    tracing::warn!(endpoint, verdict = "rejected", reason, "not a review");
    (status, format!("{}\n", printable(&why.to_string(), 1024))).into_response()
}
