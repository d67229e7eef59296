//! What other webhooks add to the price of a workload's pod, as a dry run has shown it.
//!
//! `/mutate` writes it on the workload, so that whoever counts it later charges the same without another dry run.
//!
//! Invariant: the annotation only ever raises a price, so a forged one gains nothing. `/validate` refuses one that is
//! too low, and any change to it in an update that reserves nothing.

use serde_json::json;

use crate::{
    engine::{chain::Chain, refusal::Refusal},
    framework::{Call, MISSING_EDIT, Purpose, Sizing, Violation},
    json::Path,
    objects::{Pool, SURCHARGE_ANNOTATION},
    resources::PodCost,
};

/// Far more than the 64 resources of a pod need.
const MAX_BYTES: usize = 16 << 10;

fn path() -> Path {
    Path::from("metadata.annotations").key(SURCHARGE_ANNOTATION)
}

/// Nothing, unless the chain takes its prices from dry runs.
pub(crate) fn recorded(chain: &Chain, pool: &Pool) -> PodCost {
    let text =
        pool.annotation(SURCHARGE_ANNOTATION).filter(|text| chain.prices_by_dry_run() && text.len() <= MAX_BYTES);
    text.and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default()
}

/// Whether the pool carries its own. One that refers to a template has the template's.
pub(crate) fn is_kept_on(chain: &Chain, pool: &Pool) -> bool {
    chain.prices_by_dry_run() && !chain.workloads.of(pool).controller.has_references()
}

/// With no `measured`, the old one stays.
pub(crate) fn record(chain: &Chain, pool: &mut Pool, old: Option<&Pool>, measured: Option<PodCost>) {
    let Some(due) = measured.or_else(|| Some(recorded(chain, old?))) else { return };
    if due == recorded(chain, pool) {
        return;
    }
    if due == PodCost::default() {
        pool.remove(path());
    } else {
        pool.set(path(), text_of(&due));
    }
}

/// A routine update has no `sizing`.
pub(crate) fn check(
    chain: &Chain,
    call: &Call,
    pool: &Pool,
    old: Option<&Pool>,
    sizing: Option<&Sizing>,
) -> Result<(), Refusal> {
    if call.purpose != Purpose::Admit || call.only_limits || !is_kept_on(chain, pool) {
        return Ok(());
    }
    let given = recorded(chain, pool);
    let before = old.map(|old| recorded(chain, old)).unwrap_or_default();
    let due = sizing.and_then(Sizing::measured_surcharge).unwrap_or_else(|| before.clone());
    let is_right = match sizing {
        None => given == before,
        Some(_) => !due.exceeds(1, &given, 1) || old.is_some_and(|old| is_scale(chain, pool, old)),
    };
    if is_right {
        return Ok(());
    }
    let message = format!("must be {}; /mutate would have set it", text_of(&due));
    Refusal::unless_none([Violation::new(MISSING_EDIT, path(), message)])
}

/// Whether only the count changes. A Scale can carry no annotation.
pub(crate) fn is_scale(chain: &Chain, pool: &Pool, old: &Pool) -> bool {
    recorded(chain, pool) == recorded(chain, old) && chain.workloads.of(pool).controller.same_pods(pool, old)
}

fn text_of(surcharge: &PodCost) -> String {
    json!({"requests": surcharge.requests, "limits": surcharge.limits}).to_string()
}
