//! Judges a pool: builds and prices its pods, runs the pool hooks, finds what fits, and reserves it.

use super::{
    chain::Chain,
    fit, other_clusters,
    pass::{Change, Pass},
    pool_hooks::PoolHooks,
    refusal::Refusal,
    replica,
    report::Report,
    search,
};
use crate::{
    crds::policy::Mode,
    framework::{Call, Error, Phase, ReserveError},
    objects::Pool,
};

pub(super) async fn admit(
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

pub(super) async fn delete(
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
    Ok(())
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
        replica::check_annotations(chain, call, pool, old).await?;
        return PoolHooks::validating(chain, Some(old), None).run(call, pool, report).await;
    }
    let asked = pool.replicas();
    let floor = search::floor(chain, pool, old);
    let sizing = replica::check_and_price(chain, call, pool, old, report)
        .await
        .map_err(|refusal| refusal.fitting(floor, asked))?;
    let hooks = PoolHooks::validating(chain, old, Some(&sizing));
    if let Err(first) = hooks.run(call, pool, report).await {
        return Err(search::search(&hooks, call, pool, floor, first).await.refusal(asked));
    }
    reserve(chain, call, asked, report).await
}

/// The last stage, so that a pool which any plugin refuses is never charged.
async fn reserve(chain: &Chain, call: &Call, asked: u32, report: &mut Report) -> Result<(), Refusal> {
    let Some((plugin, reservation)) = report.reservation.take() else { return Ok(()) };
    if call.is_dry_run() {
        return Ok(());
    }
    match reservation.reserve(call.deadline).await {
        Ok(()) => Ok(()),
        Err(ReserveError::Full(row)) => {
            Err(Refusal::by(plugin, Error::insufficient_resources(row.to_string())).fitting(row.fit, asked))
        }
        Err(ReserveError::Unavailable(error)) => chain.apply_mode(Refusal::by(plugin, error), Mode::Enforce, report),
    }
}
