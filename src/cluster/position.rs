//! How far a watch has come, also while nothing of its kind is written.
//!
//! kube's watcher keeps the resourceVersion of a listing or a bookmark to itself. It shows only in the request that
//! starts the next watch, which is sent once all earlier events have been handed over.

use hyper::Request;
use kube::{Client, client::Body};
use tower::service_fn;

/// A client that tells `reached` from which resourceVersion each of its watches starts.
pub(crate) fn with_positions(client: &Client, reached: impl Fn(u64) + Send + 'static) -> Client {
    let inner = client.clone();
    let service = service_fn(move |request: Request<Body>| {
        let mut parameters = request.uri().query().unwrap_or_default().split('&');
        if parameters.clone().any(|parameter| parameter == "watch=true")
            && let Some(version) = parameters.find_map(|own| own.strip_prefix("resourceVersion=")?.parse().ok())
        {
            reached(version);
        }
        let inner = inner.clone();
        async move { inner.send(request).await }
    });
    Client::new(service, client.default_namespace())
}
