//! `quota`: holds workloads to the SandboxQuotas that select them.
//!
//! The hook only reads. It caps the pool from the cached ledgers, and leaves a claim, which the
//! engine has written to the live ones once the whole chain has passed.

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use k8s_openapi::jiff::Timestamp;
use tokio::time::{Instant, sleep};

use super::{
    assessment,
    assessment::Assessment,
    book::Book,
    claim::{Charge, Claim, ItemChange, Ledger},
    invalid::InvalidQuota,
    inventory::Inventory,
    item::{Id, Item},
    resource::SandboxQuota,
};
use crate::{
    crds::policy::{FailurePolicy, Mode},
    engine::Manager,
    framework::{
        Attempt, Cap, Context, Error, Handle, Hook, Hooks, Plugin, Purpose, Reserve, ReserveError, Sizing, Tally,
        Violation,
    },
    objects::{ContainerKind, Kind, Pod, Pool, Role, Stored},
    plugins::unset,
    store::Reach,
};

pub(crate) const NAME: &str = "quota";

/// How far behind a watch may be before a controller's create is charged for a place that has come free.
const PATIENCE: Duration = Duration::from_secs(2);
const TICK: Duration = Duration::from_millis(20);

pub(crate) struct QuotaPlugin;

/// A claim that waits for the rest of the chain.
#[derive(Debug)]
struct PendingClaim {
    ledger: Option<Arc<dyn Ledger>>,
    claim: Claim,
    /// By the cached quotas.
    rises: Tally,
}

#[async_trait]
impl Reserve for PendingClaim {
    async fn reserve(self: Box<Self>, deadline: Instant) -> Result<(), ReserveError> {
        match self.ledger {
            Some(ledger) => ledger.reserve(self.claim, deadline).await,
            None => Ok(()),
        }
    }

    fn amounts(&self) -> &Tally {
        &self.rises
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
    let role = pool.layout().role;
    let Some(sizing) = cx.sizing().filter(|_| !matches!(role, Role::Blueprint)) else { return Ok(()) };
    if cx.handle().cache().reach(Kind::QUOTA) == Reach::Nothing {
        cx.cannot_tell_room(Kind::QUOTA_VIEW);
        return Ok(());
    }
    let claim = claim(cx, sizing, pool, old).await?;

    let mut violations = Vec::new();
    let mut rises = Tally::new();
    for stored in cx.handle().cache().list(Kind::QUOTA, None) {
        let Some((book, assessment)) = assess(cx, stored, &claim).await? else { continue };
        let quota = book.quota();
        if sizing.is_unknown {
            let why = format!(
                "SandboxQuota {} counts this {}, which cannot be read now; try again",
                quota.name(),
                pool.kind()
            );
            return Err(Error::internal(why));
        }
        if let Some(replica) = sizing.new.as_ref().filter(|_| assessment.judges_pods) {
            violations.extend(unset_resources(quota, &replica.pod, pool));
        }
        cx.report(assessment.headroom);
        rises.insert(quota.name().to_owned(), assessment.rise);
        match assessment.shortage {
            Some(Cap { replicas, reason }) if matches!(role, Role::Schedule { .. }) => {
                let asked = pool.replicas();
                cx.warn(format!(
                    "its Jobs are charged as they come, and now {replicas} of {asked} replicas fit. {reason}"
                ));
            }
            Some(cap) if cap.replicas < pool.replicas() => cx.cap(cap.replicas, cap.reason),
            Some(cap) => return Err(Error::insufficient_resources(cap.reason)),
            None => {}
        }
    }
    if claim.may_cost() && !sizing.is_unknown && !matches!(role, Role::Schedule { .. }) {
        let ledger = cx.handle().service::<Arc<dyn Ledger>>().cloned();
        cx.reserve_if_admitted(PendingClaim { ledger, claim, rises });
    }
    Error::violations(violations)
}

async fn claim(cx: &Context<'_>, sizing: &Sizing, pool: &Pool, old: Option<&Pool>) -> Result<Claim, Error> {
    let charge = |pool: &Pool, price| Charge { labels: pool.labels(), replicas: pool.replicas(), price };
    Ok(Claim {
        family: pool.layout().family,
        namespace: cx.namespace().to_owned(),
        name: pool.meta("name").to_owned(),
        uid: old.unwrap_or(pool).meta("uid").to_owned(),
        old_version: old.map_or("", |old| old.meta("resourceVersion")).to_owned(),
        namespace_labels: cx.handle().namespace_labels(cx.namespace()).await?,
        old: old.map(|old| charge(old, sizing.old_price())),
        new: charge(pool, sizing.new_price()),
        item: if pool.is_native() { None } else { Some(item_change(cx, sizing, pool, old)) },
        is_probe: cx.call.purpose == Purpose::Probe,
    })
}

fn item_change(cx: &Context<'_>, sizing: &Sizing, pool: &Pool, old: Option<&Pool>) -> ItemChange {
    let namespace = cx.namespace();
    let mut new = Item::of(pool, namespace, &sizing.new_price());
    // Two objects whose names are still to be generated are not the same.
    if pool.name().is_none() {
        new.id = Id::new(namespace, pool.kind(), &format!("{:016x}", fastrand::u64(..)));
    }
    let mut old_item = old.map(|old| Item::of(old, namespace, &sizing.old_price()));
    // A DaemonSet's new price is for each pod that it has.
    if let (Role::Daemon, Some(old), Some(old_item)) = (pool.layout().role, old, &mut old_item) {
        let pods = old.view().get("status").get("currentNumberScheduled").as_count().max(1);
        old_item.demand.replicas = pods;
        new.demand.replicas = pods;
    }
    let now = Instant::now();
    let patience = now + PATIENCE.min(cx.call.deadline.saturating_duration_since(now) / 2);
    ItemChange { old: old_item, new, patience }
}

/// The quota and what the claim means for it, unless it is one that the claim has nothing to do with.
async fn assess(
    cx: &mut Context<'_>,
    mut stored: Arc<Stored>,
    claim: &Claim,
) -> Result<Option<(Arc<Book>, Assessment)>, Error> {
    let cache = cx.handle().cache();
    let inventory = Inventory::of(cache);
    let mut is_refreshed = false;
    loop {
        let book = match stored.decode::<Book>() {
            Ok(book) => book,
            Err(fault) => {
                let invalid = InvalidQuota::new(&stored, fault);
                return if invalid.blocks(claim) { Err(Error::internal(invalid.to_string())) } else { Ok(None) };
            }
        };
        if !book.is_for(claim) {
            warn_of_unknown_namespace(cx, book.quota(), claim);
            return Ok(None);
        }
        let planned = cx.call.planned.as_ref().and_then(|planned| planned.get(stored.name()));
        let planned = planned.cloned().unwrap_or_default();
        let assessment = assessment::assess(&book, claim, &inventory.read(), &planned, Timestamp::now());
        if assessment.shortage.is_none() || cx.call.attempt == Attempt::Again {
            return Ok(Some((book, assessment)));
        }

        let is_patient = claim.item.as_ref().is_some_and(|change| Instant::now() < change.patience);
        if !is_refreshed {
            // Room may have come back since the watch last heard, so a refusal rests on a live read.
            is_refreshed = true;
            match cx.handle().refresh(Kind::QUOTA, &stored).await {
                Ok(Some(live)) => stored = live,
                Ok(None) => return Ok(None),
                Err(_) => {}
            }
        } else if assessment.doubt.is_some() && is_patient {
            sleep(TICK).await;
            stored = cache.get(Kind::QUOTA, "", stored.name()).unwrap_or(stored);
        } else {
            return Ok(Some((book, assessment)));
        }
    }
}

fn warn_of_unknown_namespace(cx: &mut Context<'_>, quota: &SandboxQuota, claim: &Claim) {
    let cache = cx.handle().cache();
    let namespace = &claim.namespace;
    let is_unknown = cache.is_offline() && cache.get(Kind::NAMESPACE, "", namespace).is_none();
    if is_unknown && quota.spec.namespace_selector.is_some() && quota.counts(claim.family) {
        cx.warn(format!("no Namespace {namespace} is among the objects, so it has no labels for a quota to select"));
    }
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
        Hooks::validate(&[Hook::CreatePool, Hook::UpdatePool]).limiting()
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
