//! Counts what the workloads cost, and turns each SandboxQuota's reservations into usage.
//!
//! Invariant: a quota that cannot be read or written, and a pool that cannot be priced, hold up no other.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
    time::Duration,
};

use futures::{
    FutureExt, StreamExt,
    future::{BoxFuture, select_all},
    stream::FuturesUnordered,
};
use k8s_openapi::jiff::Timestamp;
use kube::Client;
use tokio::{
    sync::watch,
    time::{Instant, timeout_at},
};

use super::{
    book::Book,
    gauges::Gauges,
    inventory::Inventory,
    prices::Prices,
    status::{Progress, StatusWriter},
    usage::{Usage, total},
    views::Counts,
};
use crate::{
    cluster,
    cluster::{Backoff, ReconcileError},
    engine::Manager,
    objects::{Kind, Stored},
    resources::ResourceList,
    scheduling,
    store::Cache,
};

const PRICING: [Kind; 2] = [Kind::LIMIT_RANGE, Kind::RUNTIME_CLASS];
const COUNTED: [Kind; 4] = [Kind::POOL, Kind::QUOTA, Kind::NAMESPACE, Kind::POD];
const SOON: Duration = Duration::from_millis(500);
/// A tenant may give any time for an expiry.
const LATER: Duration = Duration::from_secs(3600);
/// In a burst, each count would make some replica's write of the ledger conflict. So the next one waits this long for
/// each reservation, up to [`SOON`].
const PAUSE_EACH: Duration = Duration::from_millis(10);
const WRITES_AT_ONCE: usize = 16;
/// How long a pass waits for its writes, before it leaves them to finish by themselves.
const PATIENCE: Duration = Duration::from_millis(250);
/// The longest that a webhook can hold a request.
const WEBHOOK_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Clone)]
pub(crate) struct QuotaController {
    pub client: Client,
    pub manager: watch::Receiver<Arc<Manager>>,
    /// poolgate's own namespace.
    pub home: String,
    /// The API server's request timeout: no request can still be stored after this long.
    pub reservation_ttl: Duration,
    /// Whether the API server calls us. It is taken to, if someone else registers the webhooks.
    pub is_registered: watch::Receiver<bool>,
    /// For the views.
    pub counts: watch::Sender<Counts>,
}

#[derive(Default)]
struct State {
    prices: Prices,
    /// The quotas that are being written, and their writes.
    busy: HashSet<String>,
    writes: FuturesUnordered<BoxFuture<'static, (String, Progress)>>,
    /// When each namespace last had an Admission. `None` for one that has one now.
    admissions: HashMap<String, Option<Instant>>,
}

impl QuotaController {
    pub async fn run(mut self) {
        let cache = self.manager.borrow().handle().cache().clone();
        let watched = PRICING.into_iter().chain(COUNTED).chain([Kind::ADMISSION]);
        let mut changes: Vec<_> = watched.map(|kind| cache.changes(kind)).collect();
        changes.push(Inventory::of(&cache).changes());
        let mut backoff = Backoff::new("quota");
        let mut state = State::default();
        let mut gauges = Gauges::default();
        let mut repriced = false;
        loop {
            let pricing = changes[..PRICING.len()].iter().any(|changes| changes.has_changed().unwrap_or(false));
            if repriced || pricing || self.manager.has_changed().unwrap_or(false) {
                state.prices.invalidate();
            }
            changes.iter_mut().for_each(watch::Receiver::mark_unchanged);
            let manager = self.manager.borrow_and_update().clone();
            state.note_admissions(&cache, Instant::now());
            gauges.set(&cache);

            let mut effort = Duration::ZERO;
            // A chain that is being loaded may have had its quotas listed before the rest.
            let due = match cache.len(Kind::QUOTA) > 0 && COUNTED.into_iter().all(|kind| cache.is_synced(kind)) {
                true => backoff.run(self.pass(&manager, &mut state, &mut effort)).await.flatten(),
                false => None,
            };
            // Pods change all the time in a large cluster. Counting takes at most a tenth of a core.
            let least = (effort * 10).max(pause(&cache)).clamp(Duration::from_millis(25), Duration::from_secs(2));
            let any = select_all(changes.iter_mut().map(|changes| Box::pin(changes.changed())));
            let change = async {
                tokio::select! {
                    (_, index, _) = any => index < PRICING.len(),
                    _ = self.manager.changed() => true,
                    Ok(()) = self.is_registered.changed() => false,
                }
            };
            repriced = backoff.wait(least, due, change).await.unwrap_or(false);
        }
    }

    /// Returns how soon to look again even if nothing changes.
    async fn pass(
        &self,
        manager: &Arc<Manager>,
        state: &mut State,
        effort: &mut Duration,
    ) -> Result<Option<Duration>, ReconcileError> {
        let cache = manager.handle().cache();
        let started = Instant::now();
        let Some(snapshot) = cache.snapshot(Kind::POOL) else { return Ok(Some(SOON)) };
        let usage = Usage::take(manager, snapshot, &mut state.prices).await;
        let mut by_namespace = Counts::default();
        let count = |quota: Arc<Stored>| {
            let Ok(book) = quota.decode::<Book>() else { return (quota, ResourceList::default()) };
            let shares = usage.shares(book.quota());
            let used = total(book.quota(), shares.values());
            by_namespace.insert(&quota, shares);
            (quota, used)
        };
        let counts: Vec<_> = scheduling::blocking(|| cache.list(Kind::QUOTA, None).into_iter().map(count).collect());
        self.counts.send_if_modified(|known| std::mem::replace(known, by_namespace) != *known);
        *effort = started.elapsed();

        let next_expiry = usage.next_expiry();
        let mut is_settled = usage.is_exact();
        while let Some(Some((quota, _))) = state.writes.next().now_or_never() {
            state.busy.remove(&quota);
        }
        let writer = Arc::new(StatusWriter {
            client: self.client.clone(),
            manager: manager.clone(),
            home: self.home.clone(),
            is_registered: *self.is_registered.borrow(),
            usage,
            reservation_ttl: self.reservation_ttl,
            can_hold_requests: state.admissions.keys().cloned().collect(),
        });
        for (quota, used) in counts {
            if state.writes.len() >= WRITES_AT_ONCE {
                is_settled &= state.finish_one().await == Some(Progress::Settled);
            }
            let name = quota.name().to_owned();
            if state.busy.insert(name.clone()) {
                let write = cluster::spawn(writer.clone().write(quota, used));
                state.writes.push(write.map(|progress| (name, progress.unwrap_or(Progress::Pending))).boxed());
            } else {
                is_settled = false;
            }
        }
        let patience = Instant::now() + PATIENCE;
        while let Ok(Some(progress)) = timeout_at(patience, state.finish_one()).await {
            is_settled &= progress == Progress::Settled;
        }
        if !is_settled || !state.busy.is_empty() {
            return Ok(Some(SOON));
        }
        Ok(next_expiry
            .map(|time| Timestamp::now().duration_until(time).try_into().unwrap_or(Duration::ZERO).min(LATER)))
    }
}

fn pause(cache: &Cache) -> Duration {
    let books = cache.list(Kind::QUOTA, None).into_iter().filter_map(|quota| quota.decode::<Book>().ok());
    let reservations = books.map(|book| book.quota().reservations().len()).max().unwrap_or(0);
    PAUSE_EACH.saturating_mul(reservations.try_into().unwrap_or(u32::MAX)).min(SOON)
}

impl State {
    async fn finish_one(&mut self) -> Option<Progress> {
        let (quota, progress) = self.writes.next().await?;
        self.busy.remove(&quota);
        Some(progress)
    }

    /// An Admission that has been deleted may still be holding a request.
    fn note_admissions(&mut self, cache: &Cache, now: Instant) {
        self.admissions.retain(|_, gone| now - *gone.get_or_insert(now) < WEBHOOK_TIMEOUT);
        for admission in cache.list(Kind::ADMISSION, None) {
            self.admissions.insert(admission.namespace().to_owned(), None);
        }
    }
}
