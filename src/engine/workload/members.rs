//! Judges the pools that a controller will write for a workload, as dry runs of those writes.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
    time::Duration,
};

use tokio::time::Instant;

use super::{phases, probe};
use crate::{
    crds::policy::Mode,
    engine::{chain::Chain, refusal::Refusal, report::Report, request::decode},
    framework::{Accounts, Call, Phase, Purpose, Tally},
    json::Path,
    objects::{Pool, USER_ANNOTATION},
    workloads::{Member, Members},
};

/// Each pool is judged again when it is written, so those that this leaves no time for get only a warning.
const TIME: Duration = Duration::from_secs(2);

/// Refuses only if the members of every cluster that this one may be have a fault. Each fault is told. The members
/// of one cluster must fit together.
pub(crate) async fn admit(
    chain: &Chain,
    call: &Call,
    pool: &Pool,
    members: Members,
    report: &mut Report,
) -> Result<(), Refusal> {
    let end = Instant::now() + TIME.min(call.unenforced_share);
    members.warnings.into_iter().for_each(|warning| report.warn(warning));
    let mut refusals = Vec::new();
    let mut planned = HashMap::<Option<usize>, Arc<Tally>>::new();
    for mut member in members.list {
        if Instant::now() > end {
            report.warn(format!("{}, and the members after it, are not judged: time ran out", member.title));
            break;
        }
        let call = Call {
            namespace: member.pool.namespace().to_owned(),
            is_member: true,
            planned: planned.get(&member.cluster).cloned(),
            lookups: Arc::default(),
            ..call.as_dry_run().by_controller(&Accounts::ANY_SERVICE_ACCOUNT)
        };
        let mut own = Report::default();
        match judge(chain, &call, pool, &mut member, &mut own).await {
            // The room that another member gives back is not counted free until its pool has shrunk.
            Err(refusal) if refusal.is_shortage() && members.frees_room => {
                refusals.push((None, refusal.about(&member.title)));
            }
            Err(refusal) => refusals.push((member.cluster, refusal.about(&member.title))),
            Ok(()) => {
                let tally = Arc::make_mut(planned.entry(member.cluster).or_default());
                for (limit, amounts) in own.reservation.iter().flat_map(|(_, reservation)| reservation.amounts()) {
                    tally.entry(limit.clone()).or_default().add(amounts);
                }
            }
        }
        report.add_part(own, &member.title);
    }

    let refused: HashSet<_> = refusals.iter().filter_map(|(cluster, _)| *cluster).collect();
    let mut verdict = Ok(());
    for (cluster, refusal) in refusals {
        if cluster.is_some() && refused.len() == members.clusters && verdict.is_ok() {
            verdict = Err(refusal);
        } else {
            report.record(&refusal, Mode::Warn);
        }
    }
    verdict
}

async fn judge(
    chain: &Chain,
    call: &Call,
    owner: &Pool,
    member: &mut Member,
    report: &mut Report,
) -> Result<(), Refusal> {
    let workload = chain.workloads.of(&member.pool);
    let mut routine_from = None;
    if let Some(before) = &member.before
        && workload.is_routine(&member.pool, before)
    {
        let is_unchanged = before.view() == member.pool.view() && !member.is_maximum_new;
        // One that was mistyped or too large can still be scaled down.
        if is_unchanged || decode::check_stored(workload, before).is_err() {
            return Ok(());
        }
        routine_from = Some(before);
    }
    decode::check_stored(workload, &member.pool)?;
    if let Some(user) = owner.annotation(USER_ANNOTATION) {
        member.pool.set(Path::from("metadata.annotations").key(USER_ANNOTATION), user);
        member.pool.take_edits();
    }
    let stored = stored_version(chain, call, &member.pool).await;
    let old = routine_from.or(stored.as_ref());
    phases::run(chain, call, Phase::Mutate, &mut member.pool, old, report).await?;
    let verdict = phases::run(chain, call, Phase::Validate, &mut member.pool, old, report).await;

    if let Some(maximum) = member.maximum
        && maximum > member.pool.replicas()
        && (routine_from.is_none() || member.is_maximum_new)
        && call.purpose != Purpose::Audit
        && verdict.as_ref().err().is_none_or(Refusal::is_shortage)
    {
        let probe = probe::probe_change(chain, call, &member.pool.with_replicas(maximum), stored.as_ref()).await;
        let reason = probe.refusal.as_ref().map(|refusal| format!(". {refusal}")).unwrap_or_default();
        if probe.room() < maximum {
            report.warn(format!("at its autoscaler's maximum, {} of {maximum} replicas fit{reason}", probe.room()));
        }
    }
    verdict
}

/// What it uses now is counted already, and its old faults are excused.
async fn stored_version(chain: &Chain, call: &Call, pool: &Pool) -> Option<Pool> {
    if call.purpose == Purpose::Audit {
        return None;
    }
    let stored = chain.handle.stored(pool.kind(), &call.namespace, pool.meta("name")).await.ok()??;
    let workload = chain.workloads.of(pool);
    let stored = workload.pool(stored.object().ok()?);
    workload.check_limits(stored.view()).ok()?;
    Some(stored)
}
