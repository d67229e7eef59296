//! Accepts connections for a router, and drains them on shutdown.
//!
//! `axum::serve` has no limits on connections, handshakes or headers, so the accept loop is ours.

use std::{io, sync::Arc, time::Duration};

use axum::Router;
use futures::FutureExt;
use hyper::{Request, body::Incoming, server::conn::http1};
use hyper_util::{
    rt::{TokioIo, TokioTimer},
    service::TowerToHyperService,
};
use rustls::{AlertDescription, ServerConfig};
use tokio::{
    io::{AsyncRead, AsyncWrite, BufReader},
    net::{TcpListener, TcpStream},
    runtime,
    sync::{Semaphore, watch},
    time::{sleep, timeout},
};
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;
use tower::ServiceExt;

use super::{
    bulk::BulkSwitch,
    peer::{Peer, Strangers},
};
use crate::metrics::METRICS;

const MAX_CONNECTIONS: u32 = 2048;
/// As long as the API server allows itself, so that one that is busy is not cut off in the middle of a call.
const HANDSHAKE: Duration = Duration::from_secs(10);
/// For a request's headers, and so also for an idle connection. It is longer than the API server's
/// own 90 s, so that we never close a connection that it is about to use.
const IDLE: Duration = Duration::from_secs(100);
const MAX_HEADERS: usize = 64 * 1024;
/// The longest timeout that a webhook can have.
const DRAIN: Duration = Duration::from_secs(30);
/// One TLS record. rustls alone would read it in five system calls.
const READ_AHEAD: usize = 17 * 1024;

/// The two steps of a stop.
#[derive(Clone, Default)]
pub(crate) struct Shutdown {
    /// Go unready, and ask each client to reconnect, which takes it to another replica.
    pub leaving: CancellationToken,
    /// Stop accepting, and finish the requests that have begun.
    pub closing: CancellationToken,
}

/// Serves until `closing`, and then until the last request is answered. Large bodies are read on `bulk`.
pub(crate) async fn listen(
    listener: TcpListener,
    tls: Option<watch::Receiver<Arc<ServerConfig>>>,
    router: Router,
    bulk: runtime::Handle,
    closing: CancellationToken,
) {
    let slots = Arc::new(Semaphore::new(MAX_CONNECTIONS as usize));
    let mut strangers = Strangers::default();
    while let Some(accepted) = closing.run_until_cancelled(listener.accept()).await {
        let stream = match accepted {
            Ok((stream, _)) => stream,
            Err(error) => {
                tracing::warn!(%error, "cannot accept a connection");
                sleep(Duration::from_millis(50)).await;
                continue;
            }
        };
        if slots.available_permits() == 0 {
            refuse("too-many");
            if !strangers.evict_oldest() {
                continue;
            }
        }
        let Ok(slot) = slots.clone().acquire_owned().await else { break };
        let tls = tls.as_ref().map(|latest| latest.borrow().clone());
        let switch = BulkSwitch::default();
        let peer = strangers.add();
        let evicted = peer.evicted.clone();
        // Each connection waits on a token of its own, so that they share no lock.
        let closing = closing.child_token();
        let connection = Connection { router: router.clone(), switch: switch.clone(), peer, closing };
        let connection = evicted.run_until_cancelled_owned(connection.serve(stream, tls)).map(drop);
        let bulk = bulk.clone();
        tokio::spawn(async move {
            switch.drive(connection, &bulk).await;
            drop(slot);
        });
    }
    drop(listener);
    if timeout(DRAIN, slots.acquire_many(MAX_CONNECTIONS)).await.is_err() {
        tracing::warn!("gave up waiting for the last requests");
    }
}

struct Connection {
    router: Router,
    switch: BulkSwitch,
    peer: Arc<Peer>,
    closing: CancellationToken,
}

impl Connection {
    async fn serve(self, stream: TcpStream, tls: Option<Arc<ServerConfig>>) {
        let _ = stream.set_nodelay(true);
        let Some(tls) = tls else { return self.serve_http(stream).await };
        match timeout(HANDSHAKE, TlsAcceptor::from(tls).accept(BufReader::with_capacity(READ_AHEAD, stream))).await {
            Ok(Ok(stream)) => self.serve_http(stream).await,
            Ok(Err(error)) => {
                tracing::debug!(%error, "a handshake failed");
                refuse("handshake-failed");
                if rejects_our_certificate(&error) {
                    METRICS.certificate_rejections.inc();
                }
            }
            Err(_) => refuse("handshake-timeout"),
        }
    }

    async fn serve_http(self, stream: impl AsyncRead + AsyncWrite + Unpin) {
        let Self { router, switch, peer, closing } = self;
        let mut builder = http1::Builder::new();
        builder.timer(TokioTimer::new()).header_read_timeout(IDLE).max_buf_size(MAX_HEADERS).writev(false);
        let service = ServiceExt::<Request<Incoming>>::map_request(router, move |mut request: Request<Incoming>| {
            request.extensions_mut().insert(switch.clone());
            request.extensions_mut().insert(peer.clone());
            request
        });
        let mut connection =
            std::pin::pin!(builder.serve_connection(TokioIo::new(stream), TowerToHyperService::new(service)));
        if closing.run_until_cancelled(connection.as_mut()).await.is_none() {
            connection.as_mut().graceful_shutdown();
            let _ = connection.await;
        }
    }
}

/// Tells a wrong `caBundle` from a port scan.
fn rejects_our_certificate(error: &io::Error) -> bool {
    use AlertDescription::{BadCertificate, CertificateExpired, CertificateUnknown, UnknownCA};
    matches!(
        error.get_ref().and_then(|cause| cause.downcast_ref()),
        Some(rustls::Error::AlertReceived(BadCertificate | CertificateExpired | CertificateUnknown | UnknownCA))
    )
}

fn refuse(cause: &'static str) {
    METRICS.connections_refused.get_or_create(&[("cause", cause)]).inc();
}
