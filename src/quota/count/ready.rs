//! Whether a quota is a hard limit on all that it names, as its Ready condition.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use serde_json::json;

use crate::{
    cluster,
    crds::policy::FailurePolicy,
    engine::Manager,
    objects::{ENFORCE_LABEL, Enforcement},
    quota::{
        admission::NAME,
        resource::{Coverage, QuotaSnapshot},
        routing::Traffic,
        state::{Count, State},
    },
    workloads::{Family, Scope},
};

pub(super) const NOT_REGISTERED: &str = "NotRegistered";
pub(super) const NOT_ROUTED: &str = "NotRouted";
/// How many namespaces a message names.
const NAMED: usize = 5;

/// A reason, and a message.
type Gap = (&'static str, String);

/// What a quota's force depends on, beside the quota itself.
pub(super) struct Setup<'a> {
    pub manager: &'a Manager,
    pub is_registered: bool,
    /// Whether the webhooks that this quota needs have yet to be written.
    pub is_unrouted: bool,
    /// Whether poolgate registers its own webhooks, and so can add those for a quota's namespaces.
    pub adds_routes: bool,
    /// Whether the API server has dropped fields from a status.
    pub is_crd_outdated: bool,
}

pub(super) fn condition(state: &State, quota: &QuotaSnapshot, count: &Count, setup: &Setup<'_>) -> Option<Condition> {
    let gaps = gaps(state, quota, count, setup);
    let messages: Vec<_> = gaps.iter().map(|(_, message)| message.as_str()).collect();
    let object =
        json!({"metadata": {"generation": quota.generation}, "status": {"conditions": quota.status.conditions}});
    let ready = match gaps.first() {
        Some((reason, _)) => cluster::condition(&object, "Ready", false, reason, &messages.join(". ")),
        None => {
            cluster::condition(&object, "Ready", true, "Enforced", "every pod that it counts is held to its ceiling")
        }
    };
    serde_json::from_value(ready).ok()
}

fn gaps(state: &State, quota: &QuotaSnapshot, count: &Count, setup: &Setup<'_>) -> Vec<Gap> {
    if let Some(fault) = &quota.fault {
        return vec![("InvalidSpec", format!("{fault}. Until this is fixed, no pod that it may select is admitted"))];
    }
    let mut gaps = Vec::new();
    if !setup.is_registered {
        gaps.push((NOT_REGISTERED, "poolgate's webhooks are not registered, so nothing is refused".to_owned()));
    }
    if setup.is_unrouted {
        let message = "the webhooks that this quota needs have not been written yet; poolgate's log says why";
        gaps.push((NOT_ROUTED, message.to_owned()));
    }
    if setup.is_crd_outdated {
        gaps.push((
            "OutdatedCRD",
            "the CRD of SandboxQuota is of an earlier release, so no pod is checked; apply this release's CRDs"
                .to_owned(),
        ));
    }
    gaps.extend(quota.spec.unknown_keys().into_iter().map(|(_, fault)| ("UnknownKey", fault)));
    let workloads = &setup.manager.chain.workloads;
    for name in quota.spec.workloads.iter().flatten() {
        match workloads.named(name) {
            Err(fault) => gaps.push(("UnknownWorkload", format!("spec.workloads has an {fault}"))),
            Ok(family) if family.scope == Scope::None => {
                gaps.push(("OutOfScope", format!("{name} has the scope none, so its workloads are not refused")));
            }
            Ok(_) => {}
        }
    }
    let counted =
        || workloads.families().filter(|family| family.scope != Scope::None && quota.counts_family(family.name));
    gaps.extend(counted().find_map(|family| unreadable(state, family)));
    let mut of_claims = state.inventory.kinds.needed_by(quota).filter(|(_, kind)| !kind.is_workload);
    gaps.extend(of_claims.find(|(_, kind)| kind.is_unreadable).map(|(kind, _)| {
        ("Forbidden", format!("storage or devices are not counted in full until poolgate can list and watch {kind}"))
    }));
    if !setup.adds_routes && quota.counts_volumes {
        gaps.push(("OutOfScope", "poolgate does not register its own webhooks, so it sees no volume claim".to_owned()));
    }
    if !setup.adds_routes && quota.spec.per_user.is_some() {
        let message = "poolgate does not register its own webhooks, so it records no user, and refuses what has none";
        gaps.push(("OutOfScope", message.to_owned()));
    }
    if !setup.adds_routes && Traffic::Pods.is_needed_by(quota, workloads) {
        gaps.extend(unrouted(state, count));
    }
    gaps.extend(counted().find_map(|family| unenforced(setup.manager, family)));
    gaps
}

fn unreadable(state: &State, family: &Family) -> Option<Gap> {
    let mut kinds = state.inventory.kinds.iter().filter(|(_, kind)| kind.is_workload);
    let (kind, _) = kinds.find(|(_, kind)| kind.family == family.name && kind.is_unreadable)?;
    Some((
        "Forbidden",
        format!("{} books nothing ahead of its pods until poolgate can list and watch {kind}", family.name),
    ))
}

fn unrouted(state: &State, count: &Count) -> Option<Gap> {
    let is_enforced = |name: &str| state.directory.enforcement(name) == Some(Enforcement::Enforce);
    let left_out =
        count.namespaces.iter().filter(|(name, coverage)| **coverage == Coverage::Whole && !is_enforced(name));
    let left_out: Vec<_> = left_out.map(|(name, _)| name.as_str()).collect();
    let more = left_out.len().saturating_sub(NAMED);
    let mut names = left_out[..left_out.len() - more].join(", ");
    if more > 0 {
        names += &format!(" and {more} more");
    }
    let message = format!(
        "poolgate does not register its own webhooks, so it sees only namespaces with {ENFORCE_LABEL}=true, and not: {names}"
    );
    (!left_out.is_empty()).then_some(("OutOfScope", message))
}

fn unenforced(manager: &Manager, family: &Family) -> Option<Gap> {
    let is_enforced = manager.chain.entries.iter().any(|entry| entry.name == NAME && entry.enforces(family));
    let name = family.name;
    let message =
        format!("{name} is not held to the limit, which takes failurePolicy Fail, and {NAME} in mode enforce for it");
    (!is_enforced || manager.chain.failure_policy != FailurePolicy::Fail).then_some(("NotEnforced", message))
}
