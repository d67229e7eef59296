//! `quota`: holds pools to the SandboxQuotas that select them.
//!
//! The hook only reads. It caps the pool from the cached ledgers, and leaves a claim, which the
//! engine has written to the live ones once the whole chain has passed.

use std::sync::Arc;

use async_trait::async_trait;
use tokio::time::Instant;

use super::{
    claim::{Charge, Claim, Ledger},
    invalid::InvalidQuota,
    resource::SandboxQuota,
};
use crate::{
    crds::policy::{FailurePolicy, Mode},
    engine::Manager,
    framework::{Attempt, Context, Error, Handle, Hook, Hooks, Plugin, Purpose, Reserve, ReserveError, Violation},
    objects::{ContainerKind, Kind, Pod, Pool, Stored},
    plugins::unset,
};

pub(crate) const NAME: &str = "quota";

pub(crate) struct QuotaPlugin;

/// A claim that waits for the rest of the chain.
#[derive(Debug)]
struct PendingClaim {
    ledger: Arc<dyn Ledger>,
    claim: Claim,
}

#[async_trait]
impl Reserve for PendingClaim {
    async fn reserve(self: Box<Self>, deadline: Instant) -> Result<(), ReserveError> {
        self.ledger.reserve(self.claim, deadline).await
    }
}

/// Whether admitting a pool may write to a ledger.
pub(crate) fn reserves(manager: &Manager) -> bool {
    manager.modes().any(|entry| entry == (NAME, Mode::Enforce))
}

/// Whether the plugin is in the chain, and yet a pool can get past it.
pub(crate) fn is_soft(manager: &Manager) -> bool {
    let fails_open = manager.chain.failure_policy == FailurePolicy::Ignore;
    manager.modes().any(|(plugin, mode)| plugin == NAME && (mode != Mode::Enforce || fails_open))
}

async fn check(cx: &mut Context<'_>, pool: &Pool, old: Option<&Pool>) -> Result<(), Error> {
    let Some(sizing) = cx.sizing() else { return Ok(()) };
    let charge = |pool: &Pool, price| Charge { labels: pool.labels(), replicas: pool.replicas(), price };
    let claim = Claim {
        namespace: cx.namespace().to_owned(),
        name: pool.meta("name").to_owned(),
        uid: old.unwrap_or(pool).meta("uid").to_owned(),
        old_version: old.map_or("", |old| old.meta("resourceVersion")).to_owned(),
        namespace_labels: cx.handle().namespace_labels(cx.namespace()).await?,
        old: old.map(|old| charge(old, sizing.old_price())),
        new: charge(pool, sizing.new_price()),
        is_probe: cx.call.purpose == Purpose::Probe,
    };

    let mut violations = Vec::new();
    for stored in cx.handle().cache().list(Kind::QUOTA, None) {
        let Some(quota) = selecting(cx, stored, &claim).await? else { continue };
        if let Some(replica) = &sizing.new {
            violations.extend(unset_resources(&quota, &replica.pod, pool));
        }
        cx.report(quota.headroom(&claim));
        match quota.shortage(&claim) {
            Some(row) if row.fit < pool.replicas() => cx.cap(row.fit, row.to_string()),
            Some(row) => return Err(Error::insufficient_resources(row.to_string())),
            None => {}
        }
    }
    if let Some(ledger) = cx.handle().service::<Arc<dyn Ledger>>()
        && claim.may_cost()
    {
        cx.reserve_if_admitted(PendingClaim { ledger: ledger.clone(), claim });
    }
    Error::violations(violations)
}

/// The quota, if it selects the claim.
async fn selecting(
    cx: &mut Context<'_>,
    mut stored: Arc<Stored>,
    claim: &Claim,
) -> Result<Option<Arc<SandboxQuota>>, Error> {
    // Room may have come back since the watch last heard, so a refusal rests on a live read.
    if cx.call.attempt == Attempt::First
        && stored.decode::<SandboxQuota>().is_ok_and(|quota| quota.shortage(claim).is_some())
    {
        match cx.handle().refresh(Kind::QUOTA, &stored).await {
            Ok(Some(live)) => stored = live,
            Ok(None) => return Ok(None),
            Err(_) => {}
        }
    }
    let quota = match stored.decode::<SandboxQuota>() {
        Ok(quota) => quota,
        Err(fault) => {
            let invalid = InvalidQuota::new(&stored, fault);
            return if invalid.blocks(claim) { Err(Error::internal(invalid.to_string())) } else { Ok(None) };
        }
    };
    if quota.selects(&claim.namespace_labels, &claim.new.labels) {
        return Ok(Some(quota));
    }
    if quota.spec.namespace_selector.is_some() && is_unknown_namespace(cx) {
        let namespace = &claim.namespace;
        cx.warn(format!("no Namespace {namespace} is among the objects, so it has no labels for a quota to select"));
    }
    Ok(None)
}

fn is_unknown_namespace(cx: &Context<'_>) -> bool {
    let cache = cx.handle().cache();
    cache.is_offline() && cache.get(Kind::NAMESPACE, "", cx.namespace()).is_none()
}

/// A container with no amount of a limited resource would run for free.
fn unset_resources(quota: &SandboxQuota, pod: &Pod, pool: &Pool) -> Vec<Violation> {
    let limit = format!("SandboxQuota {}", quota.name());
    unset::violations(&limit, quota.spec.hard.iter().map(|(key, _)| key), pod, pool, &[ContainerKind::App])
}

#[async_trait]
impl Plugin for QuotaPlugin {
    fn name(&self) -> &'static str {
        NAME
    }

    fn hooks(&self) -> Hooks {
        Hooks::validate(&[Hook::CreatePool, Hook::UpdatePool])
    }

    fn checks(&self) -> Vec<&'static str> {
        vec![unset::CHECK]
    }

    async fn start(&self, handle: &Handle) -> Result<(), Error> {
        [Kind::QUOTA, Kind::NAMESPACE, Kind::POD].into_iter().for_each(|kind| handle.watch(kind));
        Ok(())
    }

    async fn pre_create_pool(&self, cx: &mut Context<'_>, pool: &mut Pool) -> Result<(), Error> {
        check(cx, pool, None).await
    }

    async fn pre_update_pool(&self, cx: &mut Context<'_>, pool: &mut Pool, old: &Pool) -> Result<(), Error> {
        check(cx, pool, Some(old)).await
    }
}
