//! Lets only the API server's requests through to the routes. Any other is refused before its body is read.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering},
};

use axum::{
    Router,
    extract::{Request, State},
    http::StatusCode,
    middleware::{Next, from_fn_with_state},
    response::{IntoResponse, Response},
};
use tower::Layer;

use super::{body, telemetry};
use crate::registration::{Registration, Unverified};

struct Gate {
    registration: Arc<Registration>,
    /// Webhooks were registered before this replica started, so calls may have been failing up to its first one.
    may_end_outage: AtomicBool,
}

/// Reports its call as failed, unless that is answered before the API server hangs up.
struct Unanswered<'a>(Option<&'a Registration>);

impl Drop for Unanswered<'_> {
    fn drop(&mut self) {
        self.0.inspect(|registration| registration.report_exposure());
    }
}

/// Waits until the webhook configurations have been listed.
pub(crate) async fn behind_secret_paths(routes: Router, registration: Arc<Registration>) -> Router {
    let may_end_outage = registration.synced().await.into();
    let gate = Arc::new(Gate { registration, may_end_outage });
    // `Router::layer` would run after the routing, which needs the path without its token.
    Router::new().fallback_service(from_fn_with_state(gate, guard).layer(routes))
}

async fn guard(State(gate): State<Arc<Gate>>, mut request: Request, routes: Next) -> Response {
    let uri = request.uri().clone();
    let route = match gate.registration.verify(uri.path()).await {
        Ok(route) => route,
        Err(why) => return refuse(request, &why),
    };
    *request.uri_mut() = format!("{route}?{}", uri.query().unwrap_or_default()).parse().unwrap_or_default();
    if gate.may_end_outage.swap(false, Ordering::Relaxed) {
        gate.registration.report_exposure();
    }
    let mut unanswered = Unanswered(Some(&gate.registration));
    let response = routes.run(request).await;
    unanswered.0.take();
    response
}

fn refuse(request: Request, why: &Unverified) -> Response {
    body::discard(request);
    let status = match why {
        Unverified::Forged => StatusCode::FORBIDDEN,
        Unverified::Unreadable => StatusCode::SERVICE_UNAVAILABLE,
    };
    telemetry::count_rejection("unverified", status);
    (status, format!("{why}\n")).into_response()
}
