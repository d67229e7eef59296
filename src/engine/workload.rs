//! Judges a workload of any kind: reads what it refers to, and then judges it as a pool, and its members too.

use super::{chain::Chain, decode, members, pool, refusal::Refusal, replica, report::Report};
use crate::{
    crds::policy::Mode,
    framework::{Call, Phase, Purpose},
    json::Edit,
    objects::{Pool, limits},
    scheduling,
    workloads::Reader,
};

pub(super) async fn admit(
    chain: &Chain,
    call: &Call,
    phase: Phase,
    mut pool: Pool,
    old: Option<&Pool>,
    report: &mut Report,
) -> Result<Vec<Edit>, Refusal> {
    let workload = chain.workloads.of(&pool);
    if old.is_some_and(|old| workload.is_routine(&pool, old)) {
        pool::admit(chain, call, phase, &mut pool, old, report).await?;
        return Ok(edits_of(&mut pool));
    }

    let reader = Reader { handle: &chain.handle, namespace: &call.namespace };
    let verdict = judge(chain, call, phase, &pool, old, report).await;
    let edits = match verdict {
        Ok(edits) => edits,
        Err(refusal) if workload.is_namespaced && chain.is_limit(refusal.plugin) => return Err(refusal),
        Err(refusal) if workload.is_namespaced => {
            let excuse = chain.workloads.excuse(reader, &pool, old, &refusal.error.violations).await;
            let Some(excuse) = excuse else { return Err(refusal) };
            if phase == Phase::Validate {
                limit(chain, call, &pool, old, report).await?;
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
        members::admit(chain, call, workload.controller.members(reader, &pool, old).await, report).await?;
    }
    Ok(edits)
}

async fn judge(
    chain: &Chain,
    call: &Call,
    phase: Phase,
    pool: &Pool,
    old: Option<&Pool>,
    report: &mut Report,
) -> Result<Vec<Edit>, Refusal> {
    let (mut pool, warning) = resolve(chain, call, pool).await?;
    if let Some(warning) = warning
        && phase == Phase::Validate
    {
        report.warn(warning);
    }
    let old = resolve_stored(chain, call, old).await;
    pool::admit(chain, call, phase, &mut pool, old.as_ref(), report).await?;
    Ok(edits_of(&mut pool))
}

/// No excuse takes an object past a hard limit, since anyone can name an owner.
async fn limit(
    chain: &Chain,
    call: &Call,
    pool: &Pool,
    old: Option<&Pool>,
    report: &mut Report,
) -> Result<(), Refusal> {
    let mut pool = resolve_stored(chain, call, Some(pool)).await.unwrap_or_else(|| pool.clone());
    let old = resolve_stored(chain, call, old).await;
    let sizing = replica::price_only(chain, call, &pool, old.as_ref()).await;
    pool::limit(chain, call, &mut pool, old.as_ref(), &sizing, report).await
}

/// As [`resolve`], for an object that no fault in its template can refuse.
async fn resolve_stored(chain: &Chain, call: &Call, pool: Option<&Pool>) -> Option<Pool> {
    let pool = pool?;
    Some(resolve(chain, call, pool).await.map_or_else(|_| pool.clone(), |(resolved, _)| resolved))
}

/// The pool with the template that it refers to, or as it is, with a warning that its pods are not judged.
pub(super) async fn resolve(chain: &Chain, call: &Call, pool: &Pool) -> Result<(Pool, Option<String>), Refusal> {
    let workload = chain.workloads.of(pool);
    if !workload.controller.has_references() {
        let path = &pool.layout().template;
        let warning = format!("{path} is not set, so the pods are neither judged nor priced until they are created");
        return Ok((pool.clone(), pool.template_view().is_null().then_some(warning)));
    }
    match workload.controller.resolve(Reader { handle: &chain.handle, namespace: &call.namespace }, pool).await {
        Ok(resolved) => {
            if limits::has_many_parts(resolved.template_view()) {
                scheduling::mark_costly().await;
            }
            decode::check_stored(workload, &resolved)?;
            Ok((resolved, None))
        }
        Err(unresolved) => {
            // A template that it gives itself is one that its controller would ignore.
            let mut bare = pool.clone();
            bare.remove(pool.layout().template.clone());
            bare.take_edits();
            Ok((bare, Some(unresolved.to_string())))
        }
    }
}

/// Only the native kind's template takes edits. In any other, a GitOps tool would see them as drift.
fn edits_of(pool: &mut Pool) -> Vec<Edit> {
    let mut edits = pool.take_edits();
    if !pool.is_native() {
        let template = &pool.layout().template;
        edits.retain(|edit| !edit.path.starts_with(template) && !template.starts_with(&edit.path));
    }
    edits
}
