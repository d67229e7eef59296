//! A workload is judged, and priced, by the pods that it would make.
//!
//! Each takes the API server's own path: defaults, our mutating hooks, defaults again, and our validating
//! hooks. No edit of it reaches the pool.

use std::collections::HashSet;

use crate::{
    crds::policy::Mode,
    engine::{
        chain::{
            Chain, doubt,
            entry::Entry,
            pass::{Change, Pass},
        },
        price::{defaulting, stored, surcharge},
        refusal::Refusal,
        report::Report,
    },
    framework::{Call, Phase, PricedPod, PricedSet, PricedSets, Purpose, Sizing, Violation},
    json::Path,
    objects::{Intermediate, Kind, Pod, PodSet, Pool, limits},
    resources::PodCost,
    store::Reach,
    workloads::{Origin, PlannedPod},
};

/// Runs the pod hooks on the pods of `pool`, and prices one of each set.
pub(crate) async fn judge_and_price(
    chain: &Chain,
    call: &Call,
    pool: &Pool,
    old: Option<&Pool>,
    report: &mut Report,
) -> Result<Sizing, Refusal> {
    let workload = chain.workloads.of(pool);
    let call = &match workload.creator {
        Some(accounts) => call.as_dry_run().by_controller(accounts),
        None => call.as_dry_run(),
    };
    let inherits = old.is_some_and(|old| pool.replicas() <= old.replicas());
    let mut before = Vec::new();
    if let Some(old) = old {
        for PlannedPod { pod, origin } in workload.pods(old, &call.namespace) {
            if inherits || origin.count.is_some() {
                before.push((origin, stored::replica(chain, call, old, pod).await.0));
            }
        }
    }

    let mut after = Vec::new();
    let mut faults = None;
    for mut planned in workload.pods(pool, &call.namespace) {
        if call.is_member {
            planned.origin.intermediate = Some(Intermediate::copy_of);
        }
        let replaced = before.iter().find(|(origin, _)| inherits && planned.origin.takes_place_of(origin));
        let change = replaced.map_or(Change::Create, |(_, priced)| Change::Replace(&priced.pod));
        let pass =
            Pass { pool: Some(pool), old_pool: old, planned: Some(&planned), ..Pass::new(call, Phase::Mutate, change) };
        match admit_for_any_account(chain, &pass, &planned.pod, report).await {
            Ok(priced) => after.push((planned.origin, priced)),
            // Another form of the same pod would repeat its faults, but another set has its own.
            Err(refusal) if refusal.is_of_fields() && !pool.layout().sets.is_empty() => {
                faults = Some(refusal.after(faults))
            }
            Err(refusal) => return Err(refusal.after(faults)),
        }
    }
    if let Some(faults) = faults {
        return Err(faults);
    }

    let mut added = surcharge::recorded(chain, pool);
    let counted = after.iter().filter(|(origin, _)| origin.count.is_some());
    counted.filter_map(|(_, priced)| priced.measured_surcharge()).for_each(|measured| added.raise_to(measured));
    let paid = match old {
        // The pods that it has are charged no more for being measured now.
        Some(old) if !surcharge::is_scale(chain, pool, old) => surcharge::recorded(chain, old),
        _ => added.clone(),
    };
    Ok(Sizing::between(sets_of(after, &added), sets_of(before, &paid), pool.replicas(), old.map(Pool::replicas)))
}

/// Prices the pods of a workload that is stored whatever the pod hooks say of them.
pub(crate) async fn price_only(chain: &Chain, call: &Call, pool: &Pool, old: Option<&Pool>) -> Sizing {
    let price = async |pool: &Pool| {
        let mut pods = Vec::new();
        for PlannedPod { pod, origin } in chain.workloads.of(pool).pods(pool, &call.namespace) {
            if origin.count.is_some() {
                pods.push((origin, stored::replica(chain, call, pool, pod).await.0));
            }
        }
        sets_of(pods, &surcharge::recorded(chain, pool))
    };
    let mut sizing = Sizing { new: price(pool).await, grows: true, ..Sizing::default() };
    if let Some(old) = old {
        sizing.old = price(old).await;
    }
    sizing
}

/// Those that are counted, each dearer by `surcharge`.
fn sets_of(pods: Vec<(Origin, PricedPod)>, surcharge: &PodCost) -> PricedSets {
    let set = |(origin, mut pod): (Origin, PricedPod)| {
        pod.cost.add(surcharge);
        Some(PricedSet { set: PodSet { pods: origin.count?, template: origin.template }, pod })
    };
    pods.into_iter().filter_map(set).collect()
}

/// An update that changes no pod but for the annotations that it inherits answers only for those.
pub(crate) async fn check_annotations(chain: &Chain, call: &Call, pool: &Pool, old: &Pool) -> Result<(), Refusal> {
    let annotations = Path::from("metadata.annotations");
    if !chain.workloads.of(pool).controller.copies_annotations(pool) || pool.at(&annotations) == old.at(&annotations) {
        return Ok(());
    }
    let call = &Call { purpose: Purpose::Annotate, ..call.clone() };
    let Err(refusal) = judge_and_price(chain, call, pool, Some(old), &mut Report::default()).await else {
        return Ok(());
    };
    let written_at = |(key, _): (&str, _)| {
        let mut path = annotations.clone().key(key.to_owned());
        pool.sources().trace(&mut path, &mut String::new());
        path
    };
    let written: HashSet<_> = pool.at(&annotations).entries().map(written_at).collect();
    refusal.retain(|fault| fault.path.starts_with(&annotations) || written.contains(&fault.path)).map_or(Ok(()), Err)
}

/// If the controller may be exempt from a plugin that edits pods, the pod is judged with and without the
/// edits. It is refused if both forms fail, and gets a warning if one does.
async fn admit_for_any_account(
    chain: &Chain,
    pass: &Pass<'_, Pod>,
    pod: &Pod,
    report: &mut Report,
) -> Result<PricedPod, Refusal> {
    let edited = admit_planned_pod(chain, pass, pod.clone(), report).await;
    let may_be_skipped = |entry: &Entry| entry.applies(pass, pod) && entry.may_skip_edits(pass, pod);
    if !chain.entries.iter().any(may_be_skipped) {
        return edited;
    }
    let exempt = Pass { is_controller_exempt: true, ..*pass };
    let unedited = Box::pin(admit_planned_pod(chain, &exempt, pod.clone(), &mut Report::default())).await;
    match (edited, unedited) {
        (Ok(replica), Err(refusal)) | (Err(refusal), Ok(replica)) => {
            report.record(&refusal.about(doubt::CAVEAT), Mode::Warn);
            Ok(replica)
        }
        (edited, _) => edited,
    }
}

async fn admit_planned_pod(
    chain: &Chain,
    pass: &Pass<'_, Pod>,
    mut pod: Pod,
    report: &mut Report,
) -> Result<PricedPod, Refusal> {
    let Pass { call, change, .. } = *pass;
    pod.take_edits();
    defaulting::before_webhooks(&chain.handle, &call.namespace, &mut pod);
    chain.converge(&Pass { call: &call.as_operator(), ..*pass }, &mut pod, report).await?;
    // What the plugins add can take a pod past a limit that its template is within.
    if let Err((path, limit)) = limits::check(pod.view())
        && change.inherits_from().is_none_or(|before| limits::check(before.view()).is_ok())
    {
        let mut excess = [Violation::too_large((path, format!("{limit}, with what poolgate's config adds")))];
        pass.trace(&mut excess, &pod);
        Refusal::unless_none(excess)?;
    }
    if let Err(error) = defaulting::after_webhooks(&chain.handle, &call.namespace, &mut pod).await {
        chain.apply_mode(Refusal::own(error), Mode::Enforce, report)?;
    }

    let mut replica = PricedPod::of(pod);
    report.returned_pod = None;
    chain.run(&Pass { phase: Phase::Validate, ..*pass }, &mut replica.pod, report).await?;
    if let Some(returned) = report.returned_pod.take() {
        replica.set_returned(returned);
    }
    warn_of_unknown_defaults(chain, call, &replica, report).await;
    Ok(replica)
}

async fn warn_of_unknown_defaults(chain: &Chain, call: &Call, replica: &PricedPod, report: &mut Report) {
    if chain.handle.backend().is_none() {
        return;
    }
    let is_unread = |kind| chain.handle.cache().reach(kind) == Reach::Nothing;
    let class = replica.pod.runtime_class();
    if let Some(class) = class.filter(|_| !is_unread(Kind::RUNTIME_CLASS))
        && let Ok(None) = chain.handle.stored(Kind::RUNTIME_CLASS, "", class).await
    {
        report.warn(format!(
            "the RuntimeClass {class:?} does not exist, and until it does the API server refuses this pool's pods"
        ));
    }
    // A pod that has come back from a dry run has them all, unless that had to do without its RuntimeClass.
    if call.purpose == Purpose::Audit
        || replica.returned().is_some_and(|pod| class.is_none() || pod.runtime_class().is_some())
    {
        return;
    }
    for kind in [Kind::LIMIT_RANGE].into_iter().chain(class.map(|_| Kind::RUNTIME_CLASS)) {
        if is_unread(kind) {
            report.is_upper_bound = true;
            report.warn(format!("each replica may cost more, since you may not list {}", kind.plural));
        }
    }
}
