//! Writes reservations into the status of SandboxQuotas, by compare-and-swap.
//!
//! Each round lists the quotas live, decides the waiting claims against them, and writes each changed
//! quota once. So no cache is trusted, a quota made a moment ago counts, and a burst costs a few writes.
//!
//! Invariants: a claim is answered only when all that its answer rests on has been written. A write that is
//! slow or fails holds up only the claims on that quota.

use std::{collections::BTreeSet, mem, sync::Arc, time::Duration};

use async_trait::async_trait;
use futures::{FutureExt, StreamExt, TryStreamExt, future::BoxFuture, stream::FuturesUnordered};
use k8s_openapi::jiff::Timestamp;
use kube::{
    Api, Client,
    api::{ListParams, PostParams},
};
use tokio::{
    sync::{mpsc, oneshot},
    time::{Instant, sleep, timeout, timeout_at},
};

use super::{
    claim::{Claim, Ledger},
    inventory::Inventory,
    resource::SandboxQuota,
    round::{Decision, Round},
};
use crate::{
    cluster::{Task, api, code, describe, list_pages, spawn},
    framework::{Error, ReserveError},
    objects::Kind,
    scheduling,
    store::Cache,
};

const QUEUE: usize = 1024;
/// For the listing, and for each write.
const REQUEST: Duration = Duration::from_secs(5);
/// How long the next round waits for the writes of this one, before it goes on without their quotas.
const LOCKSTEP: Duration = Duration::from_millis(200);
/// How often claims that wait are looked at again.
const TICK: Duration = Duration::from_millis(40);
/// A write costs the API server about as much for one new reservation as for twenty. So after a round of several
/// claims, the next one waits this long for each of them, and a lone claim does not wait.
const GATHER_EACH: Duration = Duration::from_millis(12);
const GATHER_MOST: Duration = Duration::from_millis(240);
const AFTER_FAILURE: Duration = Duration::from_millis(250);
/// How long after its deadline a claim still tries to take its reservations back. They would expire
/// in any case.
const CLEAN_UP: Duration = Duration::from_secs(3);

type Answer = Result<(), ReserveError>;

#[derive(Debug)]
pub(crate) struct LiveLedger {
    queue: mpsc::Sender<Waiting>,
    _task: Task,
}

struct Waiting {
    id: String,
    claim: Claim,
    deadline: Instant,
    /// `None` once it has been told that it failed.
    reply: Option<oneshot::Sender<Answer>>,
    /// Why it has no answer yet.
    obstacle: Option<String>,
    /// The quota whose write it waited for in its last round.
    behind: Option<String>,
}

/// A claim whose answer is known.
struct Decided {
    waiting: Waiting,
    answer: Answer,
    /// The quotas that are still to be written.
    rests_on: BTreeSet<String>,
}

impl LiveLedger {
    pub fn start(client: Client, cache: &Cache) -> Self {
        let (queue, claims) = mpsc::channel(QUEUE);
        let writer = Writer {
            client,
            inventory: Inventory::of(cache),
            waiting: Vec::new(),
            decided: Vec::new(),
            busy: BTreeSet::new(),
            writes: FuturesUnordered::new(),
        };
        Self { queue, _task: spawn(writer.run(claims)) }
    }
}

#[async_trait]
impl Ledger for LiveLedger {
    async fn reserve(&self, mut claim: Claim, deadline: Instant) -> Answer {
        let id = format!("{:016x}", fastrand::u64(..));
        // Only a review typed by hand has no uid, and two of those are not the same pool.
        if claim.uid.is_empty() {
            claim.uid.clone_from(&id);
        }
        let (reply, answer) = oneshot::channel();
        // Early enough for the ledger to say what held it up.
        let own_deadline = deadline - Duration::from_millis(100);
        let waiting = Waiting { id, claim, deadline: own_deadline, reply: Some(reply), obstacle: None, behind: None };
        let exchange = async { self.queue.send(waiting).await.ok().and(answer.await.ok()) };
        match timeout_at(deadline, exchange).await {
            Ok(Some(answer)) => answer,
            _ => Err(unavailable(None)),
        }
    }
}

fn unavailable(obstacle: Option<String>) -> ReserveError {
    let obstacle = obstacle.unwrap_or_else(|| "the quota's ledger could not be written in time".into());
    ReserveError::Unavailable(Error::internal(format!("{obstacle}; try again")))
}

struct Writer {
    client: Client,
    inventory: Arc<Inventory>,
    waiting: Vec<Waiting>,
    decided: Vec<Decided>,
    /// The quotas that are being written.
    busy: BTreeSet<String>,
    /// Each gives its quota's name, and whether it was written.
    writes: FuturesUnordered<BoxFuture<'static, (String, bool)>>,
}

impl Writer {
    async fn run(mut self, mut claims: mpsc::Receiver<Waiting>) {
        loop {
            self.expire(Instant::now());
            if self.waiting.iter().any(|waiting| !self.is_held_up(waiting)) {
                self.round().await;
            }
            let has_retries =
                self.waiting.iter().any(|waiting| waiting.obstacle.is_none() && !self.is_held_up(waiting));
            let pause = if has_retries { Duration::ZERO } else { TICK };
            let is_idle = self.waiting.is_empty();
            tokio::select! {
                biased;
                Some((quota, is_written)) = self.writes.next() => self.finish(&quota, is_written),
                count = claims.recv_many(&mut self.waiting, QUEUE) => if count == 0 { return },
                () = sleep(pause), if !is_idle => {}
            }
        }
    }

    fn is_held_up(&self, waiting: &Waiting) -> bool {
        waiting.behind.as_ref().is_some_and(|quota| self.busy.contains(quota))
    }

    fn expire(&mut self, now: Instant) {
        self.waiting.retain_mut(|waiting| {
            if let Some(reply) = waiting.reply.take_if(|reply| now >= waiting.deadline || reply.is_closed()) {
                let _ = reply.send(Err(unavailable(waiting.obstacle.take())));
            }
            now < waiting.deadline + CLEAN_UP
        });
    }

    async fn round(&mut self) {
        let listing = list_pages(api(&self.client, &Kind::QUOTA.resource(), ""), ListParams::default()).try_concat();
        let quotas = match within_time(listing).await {
            Ok(quotas) => quotas,
            Err(error) => {
                tracing::warn!(error = describe(&error), "cannot read the quota ledger");
                return sleep(AFTER_FAILURE).await;
            }
        };
        let claims = self.waiting.len();
        let changed = scheduling::blocking(|| {
            let mut round = Round::new(&quotas, Timestamp::now());
            for waiting in mem::take(&mut self.waiting) {
                self.decide(&mut round, waiting);
            }
            round.into_changed()
        });

        if changed.is_empty() {
            return;
        }
        let mut unwritten = BTreeSet::new();
        for quota in changed {
            let name = quota.name().to_owned();
            unwritten.insert(name.clone());
            self.busy.insert(name.clone());
            self.writes
                .push(spawn(write(self.client.clone(), quota)).map(|done| (name, done.unwrap_or(false))).boxed());
        }
        let patience = Instant::now() + LOCKSTEP;
        while !unwritten.is_empty()
            && let Ok(Some((quota, is_written))) = timeout_at(patience, self.writes.next()).await
        {
            unwritten.remove(&quota);
            self.finish(&quota, is_written);
        }
        if claims > 1 {
            let longest = GATHER_EACH.saturating_mul(claims.try_into().unwrap_or(u32::MAX)).min(GATHER_MOST);
            // It is random, so that replicas fall out of step.
            sleep(longest.mul_f64(0.5 + fastrand::f64() / 2.0)).await;
        }
    }

    fn decide(&mut self, round: &mut Round, mut waiting: Waiting) {
        waiting.behind = round.selecting(&waiting.claim).find(|quota| self.busy.contains(*quota)).map(String::from);
        if waiting.behind.is_some() {
            return self.waiting.push(waiting);
        }
        let decision = match waiting.reply {
            Some(_) => round.reserve(&waiting.id, &waiting.claim, &self.inventory.read()),
            None => Decision::Answer(Err(unavailable(None)), round.withdraw(&waiting.id)),
        };
        match decision {
            Decision::Answer(answer, rests_on) => self.answer(Decided { waiting, answer, rests_on }),
            Decision::Uncounted(quota) => {
                waiting.obstacle = Some(format!("the usage of SandboxQuota {quota} has not been counted yet"));
                self.waiting.push(waiting);
            }
        }
    }

    fn finish(&mut self, quota: &str, is_written: bool) {
        self.busy.remove(quota);
        for mut decided in mem::take(&mut self.decided) {
            if decided.rests_on.remove(quota) && !is_written {
                self.waiting.push(Waiting { obstacle: None, ..decided.waiting });
            } else {
                self.answer(decided);
            }
        }
    }

    fn answer(&mut self, mut decided: Decided) {
        if !decided.rests_on.is_empty() {
            return self.decided.push(decided);
        }
        // A grant that no one waited for is taken back.
        if let Some(reply) = decided.waiting.reply.take()
            && let Err(Ok(())) = reply.send(decided.answer)
        {
            self.waiting.push(decided.waiting);
        }
    }
}

/// Returns whether it was written. The quota stays busy through the pause after a failure.
async fn write(client: Client, quota: SandboxQuota) -> bool {
    let api = Api::<SandboxQuota>::all(client);
    match within_time(api.replace_status(quota.name(), &PostParams::default(), &quota)).await {
        Ok(_) => return true,
        // The pause is random, so that replicas fall out of step.
        Err(error) if matches!(code(&error), Some(404 | 409)) => {
            sleep(Duration::from_millis(fastrand::u64(2..30))).await
        }
        Err(error) => {
            tracing::warn!(quota = quota.name(), error = describe(&error), "cannot write the quota ledger");
            sleep(AFTER_FAILURE).await;
        }
    }
    false
}

async fn within_time<T>(request: impl Future<Output = kube::Result<T>>) -> kube::Result<T> {
    timeout(REQUEST, request).await.unwrap_or_else(|elapsed| Err(kube::Error::Service(elapsed.into())))
}
