//! Finds how many replicas the whole chain accepts. It never reserves anything.

use super::{hooks::PoolHooks, pods, search};
use crate::{
    engine::{chain::Chain, refusal::Refusal, report::Report},
    framework::{Call, Error, ErrorKind, Sizing},
    objects::Pool,
};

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

/// The result of [`Manager::probe_accepted_replicas`](crate::Manager::probe_accepted_replicas).
#[derive(Debug)]
pub struct Probe {
    pub(crate) accepted: u32,
    pub(crate) refusal: Option<Refusal>,
    /// From the try of the full count.
    pub(crate) report: Report,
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
        self.report.warned_cap.map_or(self.accepted, |cap| cap.min(self.accepted))
    }

    pub(crate) fn refused(accepted: u32, refusal: Refusal, report: Report) -> Self {
        Self { accepted, refusal: Some(refusal), report }
    }
}

/// Probes a change from `old` to `pool`, starting from the count that is known to fit.
pub(crate) async fn probe_change(chain: &Chain, call: &Call, pool: &Pool, old: Option<&Pool>) -> Probe {
    let floor = search::floor(chain, pool, old).min(pool.replicas());
    probe(chain, call, pool, old, floor).await
}

/// Probes from `floor` up to the replicas of `pool`, pod hooks included.
pub(crate) async fn probe(chain: &Chain, call: &Call, pool: &Pool, old: Option<&Pool>, floor: u32) -> Probe {
    let call = &call.as_dry_run();
    let mut report = Report::default();
    let sizing = match pods::judge_and_price(chain, call, pool, old, &mut report).await {
        Ok(sizing) => Sizing { grows: true, ..sizing },
        Err(refusal) => return Probe::refused(floor, refusal, report),
    };
    let hooks = PoolHooks::validating(chain, old, Some(&sizing));
    let Err(first) = hooks.run(call, &mut pool.clone(), &mut report).await else {
        return Probe { accepted: pool.replicas(), refusal: None, report };
    };
    let found = search::search(&hooks, call, pool, floor, first).await;
    Probe::refused(found.accepted, found.reason, report)
}
