//! The hooks. They only check; the engine has the room reserved once the whole chain has passed.
//!
//! Invariant: violations are returned last. The engine may excuse them, and the request must then still fit.

use std::{cell::OnceCell, sync::Arc};

use async_trait::async_trait;
use serde::Deserialize;
use tokio::time::Instant;

use super::{
    advice,
    assessment::Assessment,
    decision::{Goal, decide},
    devices,
    request::QuotaRequest,
    scope::quotas_of,
    user,
};
use crate::{
    crds::policy::{FailurePolicy, Mode},
    engine::Manager,
    framework::{
        Attempt, Cap, Context, Error, Handle, Hook, Hooks, Phase, Plugin, Purpose, Reserve, ReserveError, Tally,
        Violation,
    },
    json::{Json, Object, Path},
    objects::{ContainerKind, Kind, Pod, Pool, Role},
    plugins::unset,
    quota::{
        inventory::PodClaim,
        resource::{Flavor, QuotaSpec},
        state::Quotas,
    },
    resources::PodResources,
    store::Reach,
};

pub(crate) const NAME: &str = "quota";
const UNKNOWN_KEY: &str = "unknown-key";

pub(crate) struct QuotaPlugin;

/// Whether admitting an object may write to a ledger.
pub(crate) fn reserves(manager: &Manager) -> bool {
    manager.modes().any(|entry| entry == (NAME, Mode::Enforce))
}

/// Whether the plugin is in the chain, and yet a pod can get past it.
pub(crate) fn is_soft(manager: &Manager) -> bool {
    let fails_open = manager.chain.failure_policy == FailurePolicy::Ignore;
    manager.modes().any(|(plugin, mode)| plugin == NAME && (mode != Mode::Enforce || fails_open))
}

#[async_trait]
impl Plugin for QuotaPlugin {
    fn name(&self) -> &'static str {
        NAME
    }

    fn hooks(&self) -> Hooks {
        let checks = [Hook::CreatePod, Hook::UpdatePod, Hook::CreatePool, Hook::UpdatePool, Hook::WriteObject];
        (Hooks::validate(&checks) | Hooks::mutate(&[Hook::WriteObject])).limiting()
    }

    fn checks(&self) -> Vec<&'static str> {
        vec![unset::CHECK, UNKNOWN_KEY]
    }

    async fn start(&self, handle: &Handle) -> Result<(), Error> {
        [Kind::QUOTA, Kind::NAMESPACE, Kind::POD].into_iter().for_each(|kind| handle.watch(kind));
        handle.cache().want_if_allowed(Kind::NODE);
        Ok(())
    }

    async fn pre_create_pod(&self, cx: &mut Context<'_>, pod: &mut Pod, _: Option<&Pool>) -> Result<(), Error> {
        check_pod(cx, pod, None).await
    }

    async fn pre_update_pod(
        &self,
        cx: &mut Context<'_>,
        pod: &mut Pod,
        old: &Pod,
        _: Option<&Pool>,
    ) -> Result<(), Error> {
        check_pod(cx, pod, Some(old)).await
    }

    async fn pre_create_pool(&self, cx: &mut Context<'_>, pool: &mut Pool) -> Result<(), Error> {
        check_workload(cx, pool, None).await
    }

    async fn pre_update_pool(&self, cx: &mut Context<'_>, pool: &mut Pool, old: &Pool) -> Result<(), Error> {
        check_workload(cx, pool, Some(old)).await
    }

    async fn pre_write_object(
        &self,
        cx: &mut Context<'_>,
        object: &mut Object,
        old: Option<&Object>,
    ) -> Result<(), Error> {
        match (cx.phase(), PodClaim::KINDS.into_iter().find(|kind| kind.is_of(object))) {
            (Phase::Mutate, _) if Kind::QUOTA.is_of(object) => check_keys(object),
            (Phase::Mutate, _) => user::record(cx, object, old).await,
            (Phase::Validate, Some(kind)) => check_claim(cx, kind, object, old).await,
            _ => Ok(()),
        }
    }
}

/// This is in the mutating phase, to come before the CRD's own rule. What cannot be read is left to the CRD.
fn check_keys(quota: &Object) -> Result<(), Error> {
    let unknown = QuotaSpec::deserialize(quota.view().get("spec")).unwrap_or_default().unknown_keys();
    Error::violations(unknown.into_iter().map(|(path, fault)| Violation::new(UNKNOWN_KEY, path, fault)))
}

async fn check_pod(cx: &mut Context<'_>, pod: &Pod, old: Option<&Pod>) -> Result<(), Error> {
    // The pod that a workload would make has been booked with it.
    if cx.planned.is_some() || cx.call.purpose == Purpose::Preflight {
        return Ok(());
    }
    let Some(quotas) = quotas_of(cx).await? else { return Ok(()) };
    user::check(cx, pod, old.map(|old| &**old)).await?;
    let Some(request) = QuotaRequest::of_pod(cx, pod, old) else { return Ok(()) };
    devices::read_templates(cx, &quotas, &request).await;
    let assessments = decide(&quotas, &request, goal(cx), cx.call.deadline).await?;
    if let Some(cap) = tightest(&assessments, &request) {
        return Err(Error::insufficient_resources(cap.reason));
    }
    let judged = assessments.iter().filter(|_| old.is_none() && !request.has_owner());
    let unset: Vec<_> = judged.flat_map(|own| unset_resources(own, pod, pod.view(), &Path::default())).collect();
    PendingGrant::leave(cx, quotas, request, &assessments);
    Error::violations(unset)
}

async fn check_claim(cx: &mut Context<'_>, kind: Kind, claim: &Object, old: Option<&Object>) -> Result<(), Error> {
    let Some(quotas) = quotas_of(cx).await? else { return Ok(()) };
    let request = QuotaRequest::of_claim(cx, &quotas.lock(), kind, claim, old);
    user::check(cx, claim, old).await?;
    devices::check_exemption(cx, &request).await?;
    let assessments = decide(&quotas, &request, goal(cx), cx.call.deadline).await?;
    assessments
        .iter()
        .for_each(|own| cx.report(own.headroom(&request).into_iter().filter(|row| !row.each.is_zero()).collect()));
    if let Some(cap) = tightest(&assessments, &request) {
        return Err(Error::insufficient_resources(cap.reason));
    }
    PendingGrant::leave(cx, quotas, request, &assessments);
    Ok(())
}

async fn check_workload(cx: &mut Context<'_>, pool: &Pool, old: Option<&Pool>) -> Result<(), Error> {
    user::check(cx, pool, old.map(|old| &**old)).await?;
    let role = pool.layout().role;
    let Some(sizing) = cx.sizing().filter(|_| !matches!(role, Role::Blueprint)) else { return Ok(()) };
    if cx.handle().cache().reach(Kind::QUOTA) == Reach::Nothing {
        cx.cannot_tell_room(Kind::QUOTA_VIEW);
        return Ok(());
    }
    let Some(quotas) = quotas_of(cx).await? else { return Ok(()) };
    let request = QuotaRequest::of_workload(cx, sizing, pool, old);
    devices::read_templates(cx, &quotas, &request).await;
    let assessments = decide(&quotas, &request, goal(cx), cx.call.deadline).await?;
    if let Some(first) = assessments.first().filter(|_| sizing.is_unknown) {
        let (quota, kind) = (&first.quota.name, pool.kind());
        return Err(Error::internal(format!(
            "SandboxQuota {quota} counts this {kind}, which cannot be read now; try again"
        )));
    }
    let mut unset = Vec::new();
    for own in assessments.iter().filter(|own| !own.delta.after.is_copy) {
        for (set, priced) in sizing.new.iter() {
            unset.extend(unset_resources(own, &priced.pod, pool.at(&set.template), &set.template));
        }
    }

    assessments.iter().for_each(|own| cx.report(own.headroom(&request)));
    match tightest(&assessments, &request) {
        Some(cap) if cap.replicas < pool.replicas() && !role.limit_says_how_many_pods_fit() => {
            cx.cap(cap.replicas, cap.reason)
        }
        Some(cap) => return Err(Error::insufficient_resources(cap.reason)),
        None if cx.call.purpose == Purpose::Audit || request.is_probe => {}
        None => {
            for warning in assessments.iter().flat_map(|own| advice::warnings(own, &request, pool)) {
                cx.warn(warning);
            }
            PendingGrant::leave(cx, quotas, request, &assessments);
        }
    }
    Error::violations(unset)
}

fn goal(cx: &Context<'_>) -> Goal {
    if cx.call.attempt == Attempt::Again || cx.call.purpose == Purpose::Audit { Goal::Estimate } else { Goal::Check }
}

/// The shortage that leaves the fewest replicas, in the words for the request's kind.
fn tightest(assessments: &[Assessment], request: &QuotaRequest) -> Option<Cap> {
    let shortage = |own: &Assessment| {
        let Some(Cap { replicas, reason }) = own.shortage(request) else {
            // Its caller would rather hear at once that it cannot be served.
            let is_cold_claim = matches!(request.role, Role::Claim { .. }) && !own.delta.after.has_stock;
            let reason = advice::wait_for_terminating(own, request).filter(|_| is_cold_claim)?;
            return Some(Cap { replicas: 0, reason });
        };
        let fit = format!("{replicas} of {} replicas fit", own.replicas);
        let reason = match request.role {
            // Some controllers know by these words that they should wait and try again.
            _ if request.is_claim() => format!("exceeded quota: {reason}"),
            _ if !request.is_workload() => format!("{fit}. exceeded quota: {reason}"),
            Role::Template => format!("{fit}, of the pools and claims that use this template. {reason}"),
            Role::Daemon => format!("{fit}, of one for each node. {reason}"),
            _ => reason + advice::way_forward(own, request),
        };
        Some(Cap { replicas, reason })
    };
    assessments.iter().filter_map(shortage).min_by_key(|cap| cap.replicas)
}

/// A container with no amount of a limited resource would run for free.
fn unset_resources(assessment: &Assessment, pod: &Pod, template: Json<'_>, path: &Path) -> Vec<Violation> {
    let limit = format!("SandboxQuota {}", assessment.quota.name);
    let nodes = OnceCell::new();
    let is_ruled_out = |flavor: &Flavor| {
        let nodes = nodes.get_or_init(|| PodResources::of(pod.spec_view()).cost().nodes);
        nodes.as_ref().is_some_and(|nodes| nodes.rules_out(&flavor.node_labels))
    };
    let keys = assessment.budget.keys().map(|key| assessment.quota.flavor_of(key));
    let keys = keys.filter(|(flavor, _)| !flavor.is_some_and(is_ruled_out)).map(|(_, key)| key);
    unset::violations(&limit, keys, pod, (template, path), &[ContainerKind::App])
}

/// A request that fits, and waits for the rest of the chain.
#[derive(Debug)]
struct PendingGrant {
    quotas: Arc<Quotas>,
    request: QuotaRequest,
    booked: Tally,
}

impl PendingGrant {
    fn leave(cx: &mut Context<'_>, quotas: Arc<Quotas>, request: QuotaRequest, assessments: &[Assessment]) {
        if assessments.iter().any(|own| !own.need.amounts.is_zero()) {
            let booked = assessments.iter().map(|own| (own.title(), own.need.amounts.booked.clone()));
            cx.reserve_if_admitted(Self { quotas, request, booked: booked.collect() });
        }
    }
}

#[async_trait]
impl Reserve for PendingGrant {
    async fn reserve(self: Box<Self>, deadline: Instant) -> Result<(), ReserveError> {
        let decided = decide(&self.quotas, &self.request, Goal::Reserve, deadline).await;
        let assessments = decided.map_err(ReserveError::Unavailable)?;
        if assessments.iter().all(Assessment::fits) {
            return Ok(());
        }
        tightest(&assessments, &self.request).map_or(Ok(()), |cap| Err(ReserveError::Full(cap)))
    }

    fn amounts(&self) -> &Tally {
        &self.booked
    }
}
