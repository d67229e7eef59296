//! `/healthz`, `/readyz` and `/metrics`.

use std::sync::Arc;

use axum::{
    Router,
    extract::State,
    http::{StatusCode, header},
    routing::get,
};
use tokio::{runtime, sync::watch};
use tokio_util::sync::CancellationToken;

use crate::{framework::Cache, metrics::METRICS};

#[derive(Clone)]
pub(crate) struct Ops {
    /// What start-up is waiting for, or `None` once the server can answer.
    pub waiting_for: watch::Receiver<Option<&'static str>>,
    pub leaving: CancellationToken,
    pub cache: Arc<Cache>,
    pub background: runtime::Handle,
}

pub(crate) fn routes(ops: Ops) -> Router {
    let metrics = |State(ops): State<Ops>| async move {
        ([(header::CONTENT_TYPE, "application/openmetrics-text; version=1.0.0; charset=utf-8")], ops.metrics())
    };
    Router::new()
        .route("/healthz", get(|| async { "ok\n" }))
        .route("/readyz", get(|State(ops): State<Ops>| async move { ops.readiness() }))
        .route("/metrics", get(metrics))
        .with_state(ops)
}

impl Ops {
    /// A replica stays ready while the API server is away: its caches still answer.
    fn readiness(&self) -> (StatusCode, String) {
        let pending: Vec<_> = self.cache.pending().iter().map(|kind| kind.plural).collect();
        let why = match *self.waiting_for.borrow() {
            _ if self.leaving.is_cancelled() => "shutting down".to_owned(),
            None => return (StatusCode::OK, "ok\n".into()),
            Some(step) if pending.is_empty() => format!("waiting for {step}"),
            Some(step) => format!("waiting for {step}; not listed yet: {}", pending.join(", ")),
        };
        (StatusCode::SERVICE_UNAVAILABLE, why + "\n")
    }

    fn metrics(&self) -> String {
        let kinds = self.cache.wanted().borrow().clone();
        for kind in kinds {
            METRICS.cache_objects.get_or_create(&[("kind", kind.name)]).set(self.cache.len(kind) as i64);
        }
        METRICS.tasks.set(self.background.metrics().num_alive_tasks() as i64);
        METRICS.encode()
    }
}
