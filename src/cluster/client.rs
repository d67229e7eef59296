//! The one way in which a client is made: its proxy, its trust, its timeouts and its retries.
//!
//! The layers are kube's, and the proxies hyper's. They are put together here because kube's own builder
//! cannot take a certificate that is pinned, and reads `NO_PROXY` otherwise than kubectl does.

use std::time::Duration;

use hyper::{Method, Request, Response, Uri, rt};
use hyper_util::{
    client::{
        legacy,
        legacy::connect::{
            Connection, HttpConnector,
            proxy::{SocksV5, Tunnel},
        },
    },
    rt::{TokioExecutor, TokioTimer},
};
use kube::{
    Client, Config,
    client::{Body, ConfigExt, retry::RetryPolicy},
};
use rustls::crypto::CryptoProvider;
use tokio::time::timeout;
use tower::{BoxError, Service, ServiceBuilder, ServiceExt, retry::Retry, service_fn};

use super::{connect::ConnectError, error::describe, pinned, proxy};
use crate::pki;

const CONNECT: Duration = Duration::from_secs(5);
/// The API server gives up on a request after this long, so no later answer will come.
const ANSWER: Duration = Duration::from_secs(60);
/// As many as client-go makes.
const RETRIES: u32 = 10;

/// The client's connections belong to the runtime that this is called on.
pub(crate) fn client(config: Config) -> Result<Client, ConnectError> {
    // kube takes the process-wide provider. If an embedder has installed one, that one stays.
    let _ = CryptoProvider::clone(&pki::provider()).install_default();
    through_proxy(&config).and_then(with_retries).map_err(|error| ConnectError::Client(describe(&*error)))
}

fn through_proxy(config: &Config) -> Result<Client, BoxError> {
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    tcp.set_nodelay(true);
    tcp.set_connect_timeout(Some(CONNECT));
    let Some(proxy) = proxy::of(config)? else { return over(tcp, config) };
    if matches!(proxy.uri().scheme_str(), Some("socks5" | "socks5h")) {
        let mut socks = SocksV5::new(proxy.uri().clone(), tcp);
        if let Some((user, password)) = proxy.raw_auth() {
            socks = socks.with_auth(user.into(), password.into());
        }
        return over(socks, config);
    }
    let mut tunnel = Tunnel::new(proxy.uri().clone(), config.rustls_https_connector_with_connector(tcp)?);
    if let Some(header) = proxy.basic_auth() {
        tunnel = tunnel.with_auth(header.clone());
    }
    over(tunnel, config)
}

fn over<C>(connector: C, config: &Config) -> Result<Client, BoxError>
where
    C: Service<Uri, Future: Send, Error: Into<BoxError>> + Clone + Send + Sync + 'static,
    C::Response: Connection + rt::Read + rt::Write + Send + Unpin,
{
    let https = match pinned::tls(config)? {
        Some(tls) => hyper_rustls::HttpsConnector::from((connector, tls)),
        None => config.rustls_https_connector_with_connector(connector)?,
    };
    let service = ServiceBuilder::new()
        .layer(config.base_uri_layer())
        .option_layer(config.auth_layer()?)
        .layer(config.extra_headers_layer()?)
        .map_err(BoxError::from)
        .service(legacy::Client::builder(TokioExecutor::new()).pool_timer(TokioTimer::new()).build(https));
    Ok(Client::new(service, &config.default_namespace))
}

/// A read that is throttled waits for `Retry-After`, and is sent again. Each writer has a back-off of its own.
pub(super) fn with_retries(client: Client) -> Result<Client, BoxError> {
    let namespace = client.default_namespace().to_owned();
    let once = service_fn(move |request| send(client.clone(), request));
    let policy = RetryPolicy::new(Duration::from_millis(50), Duration::from_secs(2), RETRIES, true)?;
    let again = Retry::new(policy, once.clone());
    let service = service_fn(move |request: Request<Body>| {
        let once = once.clone();
        let again = again.clone();
        async move {
            if request.method() == Method::GET { again.oneshot(request).await } else { once.oneshot(request).await }
        }
    });
    Ok(Client::new(service, namespace))
}

async fn send(client: Client, request: Request<Body>) -> Result<Response<Body>, BoxError> {
    // A watch or a log has no end, but a page of a list must arrive whole. kube names each request.
    let is_list = request.extensions().get::<&str>() == Some(&"list");
    let answer = async {
        let response = client.send(request).await?;
        if !is_list {
            return Ok(response);
        }
        let (head, body) = response.into_parts();
        Ok(Response::from_parts(head, body.collect_bytes().await?.into()))
    };
    let silence = || format!("the API server did not answer within {} s", ANSWER.as_secs()).into();
    timeout(ANSWER, answer).await.unwrap_or_else(|_| Err(silence()))
}
