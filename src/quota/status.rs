//! Writes one count into the status of a quota, and releases the reservations that will never be stored.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    sync::Arc,
    time::Duration,
};

use futures::TryStreamExt;
use k8s_openapi::jiff::Timestamp;
use kube::{
    Api, Client,
    api::{ListParams, PostParams},
};
use serde_json::json;

use super::{
    resource::{Reservation, SandboxQuota},
    usage,
    usage::Usage,
};
use crate::{
    cluster,
    cluster::{Backoff, ReconcileError, condition, write_status},
    json::clip,
    objects::{Kind, Stored, is_dns_label},
};

const CONFLICTS: u32 = 10;
const AFTER_FAILURE: Duration = Duration::from_secs(2);
/// By now the API server has nearly always answered a creation whose name was taken.
const NAMESAKE_WAIT: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Progress {
    Settled,
    /// There is something to look at again, even if nothing changes.
    Pending,
}

pub(super) struct StatusWriter {
    pub client: Client,
    pub usage: Usage,
    pub reservation_ttl: Duration,
    /// The namespaces whose own Admissions could keep a creation waiting until its name is free again.
    pub can_hold_requests: HashSet<String>,
}

impl StatusWriter {
    pub async fn write(self: Arc<Self>, stored: Arc<Stored>) -> Progress {
        let write = async {
            match stored.decode::<SandboxQuota>() {
                Ok(quota) => self.write_status(SandboxQuota::clone(&quota)).await,
                Err(fault) => self.report_invalid(&stored, &fault).await,
            }
        };
        let progress = Backoff::new("quota").attempt(write).await;
        if progress.is_none() {
            tokio::time::sleep(AFTER_FAILURE).await;
        }
        progress.unwrap_or(Progress::Pending)
    }

    /// The summary decides, since a CRD from an earlier release drops the condition.
    async fn report_invalid(&self, stored: &Stored, fault: &str) -> Result<Progress, ReconcileError> {
        let quota = stored.object().map_err(ReconcileError::other)?;
        let summary = format!("invalid: {}", clip(fault, 512));
        if quota.view().get("status").get("summary") != summary.as_str() {
            let message = format!("{fault}. Until this is fixed, the pools that it may select cannot grow");
            let ready = condition(quota.json(), "Ready", false, "InvalidSpec", &message);
            write_status(&self.client, Kind::QUOTA, quota.json(), json!({"summary": summary, "conditions": [ready]}))
                .await?;
        }
        Ok(Progress::Settled)
    }

    async fn write_status(&self, mut quota: SandboxQuota) -> Result<Progress, ReconcileError> {
        let api = Api::<SandboxQuota>::all(self.client.clone());
        let released = self.released(quota.reservations()).await?;
        let version = self.usage.snapshot.version;
        let mut conflicts = 0;
        loop {
            let old = quota.status.clone();
            self.usage.count(&mut quota, &released);
            let progress = if quota.reservations().is_empty() { Progress::Settled } else { Progress::Pending };
            if quota.status == old {
                return Ok(progress);
            }

            // An earlier leader may have counted pools that this cache has yet to see.
            let counted = old.and_then(|old| old.counted_version?.parse().ok()).unwrap_or(0);
            if version < counted && !self.is_current().await? {
                return Ok(Progress::Pending);
            }
            quota.status.get_or_insert_default().counted_version = Some(version.max(counted).to_string());
            match api.replace_status(quota.name(), &PostParams::default(), &quota).await {
                Err(error) if cluster::code(&error) == Some(404) => return Ok(Progress::Settled),
                Err(error) if cluster::code(&error) == Some(409) && conflicts < CONFLICTS => conflicts += 1,
                Err(error) if cluster::code(&error) == Some(409) => return Ok(Progress::Pending),
                result => return Ok(result.map(|_| progress)?),
            }
            let Some(latest) = api.get_opt(quota.name()).await? else { return Ok(Progress::Settled) };
            quota = latest;
        }
    }

    /// The ids of the reservations that stand for nothing any more. No cache is trusted for that.
    async fn released(&self, reservations: &[Reservation]) -> Result<HashSet<String>, ReconcileError> {
        let now = Timestamp::now().as_second();
        // The time is stored in whole seconds, rounded down.
        let is_older =
            |reservation: &Reservation, age: Duration| now - reservation.time.0.as_second() > age.as_secs() as i64;
        let mut released = HashSet::new();
        let mut doubtful = BTreeMap::<&str, Vec<&Reservation>>::new();
        for reservation in reservations {
            let has_expired = is_older(reservation, self.reservation_ttl);
            let has_lost_its_name = is_older(reservation, NAMESAKE_WAIT)
                && self.usage.has_namesake_of(reservation)
                && !self.can_hold_requests.contains(&reservation.namespace);
            if has_expired && (self.usage.has_priced_result_of(reservation) || !is_dns_label(&reservation.namespace)) {
                released.insert(reservation.id.clone());
            } else if has_expired || has_lost_its_name {
                doubtful.entry(&reservation.namespace).or_default().push(reservation);
            }
        }

        for (namespace, reservations) in doubtful {
            let pools = cluster::api(&self.client, &Kind::POOL.resource(), namespace);
            let pools: Vec<_> = cluster::list_pages(pools, ListParams::default()).try_concat().await?;
            let pools: HashMap<_, _> = pools.iter().map(|pool| (pool.name(), pool)).collect();
            for reservation in reservations {
                let live = pools.get(reservation.name.as_str());
                let is_void = if is_older(reservation, self.reservation_ttl) {
                    live.is_none_or(|live| !usage::follows(live, reservation))
                } else {
                    live.is_some_and(|live| live.uid() != reservation.uid)
                };
                if is_void {
                    released.insert(reservation.id.clone());
                }
            }
        }
        Ok(released)
    }

    async fn is_current(&self) -> Result<bool, ReconcileError> {
        let pages = cluster::list_pages(cluster::api(&self.client, &Kind::POOL.resource(), ""), ListParams::default());
        let live: Vec<_> =
            pages.map_ok(|page| page.iter().map(|pool| pool.version()).collect::<Vec<_>>()).try_concat().await?;
        Ok(HashSet::<u64>::from_iter(live) == self.usage.snapshot.objects.iter().map(|pool| pool.version()).collect())
    }
}
