//! Counts what the pools cost, and turns each SandboxQuota's reservations into usage.

mod count;

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
    time::Duration,
};

pub(crate) use count::Census;
use futures::{TryStreamExt, future::select_all};
use k8s_openapi::jiff::Timestamp;
use kube::{
    Api, Client,
    api::{ListParams, PostParams},
};
use tokio::{sync::watch, time::Instant};

use super::{PassError, Passes};
use crate::{
    api::{
        Kind, is_dns_label, is_dns_name,
        quota::{Reservation, SandboxQuota},
    },
    cluster,
    framework::{Manager, Snapshot},
    resources::PodCost,
};

/// Replicas and prices by a pool's uid and version. They hold until the chain or one of `PRICING` changes.
type Prices = HashMap<(String, u64), (u32, PodCost)>;

const PRICING: [Kind; 2] = [Kind::LIMIT_RANGE, Kind::RUNTIME_CLASS];
const COUNTED: [Kind; 4] = [Kind::POOL, Kind::QUOTA, Kind::NAMESPACE, Kind::POD];

#[derive(Clone)]
pub(crate) struct Counter {
    pub client: Client,
    pub manager: watch::Receiver<Arc<Manager>>,
    /// The API server's request timeout: no request can still be stored after this long.
    pub reservation_ttl: Duration,
}

#[derive(Default)]
struct Memory {
    prices: Prices,
    /// The cache is known to be at least this fresh, whatever versions it has seen.
    verified: u64,
}

impl Counter {
    pub async fn run(mut self) {
        let cache = self.manager.borrow().handle().cache().clone();
        let mut changes: Vec<_> = PRICING.into_iter().chain(COUNTED).map(|kind| cache.changes(kind)).collect();
        let (mut passes, mut memory, mut repriced) = (Passes::new("quota"), Memory::default(), false);
        loop {
            let pricing = changes[..PRICING.len()].iter().any(|changes| changes.has_changed().unwrap_or(false));
            if repriced || pricing || self.manager.has_changed().unwrap_or(false) {
                memory.prices.clear();
            }
            changes.iter_mut().for_each(watch::Receiver::mark_unchanged);
            let manager = self.manager.borrow_and_update().clone();

            let mut effort = Duration::ZERO;
            // A chain that is being loaded may have had its quotas listed before the rest.
            let due = match cache.len(Kind::QUOTA) > 0 && COUNTED.into_iter().all(|kind| cache.is_synced(kind)) {
                true => passes.run(self.pass(&manager, &mut memory, &mut effort)).await.flatten(),
                false => None,
            };
            // Pods change all the time in a large cluster. Counting takes at most a tenth of a core.
            let least = (effort * 10).clamp(Duration::from_millis(25), Duration::from_secs(2));
            let any = select_all(changes.iter_mut().map(|changes| Box::pin(changes.changed())));
            let change = async {
                tokio::select! {
                    (_, index, _) = any => index < PRICING.len(),
                    _ = self.manager.changed() => true,
                }
            };
            repriced = passes.rest(least, due, change).await.unwrap_or(false);
        }
    }

    /// Returns how soon to look again even if nothing changes.
    async fn pass(
        &self,
        manager: &Manager,
        memory: &mut Memory,
        effort: &mut Duration,
    ) -> Result<Option<Duration>, PassError> {
        const SOON: Option<Duration> = Some(Duration::from_millis(500));
        let (cache, started) = (manager.handle().cache(), Instant::now());
        let Some(snapshot) = cache.snapshot(Kind::POOL) else { return Ok(SOON) };
        let census = Census::take(manager, &snapshot, &mut memory.prices).await.map_err(PassError::other)?;
        *effort = started.elapsed();

        let (mut due, mut failure) = (None, Ok(()));
        for stored in cache.list(Kind::QUOTA, None) {
            let quota =
                stored.parse().map_err(|fault| PassError::other(SandboxQuota::unreadable(stored.name(), &fault)));
            match async { self.settle(quota?, &census, &snapshot, memory).await }.await {
                Ok(true) => {}
                Ok(false) => due = SOON,
                Err(error) => failure = Err(error),
            }
        }
        failure.map(|()| due)
    }

    /// Returns whether the quota is left with nothing to wait for.
    async fn settle(
        &self,
        mut quota: SandboxQuota,
        census: &Census,
        snapshot: &Snapshot,
        memory: &mut Memory,
    ) -> Result<bool, PassError> {
        let api = Api::<SandboxQuota>::all(self.client.clone());
        let mut conflicts = 0;
        loop {
            let old = quota.status.clone().unwrap_or_default();
            let mut abandoned = HashSet::new();
            for reservation in old.reservations.iter().filter(|reservation| self.has_expired(reservation)) {
                if self.is_abandoned(reservation, census).await? {
                    abandoned.insert(reservation.id.as_str());
                }
            }
            let mut status = census.status(&quota, |reservation| abandoned.contains(reservation.id.as_str()));
            let is_idle = status.reservations.is_empty();
            if status == old {
                return Ok(is_idle);
            }

            // An earlier leader may have counted pools that this cache has yet to see.
            let counted = old.counted_version.as_deref().and_then(|version| version.parse().ok()).unwrap_or(0);
            if snapshot.version.max(memory.verified) < counted {
                if !self.is_current(snapshot).await? {
                    return Ok(false);
                }
                memory.verified = counted;
            }
            status.counted_version = Some(snapshot.version.max(counted).to_string());
            quota.status = Some(status);
            match api.replace_status(quota.name(), &PostParams::default(), &quota).await {
                Err(error) if cluster::code(&error) == Some(404) => return Ok(true),
                Err(error) if cluster::code(&error) == Some(409) && conflicts < 10 => conflicts += 1,
                result => return Ok(result.map(|_| is_idle)?),
            }
            let Some(latest) = api.get_opt(quota.name()).await? else { return Ok(true) };
            quota = latest;
        }
    }

    fn has_expired(&self, reservation: &Reservation) -> bool {
        // The time is stored in whole seconds, rounded down.
        Timestamp::now().as_second() - reservation.time.0.as_second() > self.reservation_ttl.as_secs() as i64
    }

    /// For a reservation that has expired: whether the count now covers all that it could stand for.
    async fn is_abandoned(&self, reservation: &Reservation, census: &Census) -> Result<bool, PassError> {
        if census.has_seen_result_of(reservation)
            || !is_dns_name(&reservation.name)
            || !is_dns_label(&reservation.namespace)
        {
            return Ok(true);
        }
        let live =
            cluster::api(&self.client, &Kind::POOL.resource(), &reservation.namespace).get(&reservation.name).await;
        Ok(cluster::found(live)?.is_none_or(|live| !count::follows(&live, reservation)))
    }

    async fn is_current(&self, snapshot: &Snapshot) -> Result<bool, PassError> {
        let pages = cluster::list_pages(cluster::api(&self.client, &Kind::POOL.resource(), ""), ListParams::default());
        let live: Vec<_> =
            pages.map_ok(|page| page.iter().map(|pool| pool.version()).collect::<Vec<_>>()).try_concat().await?;
        Ok(HashSet::<u64>::from_iter(live) == snapshot.objects.iter().map(|pool| pool.version()).collect())
    }
}
