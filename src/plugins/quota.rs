//! `quota`: holds pools to the SandboxQuotas that select them.
//!
//! The hook only reads. It caps the pool from the cached ledgers, and leaves a claim, which the
//! manager has written to the live ones once the whole chain has passed.

use std::sync::atomic::Ordering;

use async_trait::async_trait;

use crate::{
    framework::{Context, Error, Handle, Hook, Hooks, Plugin, Sizing, Violation},
    objects::{
        ContainerKind, Kind, Pod, Pool,
        quota::{Charge, Claim, InvalidQuota, SandboxQuota},
    },
};

pub(super) struct Quota;

impl Quota {
    async fn check(cx: &mut Context<'_>, pool: &Pool, old: Option<&Pool>) -> Result<(), Error> {
        let Some(sizing) = cx.sizing() else { return Ok(()) };
        let charge = |pool: &Pool, replica| Charge {
            labels: pool.labels(),
            replicas: pool.replicas(),
            price: Sizing::price(replica),
        };
        let claim = Claim {
            namespace: cx.namespace().to_owned(),
            name: pool.meta("name").to_owned(),
            uid: old.unwrap_or(pool).meta("uid").to_owned(),
            old_version: old.map_or("", |old| old.meta("resourceVersion")).to_owned(),
            namespace_labels: cx.handle().namespace_labels(cx.namespace()).await?,
            old: old.map(|old| charge(old, sizing.old.as_ref())),
            new: charge(pool, sizing.new.as_ref()),
            strict: cx.is_strict(),
        };

        let (mut violations, is_first_try) = (Vec::new(), !sizing.tried.swap(true, Ordering::Relaxed));
        for mut stored in cx.handle().cache().list(Kind::QUOTA, None) {
            // Room may have come back since the watch last heard, so a refusal rests on a live read.
            if is_first_try && stored.decode::<SandboxQuota>().is_ok_and(|quota| quota.shortage(&claim).is_some()) {
                match cx.handle().refresh(Kind::QUOTA, &stored).await {
                    Ok(Some(live)) => stored = live,
                    Ok(None) => continue,
                    Err(_) => {}
                }
            }
            let quota = match stored.decode::<SandboxQuota>() {
                Ok(quota) if quota.selects(&claim.namespace_labels, &claim.new.labels) => quota,
                Ok(quota) if quota.spec.namespace_selector.is_some() && is_unknown_namespace(cx) => {
                    cx.warn(format!(
                        "no Namespace {} is among the objects, so it has no labels for a quota to select",
                        claim.namespace
                    ));
                    continue;
                }
                Ok(_) => continue,
                Err(fault) => match InvalidQuota::new(&stored, fault) {
                    invalid if invalid.blocks(&claim) => return Err(Error::internal(invalid.to_string())),
                    _ => continue,
                },
            };
            violations.extend(sizing.new.iter().flat_map(|replica| unset(&quota, &replica.pod, pool)));
            cx.report(quota.headroom(&claim));
            match quota.shortage(&claim) {
                Some(row) if row.fit < pool.replicas() => cx.cap(row.fit, row.to_string()),
                Some(row) => return Err(Error::insufficient_resources(row.to_string())),
                None => {}
            }
        }
        if claim.may_cost() {
            cx.claim(claim);
        }
        Error::violations(violations)
    }
}

fn is_unknown_namespace(cx: &Context<'_>) -> bool {
    let cache = cx.handle().cache();
    cache.is_offline() && cache.get(Kind::NAMESPACE, "", cx.namespace()).is_none()
}

/// A container with no amount of a limited resource would run for free.
fn unset(quota: &SandboxQuota, pod: &Pod, pool: &Pool) -> Vec<Violation> {
    let limit = format!("SandboxQuota {}", quota.name());
    super::unset::violations(&limit, quota.spec.hard.iter().map(|(key, _)| key), pod, pool, &[ContainerKind::App])
}

#[async_trait]
impl Plugin for Quota {
    fn name(&self) -> &'static str {
        "quota"
    }

    fn hooks(&self) -> Hooks {
        Hooks::validate(&[Hook::CreatePool, Hook::UpdatePool])
    }

    fn checks(&self) -> Vec<&'static str> {
        vec![super::unset::CHECK]
    }

    async fn start(&self, handle: &Handle) -> Result<(), Error> {
        [Kind::QUOTA, Kind::NAMESPACE, Kind::POD].into_iter().for_each(|kind| handle.watch(kind));
        Ok(())
    }

    async fn pre_create_pool(&self, cx: &mut Context<'_>, pool: &mut Pool) -> Result<(), Error> {
        Self::check(cx, pool, None).await
    }

    async fn pre_update_pool(&self, cx: &mut Context<'_>, pool: &mut Pool, old: &Pool) -> Result<(), Error> {
        Self::check(cx, pool, Some(old)).await
    }
}
