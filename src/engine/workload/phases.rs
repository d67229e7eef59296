//! What `/mutate` and `/validate` each do with a workload whose template has been read.
//!
//! `/validate` judges and prices its pods, runs the pool hooks, finds how many replicas fit, and reserves the room.

use super::{fit, hooks::PoolHooks, other_clusters, pods, search};
use crate::{
    crds::policy::Mode,
    engine::{
        chain::{
            Chain,
            pass::{Change, Pass},
        },
        price::surcharge,
        refusal::Refusal,
        report::Report,
    },
    framework::{Call, ENGINE, Error, Phase, ReserveError, Sizing},
    objects::Pool,
};

pub(crate) async fn run(
    chain: &Chain,
    call: &Call,
    phase: Phase,
    pool: &mut Pool,
    old: Option<&Pool>,
    report: &mut Report,
) -> Result<(), Refusal> {
    let mut result = match phase {
        Phase::Mutate => mutate(chain, call, pool, old, report).await,
        Phase::Validate => validate(chain, call, pool, old, report).await,
    };
    match (&mut result, report.shortage) {
        (Err(refusal), _) if refusal.is_shortage() => {
            let hint = other_clusters::hint(chain, call, pool).await;
            refusal.error = Error::insufficient_resources(format!("{}{hint}", refusal.error));
        }
        (Ok(()), Some(warning)) => report.warnings[warning] += &other_clusters::hint(chain, call, pool).await,
        _ => {}
    }
    result
}

pub(crate) async fn delete(
    chain: &Chain,
    call: &Call,
    phase: Phase,
    mut pool: Pool,
    report: &mut Report,
) -> Result<(), Refusal> {
    chain.run(&Pass::new(call, phase, Change::Delete), &mut pool, report).await
}

async fn mutate(
    chain: &Chain,
    call: &Call,
    pool: &mut Pool,
    old: Option<&Pool>,
    report: &mut Report,
) -> Result<(), Refusal> {
    let hooks = PoolHooks::mutating(chain, old);
    if let Err(first) = hooks.run(call, pool, report).await {
        let floor = search::floor(chain, pool, old);
        return Err(search::search(&hooks, call, pool, floor, first).await.refusal(pool.replicas()));
    }
    fit::lower_replicas(chain, call, pool, old, report).await;
    if surcharge::is_kept_on(chain, pool) && !call.only_limits {
        record_surcharge(chain, call, pool, old, report).await;
    }
    Ok(())
}

/// A pod that is refused is left for `/validate`.
async fn record_surcharge(chain: &Chain, call: &Call, pool: &mut Pool, old: Option<&Pool>, report: &mut Report) {
    let mut sizing = None;
    if old.is_none_or(|old| !chain.workloads.of(pool).is_routine(pool, old)) {
        sizing = pods::judge_and_price(chain, call, pool, old, &mut Report::default()).await.ok();
    }
    let edits = pool.edits().len();
    surcharge::record(chain, pool, old, sizing.as_ref().and_then(Sizing::measured_surcharge));
    if pool.edits().len() > edits {
        report.edited.push("surcharge");
    }
}

async fn validate(
    chain: &Chain,
    call: &Call,
    pool: &mut Pool,
    old: Option<&Pool>,
    report: &mut Report,
) -> Result<(), Refusal> {
    if let Some(old) = old
        && chain.workloads.of(pool).is_routine(pool, old)
    {
        surcharge::check(chain, call, pool, Some(old), None)?;
        pods::check_annotations(chain, call, pool, old).await?;
        return PoolHooks::validating(chain, Some(old), None).run(call, pool, report).await;
    }
    let asked = pool.replicas();
    let floor = search::floor(chain, pool, old);
    let sizing = match pods::judge_and_price(chain, call, pool, old, report).await {
        Ok(sizing) => sizing,
        Err(faults) if faults.is_of_fields() && faults.plugin != ENGINE => {
            return Err(with_own_faults(chain, call, pool, old, faults).await);
        }
        Err(refusal) => return Err(refusal.fitting(floor, asked)),
    };
    surcharge::check(chain, call, pool, old, Some(&sizing))?;
    let hooks = PoolHooks::validating(chain, old, Some(&sizing));
    run_and_reserve(chain, call, &hooks, pool, floor, report).await
}

/// Adds what the pool hooks say to the faults of its pods, so that one refusal tells all. It reserves nothing.
async fn with_own_faults(chain: &Chain, call: &Call, pool: &mut Pool, old: Option<&Pool>, faults: Refusal) -> Refusal {
    let call = &call.as_dry_run();
    let Sizing { new, old: before, .. } = pods::price_only(chain, call, pool, old).await;
    let sizing = Sizing::between(new, before, pool.replicas(), old.map(Pool::replicas));
    match PoolHooks::validating(chain, old, Some(&sizing)).run(call, pool, &mut Report::default()).await {
        Ok(()) => faults,
        Err(later) => faults.with_later(later, Some(pool)),
    }
}

/// Holds a pool to the hard limits alone.
pub(crate) async fn enforce_hard_limits(
    chain: &Chain,
    call: &Call,
    pool: &mut Pool,
    old: Option<&Pool>,
    sizing: &Sizing,
    report: &mut Report,
) -> Result<(), Refusal> {
    let floor = search::floor(chain, pool, old);
    run_and_reserve(chain, call, &PoolHooks::limiting(chain, old, sizing), pool, floor, report).await
}

/// Reserving is the last stage, so that a pool which any plugin refuses is never charged.
async fn run_and_reserve(
    chain: &Chain,
    call: &Call,
    hooks: &PoolHooks<'_>,
    pool: &mut Pool,
    floor: u32,
    report: &mut Report,
) -> Result<(), Refusal> {
    let (fit, refusal) = match hooks.run(call, pool, report).await {
        Err(first) => {
            let found = search::search(hooks, call, pool, floor, first).await;
            (found.accepted, found.reason)
        }
        Ok(()) if call.is_dry_run() => return Ok(()),
        Ok(()) => {
            let Some((plugin, reservation)) = report.reservation.take() else { return Ok(()) };
            match reservation.reserve(call.deadline).await {
                Ok(()) => return Ok(()),
                Err(ReserveError::Full(cap)) => (cap.replicas, Refusal::capped(plugin, cap)),
                Err(ReserveError::Unavailable(error)) => {
                    return chain.apply_mode(Refusal::by(plugin, error), Mode::Enforce, report);
                }
            }
        }
    };
    if pool.layout().role.limit_says_how_many_pods_fit() && (chain.is_limit(refusal.plugin) || pool.replicas() == 0) {
        return Err(refusal);
    }
    Err(refusal.fitting(fit, pool.replicas()))
}
