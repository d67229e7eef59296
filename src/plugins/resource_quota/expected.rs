//! The pods that workloads from files will make, which no ResourceQuota's status has counted.

use std::collections::HashMap;

use parking_lot::Mutex;

use super::quota::Quota;
use crate::{
    framework::PricedSets,
    objects::{Key, Kind, Pool, Stored},
    resources::{Quantity, ResourceList},
    store::Cache,
};

/// By quota.
#[derive(Default)]
pub(crate) struct ExpectedPods(Mutex<HashMap<Key, Shares>>);

#[derive(Default)]
struct Shares {
    /// The sum of each one's `added`.
    total: ResourceList,
    by_object: HashMap<(Kind, String), Share>,
}

#[derive(Default)]
struct Share {
    /// Of the version that is in the cluster, whose pods the quota's status stands for.
    counted: ResourceList,
    /// What its latest version takes beyond that.
    added: ResourceList,
}

/// What one quota expects, as one workload sees it.
#[derive(Default)]
pub(super) struct Expectation {
    pub of_others: ResourceList,
    pub counted: ResourceList,
}

/// What one object will make.
pub(crate) struct Expected {
    pub kind: Kind,
    pub key: Key,
    pub sets: PricedSets,
    pub replicas: u32,
    /// The volumes and devices of all its replicas.
    pub claims: ResourceList,
}

impl ExpectedPods {
    /// Notes the pods of an object that is in the cluster, before its first update.
    pub fn note_existing(cache: &Cache, object: &Expected) {
        Self::edit(cache, object, |share, amount| share.counted = amount);
    }

    /// Notes the pods of an object that has been admitted.
    pub fn add(cache: &Cache, object: &Expected) {
        Self::edit(cache, object, |share, mut amount| {
            amount.subtract(&share.counted);
            share.added = amount;
        });
    }

    pub(super) fn beside(cache: &Cache, quota: &Stored, pool: &Pool) -> Expectation {
        if !cache.is_offline() {
            return Expectation::default();
        }
        let expected = cache.extension::<Self>();
        let quotas = expected.0.lock();
        let Some(shares) = quotas.get(&quota.key()) else { return Expectation::default() };
        let mut expectation = Expectation { of_others: shares.total.clone(), ..Expectation::default() };
        if let Some(own) = shares.by_object.get(&(pool.kind(), pool.meta("name").to_owned())) {
            expectation.of_others.subtract(&own.added);
            expectation.counted = own.counted.clone();
        }
        expectation
    }

    fn edit(cache: &Cache, object: &Expected, edit: impl Fn(&mut Share, ResourceList)) {
        let Expected { kind, key: (namespace, name), sets, replicas, claims } = object;
        let expected = cache.extension::<Self>();
        let mut quotas = expected.0.lock();
        for stored in cache.list(Kind::RESOURCE_QUOTA, Some(namespace)) {
            let Ok(quota) = stored.decode::<Quota>() else { continue };
            let of_claims = |key| if quota.counts_claims() { claims.amount(key) } else { Quantity::ZERO };
            let amount = |key| sets.total(|pod| quota.charge(pod, key)) * *replicas + of_claims(key);
            let shares = quotas.entry(stored.key()).or_default();
            let share = shares.by_object.entry((*kind, name.clone())).or_default();
            shares.total.subtract(&share.added);
            edit(share, quota.spec.hard.iter().map(|(key, _)| (key, amount(key))).collect());
            shares.total.add(&share.added);
        }
    }
}
