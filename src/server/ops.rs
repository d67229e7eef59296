//! `/healthz`, `/readyz` and `/metrics`.

use std::sync::Arc;

use axum::{
    Router,
    extract::State,
    http::{StatusCode, header::CONTENT_TYPE},
    response::IntoResponse,
    routing::get,
};
use tokio::{runtime, sync::watch};
use tokio_util::sync::CancellationToken;

use crate::{metrics::METRICS, store::Cache};

#[derive(Clone)]
pub(crate) struct Ops {
    /// What start-up is waiting for, or `None` once the server can answer.
    pub waiting_for: watch::Receiver<Option<&'static str>>,
    pub leaving: CancellationToken,
    pub cache: Arc<Cache>,
    pub background: runtime::Handle,
}

impl Ops {
    pub fn router(self) -> Router {
        Router::new()
            .route("/healthz", get("ok\n"))
            .route("/readyz", get(readiness))
            .route("/metrics", get(metrics))
            .fallback_service(get((StatusCode::NOT_FOUND, "GET /healthz, /readyz or /metrics\n")))
            .with_state(self)
    }
}

/// A replica stays ready while the API server is away: its caches still answer.
async fn readiness(State(ops): State<Ops>) -> (StatusCode, String) {
    let pending: Vec<_> = ops.cache.pending().iter().map(|kind| kind.plural).collect();
    let why = match *ops.waiting_for.borrow() {
        _ if ops.leaving.is_cancelled() => "shutting down\n".to_owned(),
        None => return (StatusCode::OK, "ok\n".to_owned()),
        Some(step) if pending.is_empty() => format!("waiting for {step}\n"),
        Some(step) => format!("waiting for {step}; not listed yet: {}\n", pending.join(", ")),
    };
    (StatusCode::SERVICE_UNAVAILABLE, why)
}

async fn metrics(State(ops): State<Ops>) -> impl IntoResponse {
    let kinds = ops.cache.wanted().borrow().clone();
    // Kinds of one name, in different groups or versions, share a series.
    for kind in &kinds {
        let objects: usize = kinds.iter().filter(|own| own.name == kind.name).map(|&own| ops.cache.len(own)).sum();
        METRICS.cache_objects.get_or_create(&[("kind", kind.name)]).set(objects as i64);
    }
    let is_ready = ops.waiting_for.borrow().is_none() && !ops.leaving.is_cancelled();
    METRICS.ready.set(is_ready.into());
    METRICS.tasks.set(ops.background.metrics().num_alive_tasks() as i64);
    ([(CONTENT_TYPE, "application/openmetrics-text; version=1.0.0; charset=utf-8")], METRICS.encode())
}
