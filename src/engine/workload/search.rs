//! After a shortage, finds the most replicas that the pool hooks accept.

use super::hooks::PoolHooks;
use crate::{
    engine::{chain::Chain, refusal::Refusal, report::Report},
    framework::Call,
    objects::Pool,
};

/// How a search ended.
pub(crate) struct Found {
    pub accepted: u32,
    /// Why no more are accepted.
    pub reason: Refusal,
}

impl Found {
    /// With a shortage worded as `N of M replicas fit`.
    pub fn refusal(self, asked: u32) -> Refusal {
        self.reason.fitting(self.accepted, asked)
    }
}

/// The count that is known to fit: the old one, as long as the pods are the same.
pub(crate) fn floor(chain: &Chain, pool: &Pool, old: Option<&Pool>) -> u32 {
    match old {
        Some(old) if chain.workloads.of(pool).same_pods(pool, old) => old.replicas(),
        _ => 0,
    }
}

/// Bisects between `floor`, which is taken to pass, and the count of `pool`, which drew `first`.
pub(crate) async fn search(hooks: &PoolHooks<'_>, call: &Call, pool: &Pool, floor: u32, first: Refusal) -> Found {
    let call = call.again();
    // A cap is nearly always the answer, and two tries then prove it.
    let mut guesses = first.cap.into_iter().flat_map(|cap| [cap, cap.saturating_add(1)]);
    let mut found = Found { accepted: floor, reason: first };
    let mut refused = pool.replicas();
    while found.reason.is_shortage() && refused.saturating_sub(found.accepted) > 1 {
        let guess = guesses.find(|guess| found.accepted < *guess && *guess < refused);
        let count = guess.unwrap_or(found.accepted.midpoint(refused));
        tokio::task::yield_now().await;
        match hooks.run(&call, &mut pool.with_replicas(count), &mut Report::default()).await {
            Ok(()) => found.accepted = count,
            Err(refusal) => {
                refused = count;
                found.reason = refusal;
            }
        }
    }
    found
}
