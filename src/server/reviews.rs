//! The routes that take an AdmissionReview.
//!
//! Invariant: a thread that serves does only a little work for any one request. A review that is large or
//! costly waits for a turn, and is judged while the runtime's other tasks go on elsewhere.

use std::{sync::Arc, time::Duration};

use axum::{
    Router,
    extract::{Path, Request, State},
    http::{
        HeaderValue, StatusCode,
        header::{CONNECTION, CONTENT_TYPE},
    },
    response::{IntoResponse, Response},
    routing::{any, post},
};
use futures::FutureExt;
use tokio::{
    sync::watch,
    time::{Instant, timeout_at},
};
use tokio_util::sync::CancellationToken;

use super::{
    body::{BodyError, Budget, HUGE},
    refusal_events::RefusalEvents,
    telemetry,
    telemetry::TraceId,
};
use crate::{
    engine::{Effort, Manager, Report, is_preflight},
    framework::{DEFAULT_TIMEOUT, Phase, Purpose},
    json::clip,
    jsonnet::{Admissions, syntax},
    manifest,
    manifest::NotText,
    metrics::METRICS,
    objects::{Key, duration},
    review,
    review::{NotAReview, Parsed, Reason, Review, printable},
    turns,
    turns::{Turn, Turns},
};

/// Parsing more than this takes over a millisecond.
const LARGE: usize = 256 << 10;
/// How many large or costly reviews are judged at once. Each can take tens of MiB. A huge one is judged alone.
const AT_ONCE: u32 = 2;
/// How many small reviews read other objects at once. Each may get 1.5 MiB, and then waits for a turn.
const READERS: usize = 64;
/// The hooks end by the deadline, so a review that is this late is still waiting for a turn.
const OVERDUE: Duration = Duration::from_millis(100);

const NOT_FOUND: (StatusCode, &str) = (StatusCode::NOT_FOUND, "POST an AdmissionReview to /mutate or /validate\n");

pub(crate) struct Reviews {
    /// Replaced when the config is reloaded. A request keeps the one that it began with.
    manager: watch::Receiver<Arc<Manager>>,
    admissions: Arc<Admissions>,
    budget: Budget,
    turns: Arc<Turns>,
    readers: Turns,
    /// The review of a workload may hold its turn while it waits for that of its pod.
    preflight_turns: Turns,
    /// Only in a cluster.
    events: Option<RefusalEvents>,
    leaving: CancellationToken,
}

/// What the API server's request says beside its body.
#[derive(Clone, Copy)]
struct Caller {
    deadline: Instant,
    trace_id: Option<TraceId>,
}

enum Endpoint {
    Hooks(Phase),
    Admission(Key),
    Jsonnet,
}

/// Why a request gets an HTTP error in place of a review.
#[derive(Debug, thiserror::Error)]
enum Rejection {
    #[error(transparent)]
    Body(#[from] BodyError),
    #[error(transparent)]
    NotText(#[from] NotText),
    #[error(transparent)]
    NotAReview(#[from] NotAReview),
    #[error("too many large reviews are being judged; try again")]
    Busy,
}

async fn mutate(State(reviews): State<Arc<Reviews>>, request: Request) -> Response {
    reviews.serve(Endpoint::Hooks(Phase::Mutate), request).await
}

async fn validate(State(reviews): State<Arc<Reviews>>, request: Request) -> Response {
    reviews.serve(Endpoint::Hooks(Phase::Validate), request).await
}

async fn jsonnet(State(reviews): State<Arc<Reviews>>, request: Request) -> Response {
    reviews.serve(Endpoint::Jsonnet, request).await
}

async fn admission(State(reviews): State<Arc<Reviews>>, Path(key): Path<Key>, request: Request) -> Response {
    reviews.serve(Endpoint::Admission(key), request).await
}

async fn cluster_admission(
    State(reviews): State<Arc<Reviews>>,
    Path(name): Path<String>,
    request: Request,
) -> Response {
    reviews.serve(Endpoint::Admission((String::new(), name)), request).await
}

impl Reviews {
    pub fn new(
        manager: watch::Receiver<Arc<Manager>>,
        admissions: Arc<Admissions>,
        events: Option<RefusalEvents>,
        leaving: CancellationToken,
    ) -> Self {
        let turns = Arc::new(Turns::new(AT_ONCE as usize));
        Self {
            manager,
            admissions,
            budget: Budget::default(),
            turns,
            readers: Turns::new(READERS),
            preflight_turns: Turns::new(1),
            events,
            leaving,
        }
    }

    pub fn router(self) -> Router {
        Router::new()
            .route("/mutate", post(mutate))
            .route("/validate", post(validate))
            .route(syntax::PATH, post(jsonnet))
            .route("/dynamic/{namespace}/{name}", post(admission))
            // A parameter may be empty, and an empty namespace would name a ClusterAdmission.
            .route("/dynamic//{name}", any(NOT_FOUND))
            .route("/dynamic-cluster/{name}", post(cluster_admission))
            .method_not_allowed_fallback((StatusCode::METHOD_NOT_ALLOWED, "this path takes only POST\n"))
            .fallback(NOT_FOUND)
            .with_state(Arc::new(self))
    }

    async fn serve(&self, endpoint: Endpoint, request: Request) -> Response {
        let started = Instant::now();
        let deadline = started + time_allowed(request.uri().query());
        let caller = Caller { deadline, trace_id: TraceId::of(request.headers()) };
        let mut response = match self.answer(&endpoint, request, caller).await {
            Ok(review) => ([(CONTENT_TYPE, HeaderValue::from_static("application/json"))], review).into_response(),
            Err(rejection) => {
                telemetry::record_rejection(endpoint.label(), rejection.status());
                (rejection.status(), format!("{}\n", printable(&rejection.to_string(), 1024))).into_response()
            }
        };
        if self.leaving.is_cancelled() {
            response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
        }
        let seconds = started.elapsed().as_secs_f64();
        METRICS.request_duration.get_or_create(&[("endpoint", endpoint.label())]).observe(seconds);
        response
    }

    async fn answer(&self, endpoint: &Endpoint, request: Request, caller: Caller) -> Result<Vec<u8>, Rejection> {
        let body = self.budget.read(request.into_body()).await?;
        let body = &*body;
        // The rarer ways are boxed, so that an ordinary review does not carry their large futures.
        match endpoint {
            Endpoint::Hooks(phase) => {
                let manager = self.manager.borrow().clone();
                if body.len() <= LARGE {
                    let text = manifest::decode(body)?;
                    let review = Review::parse_whole(&text)?;
                    match manager.effort(&review) {
                        Effort::Small => return Ok(self.run_hooks(&manager, *phase, &review, caller).await),
                        Effort::Unknown => {
                            return Box::pin(self.run_hooks_as_reader(&manager, *phase, &review, caller)).await;
                        }
                        Effort::Costly => {}
                    }
                    // With no wait for a turn, it need not be parsed again.
                    if let Some(_turn) = self.turn(&review, 1).now_or_never() {
                        let answer = Box::pin(self.run_hooks(&manager, *phase, &review, caller));
                        return Ok(turns::blocking_future(answer).await);
                    }
                }
                turns::blocking_future(Box::pin(self.run_hooks_in_turn(&manager, *phase, body, caller))).await
            }
            Endpoint::Admission(key) => {
                let answer = Box::pin(self.run_admission(endpoint.label(), key, body, caller));
                if body.len() <= LARGE { answer.await } else { turns::blocking_future(answer).await }
            }
            Endpoint::Jsonnet => turns::blocking_future(Box::pin(self.check_syntax(body, caller))).await,
        }
    }

    /// Claims come in bursts and mostly wait for the API server, so one takes a turn only if what it reads is large.
    async fn run_hooks_as_reader(
        &self,
        manager: &Manager,
        phase: Phase,
        review: &Review<'_, Parsed>,
        caller: Caller,
    ) -> Result<Vec<u8>, Rejection> {
        let namespace = namespace_of(review);
        let _reader =
            timeout_at(caller.deadline, self.readers.take(namespace, 1)).await.map_err(|_| Rejection::Busy)?;
        let answer = self.turns.offer(namespace, self.run_hooks(manager, phase, review, caller));
        timeout_at(caller.deadline + OVERDUE, turns::blocking_future(answer)).await.map_err(|_| Rejection::Busy)
    }

    /// While it waits, a review holds only its body, which is within the budget.
    async fn run_hooks_in_turn(
        &self,
        manager: &Manager,
        phase: Phase,
        body: &[u8],
        caller: Caller,
    ) -> Result<Vec<u8>, Rejection> {
        let text = manifest::decode(body)?;
        let review = Review::parse(&text)?;
        let weight = if body.len() > HUGE { AT_ONCE } else { 1 };
        let _turn = timeout_at(caller.deadline, self.turn(&review, weight)).await.map_err(|_| Rejection::Busy)?;
        Ok(self.run_hooks(manager, phase, &review.with_parsed_objects(), caller).await)
    }

    async fn turn<O>(&self, review: &Review<'_, O>, weight: u32) -> Option<Turn> {
        // A huge one takes all turns, whatever it calls itself.
        if weight == 1 && review.request.as_ref().is_ok_and(is_preflight) {
            return self.preflight_turns.take(namespace_of(review), 1).await;
        }
        self.turns.take(namespace_of(review), weight).await
    }

    /// The objects are parsed in a worker, so this needs no turn.
    async fn run_admission(
        &self,
        endpoint: &'static str,
        key: &Key,
        body: &[u8],
        caller: Caller,
    ) -> Result<Vec<u8>, Rejection> {
        let text = manifest::decode(body)?;
        let review = Review::parse(&text)?;
        let response = self.admissions.judge(key, &review, caller.deadline).await;
        Ok(self.finish(endpoint, caller, &review, &response, &Report::default()))
    }

    async fn check_syntax(&self, body: &[u8], caller: Caller) -> Result<Vec<u8>, Rejection> {
        let text = manifest::decode(body)?;
        let review = Review::parse(&text)?;
        let response = match &review.request {
            Ok(request) => syntax::judge(&self.admissions, request, caller.deadline).await,
            Err(problem) => review::Response::denied(Reason::InvalidSpec, problem),
        };
        Ok(self.finish(Endpoint::Jsonnet.label(), caller, &review, &response, &Report::default()))
    }

    async fn run_hooks(&self, manager: &Manager, phase: Phase, review: &Review<'_, Parsed>, caller: Caller) -> Vec<u8> {
        let (response, report) = manager.judge(Purpose::Admit, phase, review, caller.deadline).await;
        self.finish(Endpoint::Hooks(phase).label(), caller, review, &response, &report)
    }

    fn finish<O>(
        &self,
        endpoint: &'static str,
        caller: Caller,
        review: &Review<'_, O>,
        response: &review::Response,
        report: &Report,
    ) -> Vec<u8> {
        telemetry::record(endpoint, caller.trace_id, review, response, report);
        if let Some(events) = &self.events {
            events.offer(review, response);
        }
        response.to_json(&review.envelope)
    }
}

fn namespace_of<'a, O>(review: &'a Review<'_, O>) -> &'a str {
    review.request.as_ref().map_or("", |request| clip(&request.namespace, 63))
}

/// A little less than the API server's timeout, so that our answer arrives before it gives up.
fn time_allowed(query: Option<&str>) -> Duration {
    let given = query
        .into_iter()
        .flat_map(|query| query.split('&'))
        .find_map(|pair| duration::parse(pair.strip_prefix("timeout=")?).ok());
    let timeout = given.filter(|timeout| !timeout.is_zero()).unwrap_or(DEFAULT_TIMEOUT).min(Duration::from_secs(30));
    timeout - (timeout / 4).min(Duration::from_secs(1))
}

impl Endpoint {
    fn label(&self) -> &'static str {
        match self {
            Self::Hooks(Phase::Mutate) => "mutate",
            Self::Hooks(Phase::Validate) => "validate",
            Self::Admission((namespace, _)) if namespace.is_empty() => "dynamic-cluster",
            Self::Admission(_) => "dynamic",
            Self::Jsonnet => "validate-jsonnet",
        }
    }
}

impl Rejection {
    fn status(&self) -> StatusCode {
        match self {
            Self::Body(error) => error.status(),
            Self::NotText(_) | Self::NotAReview(_) => StatusCode::BAD_REQUEST,
            Self::Busy => StatusCode::SERVICE_UNAVAILABLE,
        }
    }
}
