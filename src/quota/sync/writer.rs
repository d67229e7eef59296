//! Writes this replica's reservations, and finds out what became of the requests that were never seen stored.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
    time::Duration,
};

use futures::{FutureExt, StreamExt, future::BoxFuture, stream::FuturesUnordered};
use kube::{Client, api::PostParams};
use serde_json::json;
use tokio::time::{Instant, sleep, timeout};

use crate::{
    cluster,
    cluster::ReconcileError,
    metrics::METRICS,
    objects::{Kind, Stored, is_path_segment},
    quota::{
        inventory::POD_KEY,
        ledger::{Account, Attempt},
        resource::{QuotaSnapshot, QuotaStatus},
        state::{Quotas, State},
    },
    store::Cache,
};

/// While there is any reservation, how often to look whether it needs renewing or giving back.
const TICK: Duration = Duration::from_millis(20);
const REQUEST: Duration = Duration::from_secs(5);
const AFTER_FAILURE: Duration = Duration::from_millis(500);
/// A pod that is overdue may have been refused for the name of a finished one, so it is looked up for this long.
const FIRST_LOOK: Duration = Duration::from_secs(2);
const READS_AT_ONCE: usize = 16;

#[derive(Clone)]
pub(crate) struct LedgerWriter {
    pub client: Client,
    pub cache: Arc<Cache>,
    /// The API server's request timeout: no request can still be stored after this long.
    pub reservation_ttl: Duration,
}

#[derive(Clone, PartialEq, Eq, Hash)]
enum Job {
    /// A read or a write of the quota with this name.
    Quota(String),
    /// A read of the object with this uid.
    Verify(Box<str>),
}

impl LedgerWriter {
    pub async fn run(self) {
        let quotas = Quotas::of(&self.cache);
        let has_work = quotas.lock().signals.ledger.clone();
        let mut busy = HashSet::new();
        let mut overdue_since = HashMap::new();
        let mut jobs = FuturesUnordered::new();
        loop {
            let is_idle = {
                let mut state = quotas.lock();
                jobs.extend(self.start_jobs(&mut state, &quotas, &mut busy, &mut overdue_since));
                state.accounts.is_empty()
            };
            tokio::select! {
                () = has_work.notified() => {}
                Some(job) = jobs.next() => drop(busy.remove(&job)),
                () = sleep(TICK), if !is_idle => {}
            }
        }
    }

    /// Waits for this replica's reservations to be given back, as far as that takes only a moment.
    pub async fn settle(&self) {
        let quotas = Quotas::of(&self.cache);
        let is_settled = |state: &State| {
            let mut accounts = state.accounts.iter();
            accounts.all(|(name, account)| state.directory.quota(name).is_none_or(|quota| account.is_settled(quota)))
        };
        let settled = async {
            while !is_settled(&quotas.lock()) {
                sleep(TICK).await;
            }
        };
        let _ = timeout(Duration::from_secs(2), settled).await;
    }

    fn start_jobs(
        &self,
        state: &mut State,
        quotas: &Arc<Quotas>,
        busy: &mut HashSet<Job>,
        overdue_since: &mut HashMap<Box<str>, Instant>,
    ) -> Vec<BoxFuture<'static, Job>> {
        let now = Instant::now();
        let State { accounts, directory, .. } = state;
        accounts.retain(|name, account| directory.quota(name).is_some_and(|quota| !account.is_idle(quota, now)));
        let mut jobs = Vec::new();
        for quota in accounts.keys().filter_map(|name| directory.quota(name)).cloned().collect::<Vec<_>>() {
            let job = Job::Quota(quota.name.clone());
            if busy.contains(&job) {
                continue;
            }
            let status = state.begin_write(&quota, now);
            let wants_read = |account: &mut Account| std::mem::take(&mut account.wants_read);
            if status.is_some() || state.accounts.get_mut(&quota.name).is_some_and(wants_read) {
                busy.insert(job.clone());
                jobs.push(self.clone().exchange(quotas.clone(), quota, status).map(|()| job).boxed());
            }
        }
        let State { accounts, inventory, .. } = state;
        let noticed = std::mem::take(overdue_since);
        for grants in accounts.values().flat_map(Account::grants) {
            for attempt in grants.overdue(now) {
                let since = noticed.get(&attempt.uid).copied().unwrap_or(now);
                overdue_since.insert(attempt.uid.clone(), since);
                let has_timed_out = now - attempt.admitted_at > self.reservation_ttl;
                // The inventory has no finished pods, so a new pod is looked up whatever that says.
                let may_have_namesake = || match inventory.get(&attempt.id) {
                    Some(stored) => *stored.uid() != *attempt.uid,
                    None => attempt.id.kind_key() == POD_KEY && now - since < FIRST_LOOK,
                };
                if !has_timed_out && (attempt.may_be_held || !may_have_namesake()) {
                    continue;
                }
                let job = Job::Verify(attempt.uid.clone());
                if busy.len() < READS_AT_ONCE && busy.insert(job.clone()) {
                    let kind = inventory.kinds.get(attempt.id.kind_key()).and_then(|kind| kind.served);
                    jobs.push(
                        self.clone().verify(quotas.clone(), kind, attempt.clone(), has_timed_out).map(|()| job).boxed(),
                    );
                }
            }
        }
        jobs
    }

    /// Writes the status, or with none reads the quota.
    async fn exchange(self, quotas: Arc<Quotas>, quota: Arc<QuotaSnapshot>, status: Option<QuotaStatus>) {
        let began = Instant::now();
        let request = async {
            match status {
                Some(status) => replace_status(&self.client, &quotas, &quota, status).await,
                None => read(&self.client, &quotas, &quota).await.map(|()| None),
            }
        };
        let result = timeout(REQUEST, request).await.unwrap_or_else(|elapsed| Err(ReconcileError::other(elapsed)));
        {
            let mut state = quotas.lock();
            if let Some(account) = state.accounts.get_mut(&quota.name) {
                account.end_write(matches!(result, Ok(Some(_))), Instant::now());
                // If the read has failed, a refusal has to do without it.
                account.confirmed_at = Some(began);
            }
            state.signals.requests.send_replace(());
        }
        if let Err(error) = result {
            METRICS.reconcile_errors.get_or_create(&[("controller", "quota")]).inc();
            tracing::warn!(quota = quota.name, error = error.to_string(), "cannot write the quota ledger");
            sleep(AFTER_FAILURE).await;
        }
    }

    /// No cache is trusted to say that a request has come to nothing.
    async fn verify(self, quotas: Arc<Quotas>, kind: Option<Kind>, attempt: Attempt, has_timed_out: bool) {
        let id = &attempt.id;
        let live = match kind.filter(|_| is_path_segment(id.name()) && is_path_segment(id.namespace())) {
            Some(kind) => {
                cluster::found(cluster::api(&self.client, &kind.resource(), id.namespace()).get(id.name()).await)
            }
            None => Ok(None),
        };
        if let Ok(live) = live {
            let mut state = quotas.lock();
            live.iter().for_each(|live| state.sight(id, live.uid(), live.version()));
            if has_timed_out || live.is_some_and(|live| *live.uid() != *attempt.uid) {
                return state
                    .accounts
                    .values_mut()
                    .flat_map(Account::grants_mut)
                    .for_each(|grants| grants.abandon(&attempt));
            }
        }
        sleep(AFTER_FAILURE).await;
    }
}

/// By compare-and-swap. Returns the quota as it was written, or `None` if someone else has written first.
pub(crate) async fn replace_status(
    client: &Client,
    quotas: &Quotas,
    quota: &QuotaSnapshot,
    status: QuotaStatus,
) -> Result<Option<Arc<QuotaSnapshot>>, ReconcileError> {
    let object = Stored::from_value(&json!(quota.with_status(status)))?;
    let api = cluster::api(client, &Kind::QUOTA.resource(), "");
    match api.replace_status(&quota.name, &PostParams::default(), &object).await {
        Ok(written) => {
            let written = QuotaSnapshot::of(&written);
            quotas.lock().advance_quota(written.clone());
            Ok(Some(written))
        }
        Err(error) if matches!(cluster::code(&error), Some(404 | 409)) => {
            read(client, quotas, quota).await.map(|()| None)
        }
        Err(error) => Err(error.into()),
    }
}

async fn read(client: &Client, quotas: &Quotas, known: &QuotaSnapshot) -> Result<(), ReconcileError> {
    let live = cluster::api(client, &Kind::QUOTA.resource(), "").get_opt(&known.name).await?;
    match live.as_ref().map(QuotaSnapshot::of).filter(|live| live.uid == known.uid) {
        Some(live) => quotas.lock().advance_quota(live),
        // The watch is about to say that it has gone.
        None => sleep(TICK).await,
    }
    Ok(())
}
