//! `/healthz`, `/readyz` and `/metrics`.

use std::sync::Arc;

use hyper::{Method, Request, StatusCode, body::Incoming};
use tokio::{runtime, sync::watch};
use tokio_util::sync::CancellationToken;

use super::{
    listener::Site,
    reply::{self, Reply},
};
use crate::{framework::Cache, metrics::METRICS};

pub(crate) struct Ops {
    /// What start-up is waiting for, or `None` once the server can answer.
    pub waiting_for: watch::Receiver<Option<&'static str>>,
    pub leaving: CancellationToken,
    pub cache: Arc<Cache>,
    pub background: runtime::Handle,
}

impl Site for Ops {
    async fn answer(&self, request: Request<Incoming>) -> Reply {
        if !matches!(*request.method(), Method::GET | Method::HEAD) {
            return reply::wrong_method("GET, HEAD");
        }
        match request.uri().path() {
            "/healthz" => reply::line(StatusCode::OK, "ok"),
            "/readyz" => self.readiness(),
            "/metrics" => reply::ok("application/openmetrics-text; version=1.0.0; charset=utf-8", self.metrics()),
            _ => reply::line(StatusCode::NOT_FOUND, "GET /healthz, /readyz or /metrics"),
        }
    }
}

impl Ops {
    /// A replica stays ready while the API server is away: its caches still answer.
    fn readiness(&self) -> Reply {
        let pending: Vec<_> = self.cache.pending().iter().map(|kind| kind.plural).collect();
        let why = match *self.waiting_for.borrow() {
            _ if self.leaving.is_cancelled() => "shutting down".to_owned(),
            None => return reply::line(StatusCode::OK, "ok"),
            Some(step) if pending.is_empty() => format!("waiting for {step}"),
            Some(step) => format!("waiting for {step}; not listed yet: {}", pending.join(", ")),
        };
        reply::line(StatusCode::SERVICE_UNAVAILABLE, &why)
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
