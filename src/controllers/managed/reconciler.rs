//! The task of one ManagedResource: it connects, waits for its caches, and works through its triggers.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use kube::Client;
use tokio::{
    sync::watch,
    time::{Instant, sleep, timeout},
};

use super::{
    apply::Applier,
    caches::Cache,
    fault::{Fault, FaultType},
    render::{Input, TriggerData, render},
    shared::Shared,
    status::StatusWriter,
};
use crate::{
    cluster::{Delays, account::Account, discovery::Discovery},
    controllers::task_per_object::Latest,
    crds::managed::{ManagedResource, ManagedSpec, Wiring},
    jsonnet::Libraries,
    metrics::METRICS,
    objects::{Key, Kind},
};

const FIRST_RETRY: Duration = Duration::from_millis(250);
const LONGEST_RETRY: Duration = Duration::from_secs(15);
/// A listing that takes less than this is not worth a write of the status.
const QUIET_WAIT: Duration = Duration::from_secs(1);
/// Spaces the renders of a template that changes what it watches.
const RENDER_INTERVAL: Duration = Duration::from_millis(10);
const OPEN: Duration = Duration::from_secs(60);
const APPLY: Duration = Duration::from_secs(300);

/// A reason to render. Those that are due together go in this order.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Cause {
    Full,
    /// An index into the wiring's intervals.
    Interval(usize),
    /// An index into the wiring's watches, and the object.
    Watch(usize, Key),
}

struct Pending {
    due: Instant,
    delays: Delays,
    /// Why its last render failed.
    fault: Option<Fault>,
}

struct Connection {
    wiring: Wiring,
    account: Arc<Account>,
    client: Client,
    discovery: Discovery,
    caches: Vec<Cache>,
    wake: watch::Receiver<()>,
}

pub(super) async fn run(shared: Arc<Shared>, latest: Latest) {
    let mut status_writer = StatusWriter::new(shared, latest);
    let mut delays = Delays::new(FIRST_RETRY, LONGEST_RETRY);
    loop {
        let opened = Instant::now();
        let fault = match timeout(OPEN, Connection::open(&status_writer)).await {
            Ok(Ok(connection)) => connection.serve(&mut status_writer).await,
            Ok(Err(fault)) => fault,
            Err(_) => FaultType::ControllerInstantiation.of("the API server did not answer in time"),
        };
        if opened.elapsed() > Duration::from_secs(60) {
            delays.reset();
        }
        status_writer.raise(&fault).await;
        status_writer.show(Some(&fault)).await;
        sleep(delays.next()).await;
    }
}

impl Connection {
    async fn open(status_writer: &StatusWriter) -> Result<Self, Fault> {
        let resource = status_writer.resource();
        let settings = &status_writer.shared;
        let unusable = |why| FaultType::ControllerInstantiation.of(why);
        let wiring =
            resource.decode::<ManagedResource>().and_then(|resource| resource.spec.wiring()).map_err(unusable)?;
        let account = Account::new(&settings.client, resource.namespace(), &wiring.account);
        account.token().await.map_err(|why| FaultType::ServiceAccount.of(why))?;
        let (client, (waker, wake)) = (account.client(&settings.anonymous), watch::channel(()));
        let discovery = Discovery::new(client.clone());
        let mut caches = Vec::new();
        for selection in &wiring.selections {
            caches.push(
                Cache::start(&client, &discovery, resource.namespace(), selection, waker.clone())
                    .await
                    .map_err(unusable)?,
            );
        }
        Ok(Self { wiring, account, client, discovery, caches, wake })
    }

    /// Returns only for a fault that calls for a new connection.
    async fn serve(mut self, status_writer: &mut StatusWriter) -> Fault {
        let cache = status_writer.shared.handle.cache().clone();
        let mut libraries = cache.changes(Kind::LIBRARY);
        let mut queue = BTreeMap::new();
        let mut rendered = None;
        let mut ticks: Vec<_> = self.wiring.intervals.iter().map(|(_, interval)| Instant::now() + *interval).collect();
        loop {
            if let Err(fault) = self.await_caches(status_writer).await {
                return fault;
            }
            let stored = status_writer.latest.borrow_and_update().clone();
            let now = Instant::now();
            let resource = match stored.decode::<ManagedResource>() {
                Ok(resource) => resource,
                Err(why) => return FaultType::ControllerInstantiation.of(why),
            };
            let reachable = [stored.namespace(), &status_writer.shared.home]
                .map(|namespace| cache.list(Kind::LIBRARY, Some(namespace)));
            let sources = Some((
                stored.generation(),
                reachable.concat().iter().map(|library| library.version()).collect::<Vec<_>>(),
            ));
            let is_new = std::mem::replace(&mut rendered, sources.clone()) != sources;
            for cause in self.causes(is_new, &mut ticks, now) {
                // A failing render that changes what it watches must not spin.
                let pending = queue.entry(cause).or_insert(Pending {
                    due: now,
                    delays: Delays::new(FIRST_RETRY, LONGEST_RETRY),
                    fault: None,
                });
                pending.due = if is_new { now } else { pending.due.min(now + QUIET_WAIT) };
            }

            let next = queue
                .iter()
                .min_by_key(|(_, pending)| pending.due)
                .map(|(cause, pending)| (cause.clone(), pending.due));
            if let Some((cause, _)) = next.as_ref().filter(|(_, due)| *due <= now) {
                self.work(status_writer, &resource.spec, cause, &mut queue).await;
                sleep(RENDER_INTERVAL).await;
            }
            let fault = queue.values().find_map(|pending| pending.fault.as_ref());
            let is_shown = (fault.is_none() && !queue.is_empty()) || status_writer.show(fault).await;

            let due = queue
                .values()
                .map(|pending| pending.due)
                .chain(ticks.iter().copied())
                .chain((!is_shown).then(|| now + QUIET_WAIT))
                .min();
            let change = async {
                tokio::select! {
                    Ok(()) = self.wake.changed() => {}
                    _ = status_writer.latest.changed() => {}
                    _ = libraries.changed() => {}
                }
            };
            let _ =
                timeout(due.map_or(Duration::MAX, |due| due.saturating_duration_since(Instant::now())), change).await;
        }
    }

    async fn await_caches(&mut self, status_writer: &mut StatusWriter) -> Result<(), Fault> {
        let since = Instant::now();
        let mut raised = false;
        while let Some(obstacle) = self.caches.iter().find_map(Cache::obstacle) {
            if let Some(why) = self.caches.iter().filter(|cache| cache.is_overfull()).find_map(Cache::obstacle) {
                return Err(FaultType::DependencyConfiguration.of(why));
            }
            self.account.token().await.map_err(|why| FaultType::ServiceAccount.of(why))?;
            if since.elapsed() >= self.wiring.sync_timeout {
                let fault = FaultType::DependencyConfiguration
                    .of(format!("the caches did not sync within {:?}: {obstacle}", self.wiring.sync_timeout));
                if !std::mem::replace(&mut raised, true) {
                    status_writer.raise(&fault).await;
                }
                status_writer.show(Some(&fault)).await;
            } else if since.elapsed() >= QUIET_WAIT {
                status_writer.show(Some(&FaultType::WaitingForCacheSync.of(obstacle))).await;
            }
            let _ = timeout(QUIET_WAIT / 4, self.wake.changed()).await;
        }
        status_writer.measure(self.caches.iter().map(Cache::size));
        Ok(())
    }

    /// What has happened since the last call. With `everything`, all that could have.
    fn causes(&self, everything: bool, ticks: &mut [Instant], now: Instant) -> Vec<Cause> {
        let mut causes = Vec::from_iter(everything.then_some(Cause::Full));
        for (index, tick) in ticks.iter_mut().enumerate().filter(|(_, tick)| **tick <= now) {
            *tick = now + self.wiring.intervals[index].1;
            causes.push(Cause::Interval(index));
        }
        let mut changes: Vec<_> = self.caches.iter().map(Cache::take_changes).collect();
        for (index, &(_, cache)) in self.wiring.watches.iter().enumerate() {
            if everything {
                changes[cache].extend(self.caches[cache].objects().iter().flatten().map(|object| object.key()));
            }
            causes.extend(changes[cache].iter().map(|key| Cause::Watch(index, key.clone())));
        }
        causes
    }

    async fn work(
        &self,
        status_writer: &StatusWriter,
        spec: &ManagedSpec,
        cause: &Cause,
        queue: &mut BTreeMap<Cause, Pending>,
    ) {
        let Some(input) = self.input(cause) else { return };
        let Some(mut pending) = queue.remove(cause) else { return };
        METRICS.reconciles.get_or_create(&[("controller", "managed-resources")]).inc();
        let (result, read_trigger) = self.reconcile(status_writer, spec, &input).await;
        // Then this render was that of every trigger in the queue, and a thousand objects cost one.
        if !read_trigger {
            queue.clear();
        }
        let Err(fault) = result else { return };
        status_writer.raise(&fault).await;
        if let Cause::Watch(index, key) = cause
            && let cache = &self.caches[self.wiring.watches[*index].1]
            && let Some(object) = cache.get(key)
        {
            let (namespace, name) = status_writer.resource().key();
            status_writer
                .shared
                .reporter
                .warning(
                    &cache.resource,
                    &object,
                    fault.kind.as_str(),
                    &format!("ManagedResource {namespace}/{name}: {}", fault.message),
                )
                .await;
        }
        pending.due = Instant::now() + pending.delays.next();
        pending.fault = Some(fault);
        queue.insert(cause.clone(), pending);
    }

    /// The result, and whether it may depend on the trigger.
    async fn reconcile(
        &self,
        status_writer: &StatusWriter,
        spec: &ManagedSpec,
        input: &Input,
    ) -> (Result<(), Fault>, bool) {
        let shared = &status_writer.shared;
        let resource = status_writer.resource();
        let libraries = Libraries {
            handle: shared.handle.clone(),
            namespace: resource.namespace().into(),
            shared: shared.home.clone(),
            files: Arc::default(),
        };
        let (output, read_trigger) = match render(&shared.workers, &spec.template, input, &libraries).await {
            Ok(rendered) => rendered,
            Err(fault) => return (Err(fault), true),
        };
        let applier = Applier {
            client: &self.client,
            discovery: &self.discovery,
            namespace: resource.namespace(),
            name: resource.name(),
            options: &spec.apply_options,
        };
        let failures =
            timeout(APPLY, applier.apply(&output)).await.unwrap_or_else(|_| vec!["applying took too long".into()]);
        let result = match failures.is_empty() {
            true => Ok(()),
            false => Err(self
                .account
                .token()
                .await
                .map_or_else(|why| FaultType::ServiceAccount.of(why), |_| FaultType::Apply.of(failures.join("; ")))),
        };
        (result, read_trigger)
    }

    /// `None` if a cache has just fallen out of step.
    fn input(&self, cause: &Cause) -> Option<Input> {
        let context = self
            .wiring
            .context
            .iter()
            .map(|(name, cache)| Some((name.clone(), self.caches[*cache].objects()?)))
            .collect::<Option<_>>()?;
        Some(match cause {
            Cause::Full => Input { context, ..Input::default() },
            Cause::Interval(index) => {
                Input { context, trigger_name: Some(self.wiring.intervals[*index].0.clone()), trigger_data: None }
            }
            Cause::Watch(index, key) => {
                let (name, cache) = &self.wiring.watches[*index];
                let cache = &self.caches[*cache];
                let resource = &cache.resource;
                let data = TriggerData::new(&resource.api_version, &resource.kind, (&key.0, &key.1), cache.get(key));
                Input { context, trigger_name: Some(name.clone()), trigger_data: Some(data) }
            }
        })
    }
}
