//! Finds how many replicas the whole chain accepts. It never reserves anything.

use super::{
    chain::Pass,
    context::{Call, Purpose},
    dispatch::DEFAULT_TIMEOUT,
    error::{Error, ErrorKind},
    manager::Manager,
    plugin::{Hook, Phase},
    replica::Sizing,
    verdict::{Refusal, Report},
    violation::Violation,
};
use crate::objects::{Pool, limits, shape};

/// How a probe ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ProbeKind {
    /// Everything that was asked for fits.
    Ok,
    /// Only [`Probe::accepted`] replicas fit.
    InsufficientResources,
    /// A plugin could not decide.
    InternalError,
    /// A plugin refuses the pool for something other than room.
    InvalidSpec,
}

/// The result of [`Manager::probe_accepted_replicas`].
#[derive(Debug)]
pub struct Probe {
    pub(crate) accepted: u32,
    pub(crate) refusal: Option<Refusal>,
    /// From the try of the full count.
    pub(crate) notes: Report,
}

impl Probe {
    /// How the probe ended.
    pub fn kind(&self) -> ProbeKind {
        match self.error().map(Error::kind) {
            None => ProbeKind::Ok,
            Some(ErrorKind::InsufficientResources) => ProbeKind::InsufficientResources,
            Some(ErrorKind::InvalidSpec) => ProbeKind::InvalidSpec,
            Some(ErrorKind::Internal | ErrorKind::Unknown) => ProbeKind::InternalError,
        }
    }

    /// The largest count that passed, or the current count if none did.
    pub fn accepted(&self) -> u32 {
        self.accepted
    }

    /// Why no more are accepted. There is one unless the kind is [`ProbeKind::Ok`].
    pub fn error(&self) -> Option<&Error> {
        self.refusal.as_ref().map(|refusal| &refusal.error)
    }

    /// What is accepted, less what a plugin in warn mode says would not fit.
    pub(crate) fn room(&self) -> u32 {
        self.notes.warned_cap.map_or(self.accepted, |cap| cap.min(self.accepted))
    }

    /// The refusal, with a shortage worded as `N of M replicas fit`.
    pub(crate) fn verdict(&mut self, asked: u32) -> Option<Refusal> {
        let refusal = self.refusal.take()?;
        Some(if refusal.is_shortage() { refusal.fitting(self.accepted, asked) } else { refusal })
    }
}

impl Manager {
    /// The most replicas, from `current` to `candidate`, that the validating phase accepts.
    ///
    /// It tries `candidate` first, on a copy of the pool, and on a shortage searches for the largest
    /// count that passes. Any other error ends the search, with the best count so far. If
    /// `candidate` is no more than `current`, no plugin is called.
    ///
    /// A pool with a uid is taken to be stored as it is given, so that its own usage of a quota
    /// does not count against it.
    pub async fn probe_accepted_replicas(&self, pool: &Pool, current: u32, candidate: u32) -> Probe {
        let call = Call { strict: true, ..Call::trial(pool.namespace(), DEFAULT_TIMEOUT) };
        let old = if pool.meta("uid").is_empty() {
            (current > 0).then(|| pool.with_replicas(current))
        } else {
            Some(pool.clone())
        };
        if candidate <= current {
            return Probe { accepted: current, refusal: None, notes: Report::default() };
        }
        if let Err(refusal) = check_types(pool) {
            return Probe { accepted: current, refusal: Some(refusal), notes: Report::default() };
        }
        self.probe(&call, &pool.with_replicas(candidate), old.as_ref(), current).await
    }

    /// Probes a change from `old` to `pool`, starting from the count that is known to fit.
    pub(crate) async fn probe_change(&self, call: &Call, pool: &Pool, old: Option<&Pool>) -> Probe {
        self.probe(call, pool, old, floor(pool, old).min(pool.replicas())).await
    }

    /// Probes from `current` up to the replicas of `pool`, pod hooks included.
    async fn probe(&self, call: &Call, pool: &Pool, old: Option<&Pool>, current: u32) -> Probe {
        let (call, mut notes) = (&Call { dry_run: true, ..call.clone() }, Report::default());
        let sizing = match self.size(call, pool, old, &mut notes).await {
            Ok(sizing) => Sizing { grows: true, ..sizing },
            Err(refusal) => return Probe { accepted: current, refusal: Some(refusal), notes },
        };
        match self.try_pool(call, &mut pool.clone(), old, Some(&sizing), &mut notes).await {
            Ok(()) => Probe { accepted: pool.replicas(), refusal: None, notes },
            Err(first) => Probe { notes, ..self.search(call, pool, old, Some(&sizing), current, first).await },
        }
    }

    /// The mutating pool hooks.
    pub(crate) async fn edit_pool(
        &self,
        call: &Call,
        pool: &mut Pool,
        old: Option<&Pool>,
        needs_room: bool,
        notes: &mut Report,
    ) -> Result<(), Refusal> {
        let hook = if old.is_some() { Hook::UpdatePool } else { Hook::CreatePool };
        self.run(&Pass { needs_room, ..Pass::new(call, Phase::Mutate, hook, old) }, pool, notes).await
    }

    /// The validating pool hooks.
    pub(super) async fn try_pool(
        &self,
        call: &Call,
        pool: &mut Pool,
        old: Option<&Pool>,
        sizing: Option<&Sizing>,
        notes: &mut Report,
    ) -> Result<(), Refusal> {
        let hook = if old.is_some() { Hook::UpdatePool } else { Hook::CreatePool };
        let inherits = old.is_some_and(|old| pool.replicas() <= old.replicas());
        let needs_room = sizing.is_some() && !call.existing;
        self.run(&Pass { sizing, inherits, needs_room, ..Pass::new(call, Phase::Validate, hook, old) }, pool, notes)
            .await
    }

    /// Bisects between `current`, which is taken to pass, and the count that drew `first`. With no
    /// sizing, it is the mutating hooks that are tried.
    pub(super) async fn search(
        &self,
        call: &Call,
        pool: &Pool,
        old: Option<&Pool>,
        sizing: Option<&Sizing>,
        current: u32,
        first: Refusal,
    ) -> Probe {
        let call = &Call { dry_run: true, purpose: Purpose::Search, ..call.clone() };
        let (mut passed, mut failed) = (current, pool.replicas());
        // A cap is nearly always the answer, and two tries then prove it.
        let mut guesses = first.cap.into_iter().flat_map(|cap| [cap, cap.saturating_add(1)]);
        let mut refusal = first;
        while refusal.is_shortage() && failed.saturating_sub(passed) > 1 {
            let guess = guesses.find(|guess| passed < *guess && *guess < failed);
            let count = guess.unwrap_or(passed.midpoint(failed));
            tokio::task::yield_now().await;
            let (copy, notes) = (&mut pool.with_replicas(count), &mut Report::default());
            let result = match sizing {
                Some(_) => self.try_pool(call, copy, old, sizing, notes).await,
                None => self.edit_pool(call, copy, old, true, notes).await,
            };
            match result {
                Ok(()) => passed = count,
                Err(later) => (failed, refusal) = (count, later),
            }
        }
        Probe { accepted: passed, refusal: Some(refusal), notes: Report::default() }
    }
}

/// For a pool that no review brought, and whose replicas are about to be replaced.
pub(super) fn check_types(pool: &Pool) -> Result<(), Refusal> {
    Error::violations(limits::check(pool.view()).err().map(Violation::too_large)).map_err(Refusal::own)?;
    let faults = shape::POOL.check(pool.with_replicas(0).view()).into_iter();
    Error::violations(faults.map(|(path, fault)| Violation::new("type", path, fault))).map_err(Refusal::own)
}

/// The count that is known to fit: the old one, as long as the pods are the same.
pub(super) fn floor(pool: &Pool, old: Option<&Pool>) -> u32 {
    old.filter(|old| pool.same_pods_as(old)).map_or(0, Pool::replicas)
}
