//! What the author of a workload that fits should know of the pods to come.

use super::{assessment::Assessment, request::QuotaRequest};
use crate::{
    framework::Headroom,
    objects::{Pool, Role},
    quota::{inventory::Node, resource::Subject},
};

/// Why a new pod of the workload would have to wait for terminating ones.
pub(super) fn wait_for_terminating(assessment: &Assessment, request: &QuotaRequest) -> Option<String> {
    let Assessment { budget, need, delta, .. } = assessment;
    // Not less the reservations, which may come to nothing.
    let free = &assessment.room.running;
    let least = u32::from(request.rollout.is_some() && request.replicas() > 0);
    let must_wait = |key: &&str| {
        let wanted = need.amounts.booked.amount(key).max(delta.after.each.amount(key) * least);
        wanted > free.amount(key) && !budget.terminating.amount(key).is_zero()
    };
    Some(assessment.describe_running(budget.keys().find(must_wait)?))
}

/// What to add to a shortage that the workload's own old pods cause.
pub(super) fn way_forward(assessment: &Assessment, request: &QuotaRequest) -> &'static str {
    let adds_replicas = request.old.as_ref().is_some_and(|old| old.size().0 < request.replicas());
    if request.rollout.is_some() && adds_replicas && !assessment.delta.of_dearer_pods(request).is_empty() {
        return ". Its old pods keep their price until they are replaced, so change the template first, and then the count";
    }
    ""
}

pub(super) fn warnings(assessment: &Assessment, request: &QuotaRequest, pool: &Pool) -> Vec<String> {
    let waiting = wait_for_terminating(assessment, request);
    let rows = assessment.headroom(request);
    let all = [
        waiting.map(|why| format!("its new pods have to wait for terminating ones. {why}")),
        stuck_rollout(assessment, request),
        full_warm_pool(&rows, request).filter(|_| !matches!(assessment.subject, Subject::User(_))),
        later_jobs(&rows, request, pool),
        oversized_suspended(&rows, pool),
    ];
    all.into_iter().flatten().collect()
}

fn stuck_rollout(assessment: &Assessment, request: &QuotaRequest) -> Option<String> {
    let Assessment { budget, need, delta, .. } = assessment;
    request
        .rollout
        .filter(|min_available| (1..=*min_available).contains(&request.replicas()) && delta.after.active_pods > 0)?;
    // Not less the reservations, which may be for what is counted already.
    let mut free = assessment.room.committed.clone();
    // The workload's own surge is room that it has already.
    free.add(&delta.after.cost.excess);
    free.subtract(&need.amounts.committed);
    let smaller = |key| delta.after.each.amount(key).min(delta.before.each.amount(key));
    let key = budget.keys().find(|key| smaller(key) > free.amount(key))?;
    Some(format!(
        "its rollout cannot move: it must add a pod before it removes one, and the ceiling of {} has no \
         room for that under {key}. Set maxUnavailable to 1 or more",
        assessment.title()
    ))
}

fn full_warm_pool(rows: &[Headroom], request: &QuotaRequest) -> Option<String> {
    let Node::Workload(workload) = &request.new else { return None };
    let is_warm_pool = matches!(request.role, Role::Owner { .. }) && !workload.references.is_empty();
    let takes_all = |row: &&Headroom| !row.each.is_zero() && row.hard - row.each * workload.replicas < row.each;
    let Headroom { limit, resource, .. } =
        rows.iter().filter(|_| is_warm_pool && workload.replicas > 0).find(takes_all)?;
    Some(format!(
        "it takes all of {limit} under {resource}, so every claim will be refused: a claim is booked on top of its warm pool"
    ))
}

fn later_jobs(rows: &[Headroom], request: &QuotaRequest, pool: &Pool) -> Option<String> {
    let tightest = rows.iter().filter(|_| matches!(request.role, Role::Schedule { .. })).min_by_key(|row| row.fit)?;
    let (fit, asked) = (tightest.fit, pool.replicas());
    (fit < asked)
        .then(|| format!("its Jobs are charged as they come, and now {fit} of {asked} replicas fit. {tightest}"))
}

fn oversized_suspended(rows: &[Headroom], pool: &Pool) -> Option<String> {
    let asked = pool.replicas_when_resumed()?;
    let most = |row: &&Headroom| row.hard.fits(row.each);
    let row = rows.iter().min_by_key(most)?;
    let Headroom { limit, resource, hard, each, .. } = row;
    (most(&row) < asked).then(|| {
        format!(
            "it can never be resumed: {} of {asked} replicas fit in the whole of {limit}, {resource}: {hard}, each replica needs {each}",
            most(&row)
        )
    })
}
