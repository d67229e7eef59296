//! Wires the parts into a running server, and starts and stops them in order.
//!
//! Start: bind, certificate, caches, accept, ready, and only then register. Stop: unready, hand over
//! the Lease, serve on for a delay, then drain.
//!
//! There are four runtimes, so that none of these can hold up another: reviews, with their live reads
//! and the quota ledger; the reading of large bodies; watches and controllers; and the probes and the Lease,
//! by which others judge whether this replica is alive.

pub(crate) mod chain;
mod config_effects;
mod leader;
pub(crate) mod logging;
pub(crate) mod offline;
mod reload;
mod settings;
mod socket;
mod tls;
mod welcome;

use std::{sync::Arc, time::Duration};

use anyhow::{Result, bail};
use futures::future::BoxFuture;
use kube::Client;
pub(crate) use leader::{Leadership, Optional};
pub(crate) use settings::Settings;
use tokio::{
    runtime,
    signal::unix::{SignalKind, signal},
    sync::watch,
    time::{sleep, timeout},
};
use tokio_util::task::AbortOnDropHandle;

use crate::{
    cluster,
    cluster::{Live, Task, fleet::Secrets},
    controllers::{
        fleet::{FleetCapacity, FleetController},
        supervised,
    },
    framework::{Handle, Registry},
    jsonnet::{Admissions, Workers},
    objects::Kind,
    pki::Serving,
    quota,
    quota::{InventoryWatcher, LedgerWriter},
    registration::Registration,
    server,
    server::{Ops, RefusalEvents, Reviews, Shutdown},
    store::Cache,
};

pub(crate) fn serve(settings: Settings, registry: Registry) -> Result<()> {
    raise_file_limit();
    let runtime = |name, threads| {
        runtime::Builder::new_multi_thread().thread_name(name).worker_threads(threads).enable_all().build()
    };
    let admission = runtime("admission", threads(8))?;
    let bulk = runtime("bulk", 1)?;
    let background = runtime("background", threads(2))?;
    let health = runtime("health", 1)?;
    let runtimes = Runtimes {
        bulk: bulk.handle().clone(),
        background: background.handle().clone(),
        health: health.handle().clone(),
    };
    let result = admission.block_on(run(settings, registry, &runtimes));
    for runtime in [bulk, background, health, admission] {
        runtime.shutdown_timeout(Duration::from_secs(1));
    }
    result
}

/// Those beside the admission runtime, on which all of this file runs.
struct Runtimes {
    bulk: runtime::Handle,
    background: runtime::Handle,
    health: runtime::Handle,
}

/// For making sockets and clients, which belong to the runtime that they are made on.
fn inside<T>(runtime: &runtime::Handle, make: impl FnOnce() -> T) -> T {
    let _inside = runtime.enter();
    make()
}

/// A pod with no CPU limit sees every core of its node.
fn threads(most: usize) -> usize {
    std::thread::available_parallelism().map_or(1, usize::from).min(most)
}

fn raise_file_limit() {
    use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
    let maximum = getrlimit(Resource::Nofile).maximum;
    // With the usual 1,024 files we run out before the limit on connections, and accept fails.
    let _ = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
}

async fn run(settings: Settings, registry: Registry, runtimes: &Runtimes) -> Result<()> {
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut stop = async || {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    };
    let shutdown = Shutdown::default();
    let running = tokio::select! {
        started = start(&settings, registry, runtimes, &shutdown) => started?,
        () = stop() => return Ok(()),
    };

    stop().await;
    tracing::info!(delay = ?settings.shutdown_delay, "shutting down");
    shutdown.leaving.cancel();
    let drain = async {
        sleep(settings.shutdown_delay).await;
        shutdown.closing.cancel();
        let _ = running.server.await;
        if let Some(ledger) = &running.ledger {
            ledger.settle().await;
        }
        if let Some(election) = running.election {
            let _ = election.await;
        }
    };
    tokio::select! {
        () = drain => tracing::info!("stopped"),
        () = stop() => tracing::warn!("stopped at once, on a second signal"),
    }
    Ok(())
}

struct Running {
    server: Task,
    ledger: Option<LedgerWriter>,
    election: Option<Task>,
    _tasks: Vec<Task>,
}

async fn start(settings: &Settings, registry: Registry, runtimes: &Runtimes, shutdown: &Shutdown) -> Result<Running> {
    let Runtimes { bulk, background, health } = runtimes;
    let behind = |work: BoxFuture<'static, ()>| AbortOnDropHandle::new(background.spawn(work));
    let capacity = Arc::<FleetCapacity>::default();
    let (handle, clients) = connect(settings, runtimes, &capacity).await?;
    let client = clients.as_ref().map(|clients| clients.background.clone());
    let cache = handle.cache().clone();
    let chain = reload::Reloader::load(settings.config.clone(), registry, handle.clone()).await?;
    let manager = chain.subscribe();
    let admissions =
        Arc::new(Admissions::new(handle.clone(), &settings.namespace, Workers::new(settings.jsonnet_workers)));

    let listener = socket::bind(settings.listen, "--listen")?;
    let ops_listener = inside(health, || socket::bind(settings.ops_listen, "--ops-listen"))?;
    let address = listener.local_addr()?;
    let ops_address = ops_listener.local_addr()?;
    let (waiting, waiting_for) = watch::channel(Some("the API server"));
    let ops =
        Ops { waiting_for, leaving: shutdown.leaving.clone(), cache: cache.clone(), background: background.clone() };
    let serve_ops = server::listen(ops_listener, None, ops.router(), bulk.clone(), Default::default());
    let mut tasks = vec![AbortOnDropHandle::new(health.spawn(serve_ops))];
    let definitions = client.clone().map(cluster::Definitions::new);
    if let Some((client, definitions)) = client.as_ref().zip(definitions.clone()) {
        require_namespace(client, &settings.namespace).await?;
        tasks.push(behind(Box::pin(cluster::fill(client.clone(), definitions, cache.clone(), cluster::report))));
    }

    waiting.send_replace(Some("a certificate"));
    let serving = Serving::default();
    let is_leader = watch::Sender::new(false);
    let (tls, follow_client_ca) = tls::keep_settings(settings.client_ca.clone(), serving.clone())?;
    tasks.push(behind(follow_client_ca));
    tasks.push(behind(tls::keep_certificate(settings, client.as_ref(), &serving, is_leader.subscribe())?));
    serving.subscribe().wait_for(Option::is_some).await?;

    waiting.send_replace(Some("the caches"));
    cache.synced().await;
    if let Some((client, definitions)) = client.clone().zip(definitions.clone()) {
        let watcher = InventoryWatcher { client, definitions, manager: manager.clone() };
        tasks.push(behind(supervised("inventory", watcher.clone(), InventoryWatcher::run)));
        watcher.synced().await;
    }
    let ledger = clients.as_ref().map(|clients| LedgerWriter {
        client: clients.admission.clone(),
        cache: cache.clone(),
        reservation_ttl: settings.leadership.reservation_ttl,
    });
    tasks.extend(ledger.clone().map(|ledger| cluster::spawn(supervised("ledger", ledger, LedgerWriter::run))));
    let (events, write_events) = client.clone().map(|client| RefusalEvents::new(client, manager.clone())).unzip();
    tasks.extend(write_events.map(|write| behind(Box::pin(write))));
    let reviews = Reviews::new(manager.clone(), admissions.clone(), events, shutdown.leaving.clone());
    let mut router = reviews.router();
    let mut registration = None;
    if let Some(clients) = clients.as_ref().filter(|_| settings.target.is_some()) {
        waiting.send_replace(Some("the webhook configurations"));
        let registration = registration.insert(Arc::new(Registration::new(clients.admission.clone())));
        tasks.push(behind(Box::pin(registration.clone().follow(clients.background.clone()))));
        router = server::behind_secret_paths(router, registration.clone()).await;
    }
    let server = cluster::spawn(server::listen(listener, Some(tls), router, bulk.clone(), shutdown.closing.clone()));
    waiting.send_replace(None);
    tracing::info!(%address, %ops_address, plugins = ?*manager.borrow(), "ready");
    if settings.welcome {
        welcome::print(settings, address);
    }

    if let Some(client) = client.clone()
        && settings.leadership.optional.fleet
    {
        let source = settings.leadership.optional.member_source.clone();
        let source = source.unwrap_or_else(|| Arc::new(Secrets::new(client.clone(), &settings.namespace)));
        tasks.push(behind(supervised(
            "fleet",
            FleetController { client, source, local: cache, chain_builder: chain.chain_builders(), capacity },
            FleetController::run,
        )));
    }
    tasks.push(behind(Box::pin(config_effects::run(chain.sender()))));
    tasks.push(behind(Box::pin(chain.follow())));
    let measured = admissions.clone();
    tasks.push(behind(Box::pin(async move { measured.forget_deleted().await })));
    let election =
        clients.zip(definitions).map(|(Clients { background: client, anonymous, lease, .. }, definitions)| {
            let parts = leader::Parts {
                client,
                anonymous,
                lease,
                definitions,
                namespace: settings.namespace.clone(),
                target: settings.target.clone(),
                registration,
                shutdown_delay: settings.shutdown_delay,
                manager,
                admissions,
                serving,
                is_leader,
            };
            let campaign =
                leader::campaign(settings.leadership.clone(), parts, background.clone(), shutdown.leaving.clone());
            AbortOnDropHandle::new(health.spawn(campaign))
        });
    Ok(Running { server, ledger, election, _tasks: tasks })
}

struct Clients {
    admission: Client,
    background: Client,
    /// On the background runtime too, with no credentials.
    anonymous: Client,
    /// On the health runtime.
    lease: Client,
}

/// The handle for hooks, and with a cluster, the clients for everything else.
async fn connect(
    settings: &Settings,
    runtimes: &Runtimes,
    capacity: &Arc<FleetCapacity>,
) -> Result<(Handle, Option<Clients>)> {
    let Some(source) = &settings.cluster else {
        return Ok((offline::handle(&offline::read(&settings.objects)?, "default")?, None));
    };
    let config = source.config().await?;
    let client = cluster::client(config.clone())?;
    let cache = Arc::<Cache>::default();
    quota::observe(&cache, &settings.namespace);
    let handle = Handle::in_fleet(cache, Box::new(Live::new(client.clone())), capacity.clone());
    let lease = inside(&runtimes.health, || cluster::client(config.clone()))?;
    let _inside = runtimes.background.enter();
    let mut anonymous = config.clone();
    anonymous.auth_info = Default::default();
    let background = cluster::client(config)?;
    Ok((handle, Some(Clients { admission: client, background, anonymous: cluster::client(anonymous)?, lease })))
}

/// Waits for the API server to answer, since it may be starting too.
async fn require_namespace(client: &Client, namespace: &str) -> Result<()> {
    loop {
        let found =
            timeout(Duration::from_secs(10), cluster::api(client, &Kind::NAMESPACE.resource(), "").get(namespace))
                .await;
        let error = match found {
            Ok(Ok(_)) => return Ok(()),
            Ok(Err(error)) if cluster::code(&error) == Some(404) => bail!(
                "the namespace {namespace} does not exist, and poolgate keeps its Lease there.\n\
                 Create it with `kubectl create namespace {namespace}`, or name another with --namespace"
            ),
            Ok(Err(error)) => cluster::describe(&error),
            Err(elapsed) => elapsed.to_string(),
        };
        tracing::warn!(error, "cannot reach the API server; trying again");
        sleep(Duration::from_secs(1)).await;
    }
}
