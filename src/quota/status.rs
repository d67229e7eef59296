//! Writes one count into the status of a quota, and releases the reservations that will never be stored.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    sync::Arc,
    time::Duration,
};

use futures::{StreamExt, TryStreamExt, stream};
use k8s_openapi::jiff::Timestamp;
use kube::{
    Api, Client,
    api::{ListParams, PostParams},
};
use serde_json::json;

use super::{
    book::Book,
    coverage,
    item::kind_key,
    resource::{Reservation, SandboxQuota},
    usage,
    usage::Usage,
    watcher,
};
use crate::{
    cluster,
    cluster::{Backoff, ReconcileError, condition, write_status},
    engine::Manager,
    json::clip,
    objects::{Kind, Stored, is_dns_label, is_path_segment},
    resources::ResourceList,
};

const CONFLICTS: u32 = 10;
const READS_AT_ONCE: usize = 8;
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
    pub manager: Arc<Manager>,
    /// poolgate's own namespace.
    pub home: String,
    pub usage: Usage,
    pub reservation_ttl: Duration,
    /// The namespaces whose own Admissions could keep a creation waiting until its name is free again.
    pub can_hold_requests: HashSet<String>,
}

impl StatusWriter {
    /// `used` is what the usage gives for this version of the quota.
    pub async fn write(self: Arc<Self>, stored: Arc<Stored>, used: ResourceList) -> Progress {
        let write = async {
            match stored.decode::<Book>() {
                Ok(book) => self.write_status(book, &used).await,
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
            let message = format!("{fault}. Until this is fixed, the workloads that it may select cannot grow");
            let ready = condition(quota.json(), "Ready", false, "InvalidSpec", &message);
            write_status(&self.client, Kind::QUOTA, quota.json(), json!({"summary": summary, "conditions": [ready]}))
                .await?;
        }
        Ok(Progress::Settled)
    }

    async fn write_status(&self, mut book: Arc<Book>, used: &ResourceList) -> Result<Progress, ReconcileError> {
        let api = Api::<SandboxQuota>::all(self.client.clone());
        let released = self.released(book.quota().reservations()).await?;
        let generation = book.quota().metadata.generation;
        let uid = book.quota().metadata.uid.clone();
        let mut conflicts = 0;
        loop {
            let old = book.quota();
            let can_count = self.can_count(old);
            let mut quota = if can_count { self.usage.count(&book, used, &released) } else { old.clone() };
            let ready = coverage::ready(old, &self.manager, &self.usage.items, &self.home);
            if !can_count && ready.as_ref().is_none_or(|ready| ready.status == "True") {
                return Ok(Progress::Pending);
            }
            quota.status.get_or_insert_default().conditions = Vec::from_iter(ready);
            let mut quota = Book::from(quota).into_quota();
            let is_settled = can_count && quota.reservations().is_empty();
            let progress = if is_settled { Progress::Settled } else { Progress::Pending };
            let versions = if can_count { Some(self.versions_of(old)) } else { None };
            let has_other_kinds = versions.as_ref().is_some_and(|versions| {
                !versions.keys().eq(old.status.iter().flat_map(|status| status.counted_versions.keys()))
            });
            if quota.status == old.status && !has_other_kinds {
                return Ok(progress);
            }

            if let Some(versions) = versions {
                // An earlier leader may have counted pools that this cache has yet to see.
                let version = self.usage.snapshot.version;
                let counted =
                    old.status.as_ref().and_then(|old| old.counted_version.as_ref()?.parse().ok()).unwrap_or(0);
                if version < counted && !self.is_current().await? {
                    return Ok(Progress::Pending);
                }
                let status = quota.status.get_or_insert_default();
                status.counted_version = Some(version.max(counted).to_string());
                status.counted_versions = versions;
            }
            match api.replace_status(quota.name(), &PostParams::default(), &quota).await {
                Err(error) if cluster::code(&error) == Some(404) => return Ok(Progress::Settled),
                Err(error) if cluster::code(&error) == Some(409) && conflicts < CONFLICTS => conflicts += 1,
                Err(error) if cluster::code(&error) == Some(409) => return Ok(Progress::Pending),
                result => return Ok(result.map(|_| progress)?),
            }
            let Some(latest) = api.get_opt(quota.name()).await? else { return Ok(Progress::Settled) };
            if latest.metadata.generation != generation || latest.metadata.uid != uid {
                return Ok(Progress::Pending);
            }
            book = Arc::new(latest.into());
        }
    }

    /// Whether each of the quota's kinds has been listed, and seen as far as the last count saw it.
    fn can_count(&self, quota: &SandboxQuota) -> bool {
        let counted: HashMap<_, _> = quota.counted_versions().map(|(_, kind, version)| (kind, version)).collect();
        watcher::kinds_of(&self.manager, |family| quota.counts(family)).all(|versions| {
            let key = kind_key(versions[0].kind());
            self.usage.items.has_seen(&key, counted.get(key.as_str()).copied().unwrap_or(0))
        })
    }

    /// A version never falls, though a new listing may hold no object as late as it.
    fn versions_of(&self, quota: &SandboxQuota) -> BTreeMap<String, String> {
        let counted: HashMap<_, _> = quota.counted_versions().map(|(_, kind, version)| (kind, version)).collect();
        let kinds = self.usage.items.kinds.iter().filter(|(_, kind)| quota.counts(kind.family));
        let versions = kinds.map(|(key, kind)| {
            let version = kind.latest.max(counted.get(key.as_str()).copied().unwrap_or(0));
            (format!("{}/{key}", kind.family), version.to_string())
        });
        versions.collect()
    }

    /// The ids of the reservations that stand for nothing any more. No cache is trusted for that.
    async fn released(&self, reservations: &[Reservation]) -> Result<HashSet<String>, ReconcileError> {
        let now = Timestamp::now().as_second();
        // The time is stored in whole seconds, rounded down.
        let is_older =
            |reservation: &Reservation, age: Duration| now - reservation.time.0.as_second() > age.as_secs() as i64;
        let mut released = HashSet::new();
        let mut doubtful = Vec::new();
        for reservation in reservations {
            let has_expired = is_older(reservation, self.reservation_ttl);
            let has_lost_its_name = is_older(reservation, NAMESAKE_WAIT)
                && self.usage.has_namesake_of(reservation)
                && !self.can_hold_requests.contains(&reservation.namespace);
            if has_expired && (self.usage.has_priced_result_of(reservation) || !is_dns_label(&reservation.namespace)) {
                released.insert(reservation.id.clone());
            } else if has_expired || has_lost_its_name {
                doubtful.push(reservation);
            }
        }

        let mut reads =
            stream::iter(doubtful.into_iter().map(|reservation| self.read(reservation)).collect::<Vec<_>>())
                .buffer_unordered(READS_AT_ONCE);
        while let Some((reservation, live)) = reads.try_next().await? {
            let is_void = if is_older(reservation, self.reservation_ttl) {
                live.is_none_or(|live| !usage::follows(&live, reservation))
            } else {
                live.is_some_and(|live| live.uid() != reservation.uid)
            };
            if is_void {
                released.insert(reservation.id.clone());
            }
        }
        Ok(released)
    }

    /// The object that has the reservation's name. One of a kind that is no longer counted needs no reservation.
    async fn read<'r>(&self, reservation: &'r Reservation) -> kube::Result<(&'r Reservation, Option<Stored>)> {
        let kind = match &reservation.workload {
            Some(proposal) => self.usage.items.kinds.get(proposal.id.kind_key()).map(|watched| watched.kind),
            None => Some(Kind::POOL),
        };
        let Some(kind) = kind.filter(|_| !reservation.name.is_empty() && is_path_segment(&reservation.name)) else {
            return Ok((reservation, None));
        };
        let live = cluster::api(&self.client, &kind.resource(), &reservation.namespace).get(&reservation.name).await;
        Ok((reservation, cluster::found(live)?))
    }

    async fn is_current(&self) -> Result<bool, ReconcileError> {
        let pages = cluster::list_pages(cluster::api(&self.client, &Kind::POOL.resource(), ""), ListParams::default());
        let live: Vec<_> =
            pages.map_ok(|page| page.iter().map(|pool| pool.version()).collect::<Vec<_>>()).try_concat().await?;
        Ok(HashSet::<u64>::from_iter(live) == self.usage.snapshot.objects.iter().map(|pool| pool.version()).collect())
    }
}
