//! Writes one count into the status of a quota, and releases the reservations that will never be stored.

use std::{collections::HashSet, sync::Arc, time::Duration};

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
    pub is_registered: bool,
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

    async fn report_invalid(&self, stored: &Stored, fault: &str) -> Result<Progress, ReconcileError> {
        let quota = stored.object().map_err(ReconcileError::other)?;
        let message = format!("{fault}. Until this is fixed, the workloads that it may select cannot grow");
        let ready = condition(quota.json(), "Ready", false, "InvalidSpec", &message);
        let status = json!({"summary": format!("invalid: {}", clip(fault, 512)), "conditions": [ready]});
        write_status(&self.client, Kind::QUOTA, quota.json(), status).await?;
        Ok(Progress::Settled)
    }

    async fn write_status(&self, mut book: Arc<Book>, used: &ResourceList) -> Result<Progress, ReconcileError> {
        let api = Api::<SandboxQuota>::all(self.client.clone());
        let released = self.released(book.quota().reservations()).await?;
        let spec_of = |quota: &SandboxQuota| (quota.metadata.uid.clone(), quota.metadata.generation);
        let counted_spec = spec_of(book.quota());
        for _ in 0..CONFLICTS {
            let (quota, progress) = self.next_version(&book, used, &released).await?;
            let Some(quota) = quota else { return Ok(progress) };
            match api.replace_status(quota.name(), &PostParams::default(), &quota).await {
                Err(error) if cluster::code(&error) == Some(404) => return Ok(Progress::Settled),
                Err(error) if cluster::code(&error) == Some(409) => {}
                result => return Ok(result.map(|_| progress)?),
            }
            match api.get_opt(quota.name()).await? {
                Some(latest) if spec_of(&latest) == counted_spec => book = Arc::new(latest.into()),
                Some(_) => break,
                None => return Ok(Progress::Settled),
            }
        }
        Ok(Progress::Pending)
    }

    /// The quota to write, if there is anything new to say.
    async fn next_version(
        &self,
        book: &Book,
        used: &ResourceList,
        released: &HashSet<String>,
    ) -> Result<(Option<SandboxQuota>, Progress), ReconcileError> {
        let old = book.quota();
        let ready = coverage::ready(old, &self.manager, &self.usage.items, &self.home, self.is_registered);
        let with_ready = |mut quota: SandboxQuota| {
            quota.status.get_or_insert_default().conditions = Vec::from_iter(ready.clone());
            Book::from(quota).into_quota()
        };
        if !self.can_count(old) {
            let has_fault = ready.as_ref().is_some_and(|ready| ready.status == "False");
            let quota = Some(with_ready(old.clone())).filter(|quota| has_fault && quota.status != old.status);
            return Ok((quota, Progress::Pending));
        }

        let mut quota = with_ready(self.usage.count(book, used, released));
        let progress = if quota.reservations().is_empty() { Progress::Settled } else { Progress::Pending };
        let is_unchanged = quota.status == old.status;
        let status = quota.status.get_or_insert_default();
        let versions = self.usage.versions(old);
        if is_unchanged && versions.has_kinds_of(&status.counted_versions) {
            return Ok((None, progress));
        }

        // An earlier leader may have counted pools that this cache has yet to see.
        let version = self.usage.snapshot.version;
        let counted = status.counted_version.as_ref().and_then(|counted| counted.parse().ok()).unwrap_or(0);
        if version < counted && !self.is_current().await? {
            return Ok((None, Progress::Pending));
        }
        status.counted_version = Some(version.max(counted).to_string());
        status.counted_versions = versions;
        Ok((Some(quota), progress))
    }

    /// Whether each of the quota's kinds has been listed, and seen as far as the last count saw it.
    fn can_count(&self, quota: &SandboxQuota) -> bool {
        watcher::kinds_of(&self.manager, |family| quota.counts(family)).all(|versions| {
            let key = kind_key(versions[0].kind());
            let counted =
                quota.status.as_ref().map_or(0, |status| status.counted_versions.of_kind(&key, quota.version()));
            self.usage.items.has_seen(&key, counted)
        })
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
