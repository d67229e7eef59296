//! `resource-quota`: refuses a pool whose pods would not fit the namespace's ResourceQuotas.
//!
//! This is an estimate. It reserves nothing, and does not see the pods that other pools have yet
//! to make. ResourceQuota itself still has the last word, pod by pod.

mod claims;
mod expected;
mod quota;

use async_trait::async_trait;

use self::quota::{Quota, charge};
pub(crate) use self::{
    claims::WorkloadClaims,
    expected::{Expected, ExpectedPods},
};
use super::unset;
use crate::{
    framework::{Context, Error, Handle, Headroom, Hook, Hooks, Plugin},
    objects::{ContainerKind, Kind, Pool},
    resources::Quantity,
    store::Reach,
};

pub(crate) struct ResourceQuota;

impl ResourceQuota {
    async fn check(cx: &mut Context<'_>, pool: &Pool, old: Option<&Pool>) -> Result<(), Error> {
        let Some(sizing) = cx.sizing().filter(|sizing| sizing.new.first().is_some()) else { return Ok(()) };
        let cache = cx.handle().cache();
        if cache.reach(Kind::RESOURCE_QUOTA) == Reach::Nothing {
            cx.cannot_tell_room(Kind::RESOURCE_QUOTA);
        }
        let own = if old.is_some() { cache.pods().of_workload(cx.namespace(), pool) } else { Vec::new() };
        let mut violations = Vec::new();
        let has_other_claims = old.is_some_and(|old| old.volumes() != pool.volumes())
            || sizing
                .new
                .iter()
                .map(|(_, pod)| &pod.cost.claims)
                .ne(sizing.old.iter().map(|(_, pod)| &pod.cost.claims));
        for stored in cache.list(Kind::RESOURCE_QUOTA, Some(cx.namespace())) {
            let limit = format!("ResourceQuota {}", stored.name());
            let quota = stored
                .decode::<Quota>()
                .map_err(|fault| Error::internal(format!("{limit} cannot be read: {fault}")))?;
            let covered: Vec<_> = sizing.new.iter().filter(|(_, priced)| quota.covers(priced)).collect();
            if covered.is_empty() {
                continue;
            }
            for (set, priced) in covered {
                let keys = quota.spec.hard.iter().map(|(key, _)| key);
                let template = (pool.at(&set.template), &set.template);
                violations.extend(unset::violations(
                    &limit,
                    keys,
                    &priced.pod,
                    template,
                    &[ContainerKind::Init, ContainerKind::App],
                ));
            }

            let mut claims = WorkloadClaims::default();
            if quota.counts_claims() {
                claims = WorkloadClaims::read(cx.handle(), cx.namespace(), pool, &sizing.new).await;
            }

            // The pool's pods are part of `used`, and are among the replicas that it asks for.
            let was_covered = sizing.old.iter().any(|(_, old)| quota.covers(old));
            let own = if was_covered { own.as_slice() } else { &[] };
            let expected = ExpectedPods::beside(cache, &stored, pool);
            let kept = old.filter(|_| was_covered).map_or(0, |old| {
                pods_kept_in_rollout(pool, old, if cache.is_offline() { old.replicas() } else { own.len() as u32 })
            });
            let mut stuck = None;
            let rows = quota.spec.hard.iter().map(|(key, hard)| {
                let counted = quota.status.used.amount(key);
                let used = counted + expected.of_others.amount(key);
                let each = sizing.new.total(|pod| quota.charge(pod, key)) + claims.each.amount(key);
                let held = own.iter().map(|pod| charge(&pod.cost, key) + claims.with_pod.amount(key)).sum();
                let held = if own.is_empty() { expected.counted.amount(key).min(counted) } else { held };
                let room = (hard - used) + held + claims.kept.amount(key);
                let old_each = sizing.old.total(|pod| quota.charge(pod, key)) + claims.with_pod.amount(key);
                if kept > 0 && !each.is_zero() && old_each * kept + each > room {
                    stuck.get_or_insert(key);
                }
                Headroom {
                    limit: limit.clone(),
                    resource: key.to_owned(),
                    used,
                    reserved: Quantity::ZERO,
                    hard,
                    each,
                    unit: "each replica",
                    sets: sizing.new.describe(|pod| quota.charge(pod, key)),
                    fit: room.fits(each),
                }
            });
            let rows: Vec<_> = rows.filter(|row| !row.each.is_zero()).collect();
            if (sizing.grows || has_other_claims || !was_covered)
                && let Some(tightest) = rows.iter().min_by_key(|row| row.fit)
            {
                cx.cap(tightest.fit, tightest.to_string());
            }
            if let Some(key) = stuck.filter(|_| rows.iter().all(|row| row.fit >= pool.replicas())) {
                cx.warn(format!(
                    "its rollout cannot move: it must add a pod while {kept} of the old ones run, and {limit} has no \
                     room for that under {key}. Raise maxUnavailable, or the quota"
                ));
            }
            cx.report(rows);
        }
        Error::violations(violations)
    }
}

/// How many of its `pods` the update must leave running until a new one is ready.
fn pods_kept_in_rollout(pool: &Pool, old: &Pool, pods: u32) -> u32 {
    let is_rollout = pool.template_view() != old.template_view();
    if is_rollout { (pool.layout().min_available)(pool.view(), pool.replicas()).min(pods) } else { 0 }
}

#[async_trait]
impl Plugin for ResourceQuota {
    fn name(&self) -> &'static str {
        "resource-quota"
    }

    fn hooks(&self) -> Hooks {
        Hooks::validate(&[Hook::CreatePool, Hook::UpdatePool]).estimating()
    }

    fn checks(&self) -> Vec<&'static str> {
        vec![unset::CHECK]
    }

    async fn start(&self, handle: &Handle) -> Result<(), Error> {
        handle.watch(Kind::RESOURCE_QUOTA);
        handle.watch(Kind::POD);
        Ok(())
    }

    async fn pre_create_pool(&self, cx: &mut Context<'_>, pool: &mut Pool) -> Result<(), Error> {
        Self::check(cx, pool, None).await
    }

    async fn pre_update_pool(&self, cx: &mut Context<'_>, pool: &mut Pool, old: &Pool) -> Result<(), Error> {
        Self::check(cx, pool, Some(old)).await
    }
}
