//! What a request needs before its devices can be priced.

use std::collections::BTreeSet;

use super::request::QuotaRequest;
use crate::{
    framework::{Context, Error},
    json::quote,
    objects::Kind,
    quota::{inventory::Node, state::Quotas},
    resources::ClaimSource,
};

const MAX_LIVE_READS: usize = 8;

/// A ResourceClaimTemplate may have been applied a moment before its workload. If it is missing, its claims are
/// checked as they come.
pub(super) async fn read_templates(cx: &mut Context<'_>, quotas: &Quotas, request: &QuotaRequest) {
    let namespace = cx.namespace();
    let is_missing = |name: &&str| {
        let state = quotas.lock();
        state.directory.quotas_of(namespace).any(|(quota, _)| quota.counts_devices)
            && !state.inventory.classes.has_template(namespace, name)
    };
    let pods = request.sets.iter().map(|(_, pod)| &pod.cost).chain([request.new.size().1]);
    let named = pods.filter(|_| !request.has_owner()).flat_map(|pod| &pod.claims).filter_map(ClaimSource::template);
    let missing: BTreeSet<_> = named.filter(is_missing).collect();
    for name in missing.into_iter().take(MAX_LIVE_READS) {
        match cx.handle().stored(Kind::DEVICE_TEMPLATE, namespace, name).await {
            Ok(Some(template)) => quotas.lock().set_class(Kind::DEVICE_TEMPLATE, &template, true),
            _ => cx.warn(format!(
                "the ResourceClaimTemplate {} was not found, so its devices are not booked",
                quote(name)
            )),
        }
    }
}

/// The claim for a pod's extended resources is free, since the pod is charged. So no tenant may make one.
pub(super) async fn check_exemption(cx: &Context<'_>, request: &QuotaRequest) -> Result<(), Error> {
    let paying_pod = |node: &Node| match node {
        Node::Claim(claim) if claim.is_for_extended_resources => node.owner(request.id()).map(|(pod, _)| pod),
        _ => None,
    };
    let pod = paying_pod(&request.new);
    if pod.is_none()
        || pod == request.old.as_ref().and_then(paying_pod)
        || cx.handle().is_controller_of(cx.user(), Kind::POD, cx.namespace()).await?
    {
        return Ok(());
    }
    Err(Error::invalid_spec("only a scheduler may mark a ResourceClaim as that of a pod's extended resources"))
}
