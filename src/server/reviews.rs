//! The routes that take an AdmissionReview.
//!
//! Invariant: a thread that serves does only a little work for any one request. A review that is large or
//! costly goes to the scheduler, and is judged while the runtime's other tasks go on elsewhere.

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
use tokio::{
    sync::watch,
    time::{Instant, timeout_at},
};
use tokio_util::sync::CancellationToken;

use super::{
    body,
    body::BodyError,
    budget::{Budget, Busy, Charge, HUGE},
    peer::Peer,
    refusal_events::RefusalEvents,
    scheduler::{Job, Scheduler, namespace_of},
    telemetry,
    telemetry::TraceId,
};
use crate::{
    engine::{Effort, Manager, Report},
    framework::{DEFAULT_TIMEOUT, Phase, Purpose},
    jsonnet::{Admissions, syntax},
    manifest,
    manifest::NotText,
    metrics::METRICS,
    objects::{Key, duration},
    review,
    review::{NotAReview, Parsed, Reason, Review, printable},
    scheduling,
};

/// Parsing more than this takes over a millisecond.
const LARGE: usize = 256 << 10;
/// The hooks end by the deadline, so a review that is this late is still waiting for the scheduler.
const OVERDUE: Duration = Duration::from_millis(100);

const NOT_FOUND: (StatusCode, &str) = (StatusCode::NOT_FOUND, "POST an AdmissionReview to /mutate or /validate\n");

pub(crate) struct Reviews {
    /// Replaced when the config is reloaded. A request keeps the one that it began with.
    manager: watch::Receiver<Arc<Manager>>,
    admissions: Arc<Admissions>,
    budget: Budget,
    scheduler: Scheduler,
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
    /// For a namespace that only a quota brings into scope.
    Quota(Phase),
    /// For an object that is to be given a user.
    User,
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
    #[error(transparent)]
    Busy(#[from] Busy),
}

async fn mutate(State(reviews): State<Arc<Reviews>>, request: Request) -> Response {
    reviews.serve(Endpoint::Hooks(Phase::Mutate), request).await
}

async fn validate(State(reviews): State<Arc<Reviews>>, request: Request) -> Response {
    reviews.serve(Endpoint::Hooks(Phase::Validate), request).await
}

async fn mutate_for_quota(State(reviews): State<Arc<Reviews>>, request: Request) -> Response {
    reviews.serve(Endpoint::Quota(Phase::Mutate), request).await
}

async fn validate_for_quota(State(reviews): State<Arc<Reviews>>, request: Request) -> Response {
    reviews.serve(Endpoint::Quota(Phase::Validate), request).await
}

async fn mutate_user(State(reviews): State<Arc<Reviews>>, request: Request) -> Response {
    reviews.serve(Endpoint::User, request).await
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
        Self { manager, admissions, budget: Budget::default(), scheduler: Scheduler::default(), events, leaving }
    }

    pub fn router(self) -> Router {
        Router::new()
            .route("/mutate", post(mutate))
            .route("/validate", post(validate))
            .route("/mutate-quota", post(mutate_for_quota))
            .route("/validate-quota", post(validate_for_quota))
            .route("/mutate-user", post(mutate_user))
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
        Peer::trust_sender_of(&request);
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
        let charge = &mut self.budget.empty_charge();
        let body = body::read(request, charge).await?;
        // The rarer ways are boxed, so that an ordinary review does not carry their large futures.
        match endpoint {
            Endpoint::Hooks(phase) | Endpoint::Quota(phase) => {
                self.answer_by_hooks(endpoint, *phase, &body, charge, caller).await
            }
            Endpoint::User => Box::pin(self.answer_by_hooks(endpoint, Phase::Mutate, &body, charge, caller)).await,
            Endpoint::Admission(key) => {
                Box::pin(self.answer_by_admission(endpoint.label(), key, &body, charge, caller)).await
            }
            Endpoint::Jsonnet => scheduling::blocking_future(Box::pin(self.check_syntax(&body, charge, caller))).await,
        }
    }

    async fn answer_by_hooks(
        &self,
        endpoint: &Endpoint,
        phase: Phase,
        body: &[u8],
        charge: &mut Charge<'_>,
        caller: Caller,
    ) -> Result<Vec<u8>, Rejection> {
        let manager = self.manager.borrow().clone();
        if body.len() <= LARGE {
            let text = manifest::decode(body)?;
            let review = Review::parse_whole(&text)?;
            let hooks = || self.run_hooks(&manager, endpoint, phase, &review, caller);
            let effort = manager.effort(&review);
            // Any hook may wait, so from here on its memory counts among that of the reviews that wait.
            if effort == Effort::Small {
                charge.begin_waiting(namespace_of(&review))?;
                return Ok(hooks().await);
            }
            let job = Job::of(&review, false);
            if effort == Effort::Unknown {
                return caller.in_time(self.scheduler.run_reader(&job, charge, Box::pin(hooks()))).await;
            }
            if let Some(slot) = self.scheduler.free_slot(&job) {
                return caller.in_time(self.scheduler.run_costly(&job, slot, charge, Box::pin(hooks()))).await;
            }
        }
        // Its objects stay text while it waits for its slot, so that it holds no more than it is charged.
        let text = scheduling::blocking(|| manifest::decode(body))?;
        let review = scheduling::blocking(|| Review::parse(&text))?;
        let job = Job::of(&review, body.len() > HUGE);
        let slot = caller.in_time(self.scheduler.slot(&job, charge)).await?;
        let hooks =
            Box::pin(async { self.run_hooks(&manager, endpoint, phase, &review.with_parsed_objects(), caller).await });
        caller.in_time(self.scheduler.run_costly(&job, slot, charge, hooks)).await
    }

    /// The objects are parsed in a worker, so this needs no core.
    async fn answer_by_admission(
        &self,
        endpoint: &'static str,
        key: &Key,
        body: &[u8],
        charge: &mut Charge<'_>,
        caller: Caller,
    ) -> Result<Vec<u8>, Rejection> {
        let answer = async {
            let text = manifest::decode(body)?;
            let review = Review::parse(&text)?;
            charge.begin_waiting(namespace_of(&review))?;
            let response = self.admissions.judge(key, &review, caller.deadline).await;
            Ok(self.finish(endpoint, caller, &review, &response, &Report::default()))
        };
        if body.len() <= LARGE { answer.await } else { scheduling::blocking_future(answer).await }
    }

    async fn check_syntax(&self, body: &[u8], charge: &mut Charge<'_>, caller: Caller) -> Result<Vec<u8>, Rejection> {
        let text = manifest::decode(body)?;
        let review = Review::parse(&text)?;
        charge.begin_waiting(namespace_of(&review))?;
        let response = match &review.request {
            Ok(request) => syntax::judge(&self.admissions, request, caller.deadline).await,
            Err(problem) => review::Response::denied(Reason::InvalidSpec, problem),
        };
        Ok(self.finish(Endpoint::Jsonnet.label(), caller, &review, &response, &Report::default()))
    }

    async fn run_hooks(
        &self,
        manager: &Manager,
        endpoint: &Endpoint,
        phase: Phase,
        review: &Review<'_, Parsed>,
        caller: Caller,
    ) -> Vec<u8> {
        let (response, report) = match endpoint {
            Endpoint::Quota(_) => Box::pin(manager.judge_by_limits(phase, review, caller.deadline)).await,
            Endpoint::User => Box::pin(manager.judge_as_object(Purpose::Admit, review, caller.deadline)).await,
            _ => manager.judge(Purpose::Admit, phase, review, caller.deadline).await,
        };
        self.finish(endpoint.label(), caller, review, &response, &report)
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
            events.offer(review, response, report);
        }
        response.to_json(&review.envelope)
    }
}

impl Caller {
    async fn in_time<T>(self, work: impl Future<Output = Result<T, Busy>>) -> Result<T, Rejection> {
        Ok(timeout_at(self.deadline + OVERDUE, work).await.unwrap_or(Err(Busy))?)
    }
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
            Self::Hooks(Phase::Mutate) | Self::Quota(Phase::Mutate) | Self::User => "mutate",
            Self::Hooks(Phase::Validate) | Self::Quota(Phase::Validate) => "validate",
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
            Self::Busy(_) => StatusCode::SERVICE_UNAVAILABLE,
        }
    }
}
