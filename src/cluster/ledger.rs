//! Writes reservations into the status of SandboxQuotas, by compare-and-swap.
//!
//! Each round lists the quotas live, decides every waiting claim against them, and writes each
//! changed quota once. So no cache is trusted, a quota made a moment ago counts, and a burst costs
//! a few writes. A claim is answered only when all that its answer rests on has been written.

use std::{collections::BTreeSet, time::Duration};

use futures::{TryStreamExt, future::join_all};
use k8s_openapi::{apimachinery::pkg::apis::meta::v1::Time, jiff::Timestamp};
use kube::{
    Api, Client,
    api::{ListParams, PostParams},
};
use tokio::{
    sync::{mpsc, oneshot},
    time::{Instant, sleep, timeout, timeout_at},
};

use super::{Backoff, Task, api, code, describe, list_pages, spawn};
use crate::{
    api::{
        Kind,
        quota::{Claim, Headroom, Reservation, SandboxQuota},
    },
    framework::{Error, LedgerError},
};

const QUEUE: usize = 1024;
const ROUND: Duration = Duration::from_secs(5);
/// How long after its deadline a claim still tries to take its reservations back. They would expire
/// in any case.
const CLEAN_UP: Duration = Duration::from_secs(3);

pub(super) struct Ledger {
    queue: mpsc::Sender<Waiting>,
    _task: Task,
}

struct Waiting {
    id: String,
    claim: Claim,
    deadline: Instant,
    /// `None` once it has been told that it failed.
    reply: Option<oneshot::Sender<Result<(), LedgerError>>>,
    /// Why it has no answer yet.
    obstacle: Option<String>,
}

#[derive(Debug)]
enum Decision {
    /// Once these quotas are written.
    Granted(Vec<usize>),
    Refused(Headroom),
    /// This quota has not been counted yet.
    Uncounted(String),
    Withdrawn,
}

impl Ledger {
    pub fn start(client: Client) -> Self {
        let (queue, claims) = mpsc::channel(QUEUE);
        Self { queue, _task: spawn(serve(client, claims)) }
    }

    pub async fn reserve(&self, mut claim: Claim, deadline: Instant) -> Result<(), LedgerError> {
        let id = format!("{:016x}", fastrand::u64(..));
        // Only a review typed by hand has no uid, and two of those are not the same pool.
        if claim.uid.is_empty() {
            claim.uid.clone_from(&id);
        }
        let (reply, answer) = oneshot::channel();
        // Early enough for the ledger to say what held it up.
        let own_deadline = deadline - Duration::from_millis(100);
        let waiting = Waiting { id, claim, deadline: own_deadline, reply: Some(reply), obstacle: None };
        let exchange = async { self.queue.send(waiting).await.ok().and(answer.await.ok()) };
        timeout_at(deadline, exchange).await.ok().flatten().unwrap_or_else(|| Err(unavailable(None)))
    }
}

fn unavailable(obstacle: Option<String>) -> LedgerError {
    let obstacle = obstacle.unwrap_or_else(|| "the quota's ledger could not be written in time".into());
    LedgerError::Unavailable(Error::internal(format!("{obstacle}; try again")))
}

async fn serve(client: Client, mut claims: mpsc::Receiver<Waiting>) {
    let mut batch = Vec::new();
    let mut backoff = Backoff::new(Duration::from_millis(4), Duration::from_millis(60));
    while !batch.is_empty() || claims.recv_many(&mut batch, QUEUE).await > 0 {
        while batch.len() < QUEUE
            && let Ok(claim) = claims.try_recv()
        {
            batch.push(claim);
        }
        let now = Instant::now();
        batch.retain_mut(|waiting| {
            if let Some(reply) = waiting.reply.take_if(|reply| now >= waiting.deadline || reply.is_closed()) {
                let _ = reply.send(Err(unavailable(waiting.obstacle.take())));
            }
            now < waiting.deadline + CLEAN_UP
        });
        if let Err(error) = timeout(ROUND, round(&client, &mut batch)).await.unwrap_or_else(|_| Err("no answer".into()))
        {
            tracing::warn!(error, "cannot write the quota ledger");
            sleep(Duration::from_millis(250)).await;
        }
        if batch.is_empty() { backoff.reset() } else { sleep(backoff.next()).await }
    }
}

/// Leaves in `batch` the claims that need another round.
async fn round(client: &Client, batch: &mut Vec<Waiting>) -> Result<(), String> {
    let listed = list_pages(api(client, &Kind::QUOTA.resource(), ""), ListParams::default())
        .try_concat()
        .await
        .map_err(|error| describe(&error))?;
    let mut quotas = Vec::new();
    for stored in listed {
        match stored.parse::<SandboxQuota>() {
            Ok(quota) => quotas.push(quota),
            Err(fault) => {
                for reply in batch.drain(..).filter_map(|waiting| waiting.reply) {
                    let _ = reply.send(Err(LedgerError::Unavailable(SandboxQuota::unreadable(stored.name(), &fault))));
                }
            }
        }
    }

    let (mut changed, now) = (BTreeSet::new(), Timestamp::now());
    let decisions: Vec<_> = batch.iter().map(|waiting| decide(waiting, &mut quotas, &mut changed, now)).collect();
    let (api, params) = (Api::<SandboxQuota>::all(client.clone()), PostParams::default());
    let writes =
        join_all(changed.iter().map(|&index| api.replace_status(quotas[index].name(), &params, &quotas[index]))).await;
    let failed: Vec<_> =
        changed.into_iter().zip(writes).filter_map(|(index, write)| Some((index, write.err()?))).collect();

    let mut decisions = decisions.into_iter();
    batch.retain_mut(|waiting| {
        let answer = match decisions.next() {
            Some(Decision::Granted(charged)) if failed.iter().all(|(index, _)| !charged.contains(index)) => Ok(()),
            // A refusal may rest on the grants of this round, or need its own reservations removed.
            Some(Decision::Refused(row)) if failed.is_empty() => Err(LedgerError::Full(row)),
            Some(Decision::Withdrawn) => return !failed.is_empty(),
            Some(Decision::Uncounted(quota)) => {
                waiting.obstacle = Some(format!("the usage of SandboxQuota {quota} has not been counted yet"));
                return true;
            }
            _ => return true,
        };
        waiting.reply.take().map(|reply| reply.send(answer));
        false
    });
    let unexpected = failed.iter().find(|(_, error)| !matches!(code(error), Some(404 | 409)));
    unexpected.map_or(Ok(()), |(_, error)| Err(describe(error)))
}

/// Charges the claim to all of its quotas or to none, and notes those that then need writing.
fn decide(waiting: &Waiting, quotas: &mut [SandboxQuota], changed: &mut BTreeSet<usize>, now: Timestamp) -> Decision {
    let Waiting { id, claim, .. } = waiting;
    let holds =
        |quota: &SandboxQuota| quota.status.iter().flat_map(|status| &status.reservations).any(|held| held.id == *id);
    let due: Vec<_> =
        (0..quotas.len()).filter(|&index| !holds(&quotas[index]) && !quotas[index].rise(claim).is_empty()).collect();
    let owed = || due.iter().map(|&index| &quotas[index]);

    let decision = if waiting.reply.is_none() {
        Decision::Withdrawn
    } else if let Some(quota) = owed().find(|quota| !quota.is_counted()) {
        return Decision::Uncounted(quota.name().to_owned());
    } else if let Some(row) = owed().filter_map(|quota| quota.shortage(claim)).min_by_key(|row| row.fit) {
        Decision::Refused(row)
    } else {
        for &index in &due {
            let reservation = Reservation {
                id: id.clone(),
                namespace: claim.namespace.clone(),
                name: claim.name.clone(),
                uid: claim.uid.clone(),
                resource_version: claim.old_version.clone(),
                amount: quotas[index].rise(claim),
                time: Time(now),
            };
            quotas[index].status.get_or_insert_default().reservations.push(reservation);
        }
        changed.extend(&due);
        return Decision::Granted(due);
    };
    for (index, quota) in quotas.iter_mut().enumerate().filter(|(_, quota)| holds(quota)) {
        quota.status.get_or_insert_default().reservations.retain(|held| held.id != *id);
        changed.insert(index);
    }
    decision
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::api::quota::Charge;

    fn quota(name: &str, used: u32) -> SandboxQuota {
        let status = json!({"used": {"replicas": used}, "observedGeneration": 1});
        serde_json::from_value(
            json!({"metadata": {"name": name, "generation": 1}, "spec": {"hard": {"replicas": 10}}, "status": status}),
        )
        .unwrap()
    }

    fn ask(id: &str, uid: &str, replicas: u32, quotas: &mut [SandboxQuota]) -> Decision {
        let claim = Claim { uid: uid.into(), new: Charge { replicas, ..Charge::default() }, ..Claim::default() };
        let waiting = Waiting {
            id: id.into(),
            claim,
            deadline: Instant::now(),
            reply: Some(oneshot::channel().0),
            obstacle: None,
        };
        decide(&waiting, quotas, &mut BTreeSet::new(), Timestamp::UNIX_EPOCH)
    }

    #[test]
    fn retries_of_one_change_are_charged_once_at_the_larger() {
        let quotas = &mut [quota("q", 0)];
        assert!(matches!(ask("1", "a", 6, quotas), Decision::Granted(_)));
        assert!(matches!(ask("2", "a", 8, quotas), Decision::Granted(_)));
        assert!(matches!(ask("3", "a", 1, quotas), Decision::Granted(_)));
        assert!(matches!(ask("4", "b", 3, quotas), Decision::Refused(Headroom { fit: 2, .. })));
    }

    #[test]
    fn a_refusal_by_one_quota_takes_back_what_another_was_charged() {
        let mut quotas = vec![quota("roomy", 0)];
        ask("1", "a", 5, &mut quotas);
        quotas.push(quota("full", 9));
        assert!(matches!(ask("1", "a", 5, &mut quotas), Decision::Refused(Headroom { fit: 1, .. })));
        assert_eq!(quotas[0].status.as_ref().unwrap().reservations, []);
    }

    #[test]
    fn a_quota_that_is_not_counted_grants_nothing() {
        let quotas = &mut [quota("q", 0)];
        quotas[0].metadata.generation = Some(2);
        assert!(matches!(ask("1", "a", 1, quotas), Decision::Uncounted(_)));
    }
}
