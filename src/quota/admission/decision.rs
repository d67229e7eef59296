//! When to answer: a request that fits is answered from memory, and one that may fit in a moment waits for that.
//!
//! Invariant: a request is granted in all of its quotas, or in none.

use std::{
    collections::HashMap,
    sync::atomic::{AtomicU64, Ordering},
    time::Duration,
};

use tokio::time::{Instant, timeout};

use super::{assessment::Assessment, request::QuotaRequest};
use crate::{
    framework::Error,
    quota::{
        ledger::Attempt,
        resource::{Amounts, Subject},
        state::{LastChange, Quotas, State},
    },
};

/// For this replica's watches to bring what the client has just seen.
const FOR_WATCHES: Duration = Duration::from_millis(50);
/// The same for a controller, whose owner may have just made room for it. Its workers are shared by all tenants.
const FOR_OWNERS: Duration = Duration::from_millis(500);
/// For the leader to count what this replica has seen.
const FOR_COUNT: Duration = Duration::from_secs(1);
/// For the other pods of a workload to be stored.
const FOR_SIBLINGS: Duration = Duration::from_secs(1);
/// For reservations to be counted or given back.
const FOR_RESERVATIONS: Duration = Duration::from_secs(2);
/// A change of the inventory wakes no one.
const TICK: Duration = Duration::from_millis(25);
/// A request that waits for a write is assessed again when one lands, or else after this long.
const FOR_WRITE: Duration = Duration::from_millis(200);
/// The pods of one workload that were admitted and not stored may hold this part of the room that is theirs to take.
const UNSTORED_SHARE: u32 = 4;

static TICKETS: AtomicU64 = AtomicU64::new(0);

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Goal {
    /// The answer as things stand, for a search among counts of replicas.
    Estimate,
    Check,
    Reserve,
}

pub(crate) enum Step {
    /// If the goal is to reserve and all of them fit, the room has been granted.
    Done(Vec<Assessment>),
    Failed(Error),
    /// With what to say if time runs out.
    Wait(String),
}

pub(crate) struct Decision<'a> {
    request: &'a QuotaRequest,
    goal: Goal,
    ticket: u64,
    /// A shortage is the answer from here on, whatever is still unsettled.
    wait_until: Instant,
    /// The latest that `wait_until` may become.
    last_wait: Instant,
    /// Of the quota that was last found short.
    version: Option<u64>,
    /// By quota, the write that its count should have before the request is refused.
    awaited: HashMap<String, Option<LastChange>>,
    /// The budgets in which it waits for a write, each with its quota.
    queued: Vec<(String, Subject)>,
    /// When it joined those queues, and what to say if time runs out.
    queued_at: Option<(Instant, String)>,
}

/// Takes a request that is dropped out of the queues.
struct Waiting<'a>(&'a Quotas, Decision<'a>);

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        if !self.1.queued.is_empty() {
            self.1.leave_queues(&mut self.0.lock());
        }
    }
}

pub(super) async fn decide(
    quotas: &Quotas,
    request: &QuotaRequest,
    goal: Goal,
    deadline: Instant,
) -> Result<Vec<Assessment>, Error> {
    let mut waiting = Waiting(quotas, Decision::new(request, goal, deadline));
    loop {
        let (step, mut changes) = {
            let mut state = quotas.lock();
            (waiting.1.step(&mut state, Instant::now()), state.signals.requests.subscribe())
        };
        match step {
            Step::Done(assessments) => return Ok(assessments),
            Step::Failed(error) => return Err(error),
            Step::Wait(why) if Instant::now() + 2 * TICK >= deadline => {
                return Err(Error::internal(why + "; try again"));
            }
            Step::Wait(_) => drop(timeout(TICK, changes.changed()).await),
        }
    }
}

impl<'a> Decision<'a> {
    pub fn new(request: &'a QuotaRequest, goal: Goal, deadline: Instant) -> Self {
        let began = request.attempt.admitted_at;
        let time_left = deadline.saturating_duration_since(began);
        let wait_until = began + FOR_RESERVATIONS.min(time_left / 2);
        // A controller tries again by itself, and other tenants need its workers.
        let last_wait = if request.has_owner() { wait_until } else { began + time_left * 3 / 4 };
        let ticket = TICKETS.fetch_add(1, Ordering::Relaxed);
        let (awaited, queued) = Default::default();
        Self { request, goal, ticket, wait_until, last_wait, version: None, awaited, queued, queued_at: None }
    }

    pub fn step(&mut self, state: &mut State, now: Instant) -> Step {
        if let Some((since, why)) = self.queued_at.as_ref().filter(|(since, _)| now < *since + FOR_WRITE) {
            let is_unwritten = |quota| state.accounts.get(quota).is_some_and(|own| !own.has_written_since(*since));
            if self.queued.iter().all(|(quota, _)| is_unwritten(quota)) {
                return Step::Wait(why.clone());
            }
        }
        self.leave_queues(state);
        // An update from a stale resourceVersion will conflict, and its retry is reviewed again. It needs no room.
        if !self.request.is_dry_run && state.has_lost_race(&self.request.attempt) {
            return Step::Done(Vec::new());
        }
        let assessments = Assessment::all(state, self.request);
        let mut asking = assessments.iter().filter(|own| self.asks_of(own));
        if let Some((quota, fault)) = asking.clone().find_map(|own| Some((&own.quota, own.quota.fault.as_ref()?))) {
            let message = format!("SandboxQuota {} cannot be read, and must be fixed: {fault}", quota.name);
            return Step::Failed(Error::internal(message));
        }
        if state.replica.is_none() || self.goal == Goal::Estimate {
            return Step::Done(assessments);
        }
        if let Some(own) = asking.find(|own| !self.is_ready(state, own)) {
            return Step::Wait(format!("SandboxQuota {} has not been counted yet", own.quota.name));
        }
        if let Some(short) = assessments.iter().find(|own| !own.fits()) {
            // On a slow API server the ledger takes longer to settle, so wait for as long as it keeps changing.
            if self.version.replace(short.quota.version) != Some(short.quota.version) {
                self.wait_until = (now + FOR_RESERVATIONS).clamp(self.wait_until, self.last_wait);
            }
            let may_change = now < self.wait_until && self.may_change(state, short, now);
            return if may_change { Step::Wait(unwritten(short)) } else { Step::Done(assessments) };
        }
        if self.may_be_counted_elsewhere(state, now) {
            return Step::Wait("the owner has not been seen yet".into());
        }
        if self.goal == Goal::Check {
            return Step::Done(assessments);
        }
        self.reserve(state, &assessments, now).unwrap_or(Step::Done(assessments))
    }

    pub fn leave_queues(&mut self, state: &mut State) {
        self.queued_at = None;
        for (quota, subject) in self.queued.drain(..) {
            if let Some(account) = state.accounts.get_mut(&quota) {
                account.stop_waiting(&subject, self.ticket);
            }
        }
    }

    /// Whether the request needs room in this quota. An invalid one has unknown limits, so any growth counts.
    fn asks_of(&self, assessment: &Assessment) -> bool {
        let may_cost = self.request.grows() && assessment.delta.after.books_itself && self.request.replicas() > 0;
        !assessment.need.amounts.is_zero() || (may_cost && assessment.quota.fault.is_some())
    }

    fn is_ready(&self, state: &State, assessment: &Assessment) -> bool {
        let kinds = &state.inventory.kinds;
        let is_watched =
            kinds.get(self.request.id().kind_key()).is_none_or(|own| own.served.is_some() || own.is_unreadable);
        let quota = &assessment.quota;
        let has_count = assessment.subject == Subject::Quota || state.current_count(quota).is_some();
        quota.is_counted() && kinds.are_listed_for(quota) && is_watched && has_count
    }

    /// Whether a quota goes by the labels of an owner that has yet to reach the inventory.
    fn may_be_counted_elsewhere(&self, state: &State, now: Instant) -> bool {
        let mut quotas = state.directory.quotas_of(self.request.id().namespace());
        now < self.request.attempt.admitted_at + FOR_OWNERS
            && quotas.any(|(quota, _)| quota.spec.pool_selector.is_some())
            && state.inventory.lacks_owner_of(self.request.id(), &self.request.new)
    }

    /// Whether a shortage may only be the lag of a watch, of the count or of the ledger.
    fn may_change(&mut self, state: &mut State, short: &Assessment, now: Instant) -> bool {
        let quota = &short.quota;
        let began = self.request.attempt.admitted_at;
        let Some(account) = state.account(&quota.name, now) else { return false };
        // The limit may have been raised since the watch last heard, so a refusal rests on a live read.
        let is_unread = account.confirmed_at.is_none_or(|time| time < began);
        if is_unread && !std::mem::replace(&mut account.wants_read, true) {
            state.signals.ledger.notify_one();
        }
        let has_owner = self.request.has_owner() || self.request.is_move();
        if now < began + if has_owner { FOR_OWNERS } else { FOR_WATCHES } {
            return true;
        }
        let awaited =
            self.awaited.entry(quota.name.clone()).or_insert_with(|| state.last_change.get(&quota.name).cloned());
        let is_behind = awaited.as_ref().is_some_and(|change| {
            now < change.seen_at + FOR_COUNT
                && quota.counted_version(&change.kind).is_some_and(|own| own < change.version)
        });
        is_unread || is_behind || short.is_unsettled(self.request)
    }

    /// `None` once the room has been granted.
    fn reserve(&mut self, state: &mut State, assessments: &[Assessment], now: Instant) -> Option<Step> {
        let attempt = Attempt { admitted_at: now, ..self.request.attempt.clone() };
        // No count will ever show a workload of a kind that cannot be read. Its pods are still held to the ceiling.
        if state.inventory.kinds.get(attempt.id.kind_key()).is_some_and(|kind| kind.is_unreadable) {
            return None;
        }
        let asking: Vec<_> =
            assessments.iter().filter(|own| !own.need.amounts.is_zero() && !own.quota.has_old_status()).collect();
        if let Some(step) = asking.iter().find_map(|own| self.hold_back_retries(state, own, now)) {
            return Some(step);
        }
        let mut lacking = asking.clone();
        lacking.retain(|own| {
            state
                .account(&own.quota.name, now)
                .is_some_and(|account| !account.escrow(&own.subject, now).has_room_for(&attempt, &own.need, now))
        });
        for own in &asking {
            let escrow = state.account(&own.quota.name, now)?.escrow(&own.subject, now);
            if lacking.is_empty() {
                escrow.grant(attempt.clone(), &own.need);
            } else {
                escrow.wait_for_room(self.ticket, &attempt, &own.need);
                self.queued.push((own.quota.name.clone(), own.subject.clone()));
            }
        }
        let why = unwritten(lacking.first()?);
        self.queued_at = Some((now, why.clone()));
        state.signals.ledger.notify_one();
        Some(Step::Wait(why))
    }

    /// A pod that another webhook refuses is tried again under a new name, and each try holds its room until it times
    /// out. Those must not fill the ceiling, and starve the quota's other workloads.
    fn hold_back_retries(&self, state: &State, assessment: &Assessment, now: Instant) -> Option<Step> {
        let quota = &assessment.quota;
        let (unstored, since) =
            state.accounts.get(&quota.name)?.grants_of(&assessment.subject)?.unseen_siblings(&self.request.attempt)?;
        let own = &assessment.delta.before.cost;
        let mut running = own.amounts().committed;
        running.add(&own.terminating);
        running.subtract(&own.running);
        running.add(&assessment.room.committed);
        let share = Amounts { running: unstored.running, ..Amounts::default() }.times(UNSTORED_SHARE);
        if (Amounts { running, ..Amounts::default() }).covers(&share) {
            return None;
        }
        let why = format!(
            "0 of 1 replicas fit. exceeded quota: SandboxQuota {} holds room for earlier pods of this workload, which were \
             admitted but not stored. Another admission check may be refusing them",
            quota.name
        );
        Some(if now < since + FOR_SIBLINGS {
            Step::Wait(why)
        } else {
            Step::Failed(Error::insufficient_resources(why))
        })
    }
}

fn unwritten(assessment: &Assessment) -> String {
    format!("the ledger of SandboxQuota {} could not be written in time", assessment.quota.name)
}
