//! Where the review of a workload starts. It reads what the workload refers to, and runs the phase.
//!
//! It turns a refusal into a warning where the object must be stored anyway, as in a rollback.

use super::{members, phases, pods};
use crate::{
    crds::policy::Mode,
    engine::{
        chain::{
            Chain,
            inherited::Inherited,
            pass::{Change, Pass},
            trial,
        },
        refusal::Refusal,
        report::Report,
        request::decode,
    },
    framework::{Call, Phase, Purpose},
    json::Edit,
    objects::{Pool, SetPlace, limits},
    scheduling,
    workloads::{Findings, Reader},
};

pub(crate) async fn admit(
    chain: &Chain,
    call: &Call,
    phase: Phase,
    mut pool: Pool,
    old: Option<&Pool>,
    report: &mut Report,
) -> Result<Vec<Edit>, Refusal> {
    let workload = chain.workloads.of(&pool);
    if old.is_some_and(|old| workload.is_routine(&pool, old)) {
        phases::run(chain, call, phase, &mut pool, old, report).await?;
        return Ok(edits_of(&mut pool));
    }

    let reader = Reader { handle: &chain.handle, namespace: &call.namespace };
    let verdict = run_resolved(chain, call, phase, &pool, old, report).await;
    let edits = match verdict {
        Ok(edits) => edits,
        Err(refusal) if workload.is_namespaced && chain.is_limit(refusal.plugin) => return Err(refusal),
        Err(refusal) if workload.is_namespaced => {
            let excuse = chain.workloads.excuse(reader, &pool, old, &refusal.violations()).await;
            let Some(excuse) = excuse else { return Err(refusal) };
            if phase == Phase::Validate {
                enforce_hard_limits(chain, call, &pool, old, report).await?;
            }
            let title = format!("admitted as {excuse}, but new pods would be refused");
            report.record(&refusal.about(&title), Mode::Warn);
            Vec::new()
        }
        Err(refusal) => {
            report.record(&refusal, Mode::Warn);
            Vec::new()
        }
    };
    if phase == Phase::Validate {
        // An audit judges each object as if it were new.
        let old = old.filter(|_| call.purpose != Purpose::Audit);
        members::admit(chain, call, &pool, workload.controller.members(reader, &pool, old).await, report).await?;
    }
    Ok(edits)
}

/// Runs the phase on the workload with the template that it refers to.
async fn run_resolved(
    chain: &Chain,
    call: &Call,
    phase: Phase,
    pool: &Pool,
    old: Option<&Pool>,
    report: &mut Report,
) -> Result<Vec<Edit>, Refusal> {
    let (mut resolved, findings) = resolve(chain, call, pool).await?;
    if phase == Phase::Validate {
        refuse_new_faults(chain, call, findings, pool, old, report).await?;
    }
    let old = resolve_stored(chain, call, old).await;
    phases::run(chain, call, phase, &mut resolved, old.as_ref(), report).await?;
    Ok(edits_of(&mut resolved))
}

/// Refuses what its controller would never serve, unless the fault is an old one.
pub(crate) async fn refuse_new_faults(
    chain: &Chain,
    call: &Call,
    findings: Findings,
    pool: &Pool,
    old: Option<&Pool>,
    report: &mut Report,
) -> Result<(), Refusal> {
    let Findings { mut faults, warnings } = findings;
    warnings.into_iter().for_each(|warning| report.warn(warning));
    if let Some(old) = old.filter(|_| !faults.is_empty() && call.purpose != Purpose::Audit)
        && let Ok((_, before)) = resolve(chain, call, old).await
    {
        Inherited::new(&before.faults, old, None).excuse(&mut faults, pool, None);
    }
    let Err(refusal) = Refusal::unless_none(faults) else { return Ok(()) };
    let pass = Pass::new(call, Phase::Validate, Change::Create);
    let only_warns = call.only_limits || trial::is_trial(&chain.handle, &chain.workloads, &pass, pool).await;
    chain.apply_mode(refusal, if only_warns { Mode::Warn } else { Mode::Enforce }, report)
}

/// No excuse takes an object past a hard limit, since anyone can name an owner.
async fn enforce_hard_limits(
    chain: &Chain,
    call: &Call,
    pool: &Pool,
    old: Option<&Pool>,
    report: &mut Report,
) -> Result<(), Refusal> {
    let mut pool = resolve_stored(chain, call, Some(pool)).await.unwrap_or_else(|| pool.clone());
    let old = resolve_stored(chain, call, old).await;
    let sizing = pods::price_only(chain, call, &pool, old.as_ref()).await;
    phases::enforce_hard_limits(chain, call, &mut pool, old.as_ref(), &sizing, report).await
}

/// As [`resolve`], for an object that no fault in its template can refuse.
async fn resolve_stored(chain: &Chain, call: &Call, pool: Option<&Pool>) -> Option<Pool> {
    let pool = pool?;
    Some(resolve(chain, call, pool).await.map_or_else(|_| pool.clone(), |(resolved, _)| resolved))
}

/// The pool with the template that it refers to, or as it is, with a warning that its pods are not judged.
pub(crate) async fn resolve(chain: &Chain, call: &Call, pool: &Pool) -> Result<(Pool, Findings), Refusal> {
    let workload = chain.workloads.of(pool);
    let mut findings = Findings::default();
    if !workload.controller.has_references() {
        findings.warnings = workload.controller.warnings(pool);
        return Ok((pool.clone(), findings));
    }
    let reader = Reader { handle: &chain.handle, namespace: &call.namespace };
    match workload.controller.resolve(reader, pool, &mut findings).await {
        Ok(resolved) => {
            if limits::has_many_parts(resolved.template_view()) {
                scheduling::mark_costly().await;
            }
            decode::check_stored(workload, &resolved)?;
            Ok((resolved, findings))
        }
        Err(unresolved) => {
            // A template that it gives itself is one that its controller would ignore.
            let mut bare = pool.clone();
            bare.remove(pool.layout().template.clone());
            bare.take_edits();
            findings.warnings.push(unresolved.to_string());
            Ok((bare, findings))
        }
    }
}

fn edits_of(pool: &mut Pool) -> Vec<Edit> {
    let mut edits = pool.take_edits();
    if !pool.layout().takes_template_edits {
        for SetPlace { template, .. } in pool.layout().places(pool.view()) {
            edits.retain(|edit| !edit.path.starts_with(&template) && !template.starts_with(&edit.path));
        }
    }
    edits
}
