//! Keeps the status of each quota in step with its count.
//!
//! Invariant: a quota that cannot be read or written holds up no other.

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
    time::Duration,
};

use futures::{
    FutureExt, StreamExt,
    future::{BoxFuture, OptionFuture},
    stream::FuturesUnordered,
};
use kube::{
    Client,
    api::{Patch, PatchParams},
};
use serde_json::json;
use tokio::{
    sync::watch,
    time::{Instant, sleep, sleep_until},
};

use super::{
    gauges, ready,
    ready::{NOT_REGISTERED, NOT_ROUTED, Setup},
    status::{History, Outlook},
};
use crate::{
    cluster,
    cluster::{Backoff, ReconcileError},
    engine::Manager,
    metrics::METRICS,
    objects::Kind,
    quota::{
        resource::{QuotaSnapshot, QuotaStatus},
        routing::NamespaceTerms,
        state::{Counter, Quotas, State},
        sync::replace_status,
    },
    scheduling,
};

/// Gathers a burst of changes into one pass.
const BATCH: Duration = Duration::from_millis(10);
/// Between two writes of a quota. Each makes some replica's write of the ledger conflict.
const PAUSE: Duration = Duration::from_millis(40);
/// The same while the reservations leave plenty of room, so that no request is likely to wait for the count.
const LONG_PAUSE: Duration = Duration::from_millis(700);
/// The same where one namespace or user may be near its own limit all the while.
const SHARES_PAUSE: Duration = Duration::from_millis(200);
/// For a quota that waits for a watch, for a timeout, or for the API server to take a write.
const SOON: Duration = Duration::from_millis(500);
/// How long the first count of a spec waits for the webhooks of its namespaces.
const ROUTING: Duration = Duration::from_secs(2);
const WRITES_AT_ONCE: usize = 16;

#[derive(Clone)]
pub(crate) struct QuotaController {
    pub client: Client,
    pub manager: watch::Receiver<Arc<Manager>>,
    /// The API server's request timeout: no request can still be stored after this long.
    pub reservation_ttl: Duration,
    /// Whether the API server calls us. It is taken to, if someone else registers the webhooks.
    pub is_registered: watch::Receiver<bool>,
    /// What the webhook configurations were last seen to cover. `None` if someone else registers them.
    pub routed: Option<watch::Receiver<NamespaceTerms>>,
}

/// What the controller keeps for one quota.
#[derive(Default)]
struct Track {
    history: History,
    /// When to look at it again.
    due: Option<Instant>,
    next_write: Option<Instant>,
    is_writing: bool,
    unrouted_since: Option<Instant>,
}

#[derive(Default)]
struct Term {
    tracks: HashMap<String, Track>,
    writes: FuturesUnordered<BoxFuture<'static, (String, Option<Arc<QuotaSnapshot>>)>>,
    /// Until then, the CRD is taken to drop the fields that it dropped from the last write.
    crd_outdated_until: Option<Instant>,
}

/// What the counter remembers for a leader holds for one term only.
struct Leading(Arc<Quotas>);

impl Drop for Leading {
    fn drop(&mut self) {
        self.0.lock().counter = Counter::default();
    }
}

impl QuotaController {
    pub async fn run(mut self) {
        let leading = Leading(Quotas::of(self.manager.borrow().handle().cache()));
        let quotas = &leading.0;
        let _gauges = cluster::spawn(gauges::follow(quotas.clone()));
        let has_changes = quotas.lock().signals.counter.clone();
        drop(METRICS.reconcile_errors.get_or_create(&[("controller", "quota")]));
        let mut term = Term::default();
        loop {
            METRICS.reconciles.get_or_create(&[("controller", "quota")]).inc();
            let manager = self.manager.borrow_and_update().clone();
            scheduling::blocking(|| self.pass(&mut term, quotas, &manager));
            let has_slot = term.writes.len() < WRITES_AT_ONCE;
            let due =
                term.tracks.values().filter(|track| has_slot && !track.is_writing).filter_map(|track| track.due).min();
            let routes = self.routed.as_mut().map(watch::Receiver::changed);
            tokio::select! {
                () = has_changes.notified() => sleep(BATCH).await,
                Some(()) = OptionFuture::from(due.map(sleep_until)) => {}
                Some((name, written)) = term.writes.next() => term.end_write(&mut quotas.lock(), &name, written.as_deref()),
                Ok(()) = self.manager.changed() => term.look_at_all(),
                Ok(()) = self.is_registered.changed() => term.look_at_all(),
                Some(Ok(())) = OptionFuture::from(routes) => term.look_at_all(),
            }
        }
    }

    fn pass(&self, term: &mut Term, quotas: &Arc<Quotas>, manager: &Manager) {
        let now = Instant::now();
        let is_watching = manager.handle().cache().is_fresh();
        term.count(&mut quotas.lock(), now);
        let is_due = |track: &Track| !track.is_writing && track.due.is_some_and(|due| due <= now);
        let due: BTreeSet<_> =
            term.tracks.iter().filter(|(_, track)| is_due(track)).map(|(name, _)| name.clone()).collect();
        for name in due {
            if term.writes.len() >= WRITES_AT_ONCE {
                return;
            }
            let mut state = quotas.lock();
            term.count(&mut state, now);
            let Some(quota) = state.directory.quota(&name).cloned() else {
                term.tracks.remove(&name);
                continue;
            };
            let Some(status) = self.look(term, &mut state, &quota, manager, is_watching, now) else { continue };
            let write = write(self.client.clone(), quotas.clone(), quota, status);
            term.writes.push(cluster::spawn(write).map(|written| (name, written.ok().flatten())).boxed());
        }
    }

    /// The status to write, if there is anything new to say.
    fn look(
        &self,
        term: &mut Term,
        state: &mut State,
        quota: &QuotaSnapshot,
        manager: &Manager,
        is_watching: bool,
        now: Instant,
    ) -> Option<QuotaStatus> {
        let track = term.tracks.get_mut(&quota.name)?;
        track.due = None;
        let is_registered = *self.is_registered.borrow();
        let has_reason = |reason| quota.status.conditions.iter().any(|ready| ready.reason == reason);
        let outlook = Outlook {
            now,
            reservation_ttl: self.reservation_ttl,
            is_watching: is_watching && state.inventory.kinds.needed_by(quota).all(|(_, kind)| !kind.is_lost),
            was_unenforced: has_reason(NOT_REGISTERED),
        };
        // A new leader knows of no routes at first, so a quota that has had its own is not doubted.
        let is_in_doubt = !quota.is_counted() || has_reason(NOT_ROUTED);
        let is_unrouted = is_registered && is_in_doubt && !self.is_routed(quota, manager);
        track.unrouted_since = is_unrouted.then(|| track.unrouted_since.unwrap_or(now));
        let status = track.history.next_status(state, quota, outlook);
        let Some(mut status) = status.filter(|_| track.unrouted_since.is_none_or(|since| now - since > ROUTING)) else {
            track.look_by(now + SOON / 5);
            return None;
        };
        let is_crd_outdated = term.crd_outdated_until.is_some() && quota.has_old_status();
        let setup = Setup { manager, is_registered, is_unrouted, adds_routes: self.routed.is_some(), is_crd_outdated };
        status.conditions = Vec::from_iter(ready::condition(state, quota, state.counter.get(&quota.name)?, &setup));
        if track.history.is_pending(quota) || is_crd_outdated {
            track.look_by(now + SOON);
        }

        let count = state.counter.get_mut(&quota.name)?;
        let old = &quota.status;
        let has_news = if is_crd_outdated && term.crd_outdated_until > Some(now) {
            (&status.used, &status.conditions) != (&old.used, &old.conditions)
        } else if count.is_active && !old.reservations.is_empty() {
            status != *old
        } else {
            let has_other_kinds = status.counted_versions.keys().ne(old.counted_versions.keys());
            has_other_kinds || QuotaStatus { counted_versions: old.counted_versions.clone(), ..status.clone() } != *old
        };
        if !has_news {
            return None;
        }
        if let Some(time) = track.next_write.filter(|time| now < *time) {
            track.look_by(time);
            return None;
        }
        let reserved = quota.reserved();
        let has_plenty = !reserved.is_zero() && quota.budget().room(false).covers(&reserved.times(4));
        let pause = match (has_plenty, quota.has_shares()) {
            (false, _) => PAUSE,
            (true, true) => SHARES_PAUSE,
            (true, false) => LONG_PAUSE,
        };
        track.next_write = Some(now + pause);
        track.is_writing = true;
        count.is_active = false;
        Some(status)
    }

    fn is_routed(&self, quota: &QuotaSnapshot, manager: &Manager) -> bool {
        self.routed.as_ref().is_none_or(|routed| routed.borrow().covers(quota, &manager.chain.workloads))
    }
}

impl Term {
    fn count(&mut self, state: &mut State, now: Instant) {
        state.count();
        state.counter.take_outdated().into_iter().for_each(|name| self.tracks.entry(name).or_default().look_by(now));
    }

    fn look_at_all(&mut self) {
        self.tracks.values_mut().for_each(|track| track.look_by(Instant::now()));
    }

    /// `written` is `None` unless the write has landed.
    fn end_write(&mut self, state: &mut State, name: &str, written: Option<&QuotaSnapshot>) {
        let now = Instant::now();
        match (written, state.counter.get_mut(name)) {
            (Some(written), _) => self.crd_outdated_until = written.has_old_status().then(|| now + 20 * SOON),
            (None, Some(count)) => count.is_active = true,
            (None, None) => {}
        }
        if let Some(track) = self.tracks.get_mut(name) {
            track.is_writing = false;
            track.next_write = track.next_write.filter(|_| written.is_some());
            track.look_by(now);
        }
    }
}

impl Track {
    fn look_by(&mut self, time: Instant) {
        self.due = Some(self.due.map_or(time, |due| due.min(time)));
    }
}

/// Returns the quota as it was written, unless someone else wrote first or the write failed.
async fn write(
    client: Client,
    quotas: Arc<Quotas>,
    quota: Arc<QuotaSnapshot>,
    status: QuotaStatus,
) -> Option<Arc<QuotaSnapshot>> {
    let write = async {
        if !quota.needs_migration || quota.fault.is_some() {
            return replace_status(&client, &quotas, &quota, status).await;
        }
        // The spec has to say what it meant before the status loses the sign of its age.
        let patch = json!({"metadata": {"resourceVersion": quota.version.to_string()}, "spec": {"workloads": quota.spec.workloads}});
        let api = cluster::api(&client, &Kind::QUOTA.resource(), "");
        api.patch(&quota.name, &PatchParams::default(), &Patch::Merge(patch)).await?;
        tracing::info!(quota = quota.name, "set spec.workloads to [scitix], which is all that it counted before");
        sleep(PAUSE).await;
        Ok::<_, ReconcileError>(None)
    };
    let written = Backoff::new("quota").attempt(write).await;
    if written.is_none() {
        sleep(SOON).await;
    }
    written.flatten()
}
