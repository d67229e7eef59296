//! The pools of a cluster with their prices, and the status that they give a quota.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use serde::Deserialize;

use super::Prices;
use crate::{
    api::{
        PodSummary, Pool, Stored,
        quota::{Charge, QuotaStatus, Reservation, SandboxQuota},
        selector::Labels,
    },
    framework::{Call, DEFAULT_TIMEOUT, Error, Manager, Snapshot},
    resources::{PodCost, Quantity, ResourceList},
};

pub(crate) struct Census {
    /// By uid, or for pools from files, by namespace and name.
    pools: HashMap<String, Counted>,
    deleted: HashSet<String>,
}

struct Counted {
    stored: Arc<Stored>,
    namespace_labels: Arc<Labels>,
    charge: Charge,
    pods: Vec<Arc<PodSummary>>,
}

impl Counted {
    /// The larger of what it asks for and what it has: claimed pods outlive a scale-down.
    fn amount(&self, key: &str) -> Quantity {
        let held = self.pods.iter().fold(Quantity::ZERO, |sum, pod| match key {
            "replicas" => sum + 1.into(),
            _ => sum + pod.cost.by_quota_key(key).unwrap_or_default(),
        });
        self.charge.amount(key).max(held)
    }
}

impl Census {
    pub async fn take(manager: &Manager, snapshot: &Snapshot, prices: &mut Prices) -> Result<Self, Error> {
        let (mut pools, mut namespaces, mut known) = (HashMap::new(), HashMap::new(), std::mem::take(prices));
        for stored in &snapshot.objects {
            let (namespace, name) = (stored.namespace(), stored.name());
            let id = if stored.uid().is_empty() { format!("{namespace}/{name}") } else { stored.uid().to_owned() };
            let (key, (replicas, price)) = match known.remove_entry(&(id.clone(), stored.version())) {
                Some(priced) => priced,
                None => ((id.clone(), stored.version()), price(manager, stored).await?),
            };
            prices.insert(key, (replicas, price.clone()));
            if !namespaces.contains_key(namespace) {
                namespaces.insert(namespace, Arc::new(manager.handle().namespace_labels(namespace).await?));
            }
            let counted = Counted {
                stored: stored.clone(),
                namespace_labels: namespaces[namespace].clone(),
                charge: Charge { labels: stored.labels().clone(), replicas, price },
                pods: manager.handle().cache().pods().of_pool(namespace, name),
            };
            pools.insert(id, counted);
        }
        Ok(Self { pools, deleted: snapshot.deleted.clone() })
    }

    /// The usage, and the reservations that it does not cover yet.
    pub fn status(&self, quota: &SandboxQuota, is_abandoned: impl Fn(&Reservation) -> bool) -> QuotaStatus {
        let selects = |pool: &&Counted| quota.selects(&pool.namespace_labels, &pool.charge.labels);
        let selected: Vec<_> = self.pools.values().filter(selects).collect();
        let total = |key| selected.iter().fold(Quantity::ZERO, |sum, pool| sum + pool.amount(key));
        let used: ResourceList = quota.spec.hard.iter().map(|(key, _)| (key, total(key).storable())).collect();
        let summary: Vec<_> =
            quota.spec.hard.iter().map(|(key, hard)| format!("{key}: {}/{hard}", used.amount(key))).collect();

        let mut status = quota.status.clone().unwrap_or_default();
        // If the pool is not selected, our view of its namespace may be the one that is behind.
        status.reservations.retain(|reservation| {
            let is_counted =
                self.pools.get(&reservation.uid).filter(selects).is_some_and(|pool| follows(&pool.stored, reservation));
            !(is_counted || self.deleted.contains(&reservation.uid) || is_abandoned(reservation))
        });
        QuotaStatus {
            used,
            observed_generation: quota.metadata.generation,
            summary: Some(summary.join(", ")),
            ..status
        }
    }

    pub(super) fn has_seen_result_of(&self, reservation: &Reservation) -> bool {
        self.pools.get(&reservation.uid).is_some_and(|pool| follows(&pool.stored, reservation))
    }
}

/// Whether `pool` is a later version than the one that the reservation's request set out to change.
pub(super) fn follows(pool: &Stored, reservation: &Reservation) -> bool {
    pool.uid() == reservation.uid && pool.version() > reservation.resource_version.parse().unwrap_or(0)
}

/// The replicas, and the price of each. A pool too deep to read still counts its replicas.
async fn price(manager: &Manager, stored: &Stored) -> Result<(u32, PodCost), Error> {
    #[derive(Default, Deserialize)]
    #[serde(default)]
    struct Shallow {
        spec: Option<Box<Shallow>>,
        replicas: u32,
    }
    let Ok(pool) = stored.object().map(Pool::from) else {
        return Ok((
            stored.parse::<Shallow>().ok().and_then(|pool| pool.spec).map_or(0, |spec| spec.replicas),
            PodCost::default(),
        ));
    };
    Ok((pool.replicas(), manager.price(&Call::trial(stored.namespace(), DEFAULT_TIMEOUT), &pool).await?))
}
