//! The pools of a cluster with their prices, and the status that they give a quota.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use super::{
    claim::Charge,
    prices,
    prices::Prices,
    resource::{Reservation, SandboxQuota},
};
use crate::{
    engine::Manager,
    objects::{Key, PodSummary, Stored, selector::Labels},
    resources::Quantity,
    store::Snapshot,
};

pub(crate) struct Usage {
    pub(super) snapshot: Snapshot,
    /// By uid, or for pools from files, by namespace and name.
    pools: HashMap<String, Counted>,
    names: HashSet<Key>,
}

struct Counted {
    stored: Arc<Stored>,
    /// `None` if they could not be read. The pool then counts in every quota that may select it.
    namespace_labels: Option<Arc<Labels>>,
    charge: Charge,
    /// If not, its reservations stay, since they may hold what `charge` lacks.
    is_exact: bool,
    pods: Vec<Arc<PodSummary>>,
}

impl Counted {
    fn is_selected_by(&self, quota: &SandboxQuota) -> bool {
        match &self.namespace_labels {
            Some(namespace) => quota.selects(namespace, &self.charge.labels),
            None => quota.spec.pool_selector.as_ref().is_none_or(|selector| selector.matches(&self.charge.labels)),
        }
    }

    /// The larger of what it asks for and what it has: claimed pods outlive a scale-down.
    fn amount(&self, key: &str) -> Quantity {
        let held = self.pods.iter().fold(Quantity::ZERO, |sum, pod| match key {
            "replicas" => sum + 1.into(),
            _ => sum + pod.cost.by_quota_key(key).unwrap_or_default(),
        });
        self.charge.amount(key).max(held)
    }
}

impl Usage {
    pub async fn take(manager: &Manager, snapshot: Snapshot, prices: &mut Prices) -> Self {
        prices.refresh(manager, &snapshot.objects).await;
        let mut pools = HashMap::new();
        let mut namespaces = HashMap::new();
        for stored in &snapshot.objects {
            let namespace = stored.namespace();
            if !namespaces.contains_key(namespace) {
                namespaces.insert(namespace, manager.handle().namespace_labels(namespace).await.ok().map(Arc::new));
            }
            let priced = prices.of(stored);
            let counted = Counted {
                stored: stored.clone(),
                namespace_labels: namespaces[namespace].clone(),
                charge: Charge { labels: stored.labels().clone(), replicas: priced.replicas, price: priced.each },
                is_exact: priced.retry_at.is_none(),
                pods: manager.handle().cache().pods().of_pool(namespace, stored.name()),
            };
            pools.insert(prices::id(stored), counted);
        }
        Self { names: snapshot.objects.iter().map(|pool| pool.key()).collect(), pools, snapshot }
    }

    /// Whether another count could give more with no change in the cluster.
    pub(super) fn is_exact(&self) -> bool {
        self.pools.values().all(|pool| pool.is_exact && pool.namespace_labels.is_some())
    }

    /// Gives `quota` its usage, and takes away the reservations that this covers or whose ids are `released`.
    pub fn count(&self, quota: &mut SandboxQuota, released: &HashSet<String>) {
        let selected: Vec<_> = self.pools.values().filter(|pool| pool.is_selected_by(quota)).collect();
        let total = |key| selected.iter().fold(Quantity::ZERO, |sum, pool| sum + pool.amount(key));

        let mut status = quota.status.take().unwrap_or_default();
        status.used = quota.spec.hard.iter().map(|(key, _)| (key, total(key).storable())).collect();
        status.observed_generation = quota.metadata.generation;
        status.conditions.clear();
        // If the pool is not selected, our view of its namespace may be the one that is behind.
        status.reservations.retain(|reservation| {
            let is_counted = self.result_of(reservation).is_some_and(|pool| pool.is_selected_by(quota));
            !(is_counted || self.snapshot.deleted.contains(&reservation.uid) || released.contains(&reservation.id))
        });
        quota.status = Some(status);
        quota.summarise();
    }

    pub(super) fn has_priced_result_of(&self, reservation: &Reservation) -> bool {
        self.result_of(reservation).is_some()
    }

    /// Whether the reservation's name belongs to another pool than its own.
    pub(super) fn has_namesake_of(&self, reservation: &Reservation) -> bool {
        !self.pools.contains_key(&reservation.uid)
            && self.names.contains(&(reservation.namespace.clone(), reservation.name.clone()))
    }

    fn result_of(&self, reservation: &Reservation) -> Option<&Counted> {
        self.pools.get(&reservation.uid).filter(|pool| pool.is_exact && follows(&pool.stored, reservation))
    }
}

/// Whether `pool` is a later version than the one that the reservation's request set out to change.
pub(super) fn follows(pool: &Stored, reservation: &Reservation) -> bool {
    pool.uid() == reservation.uid && pool.version() > reservation.resource_version.parse().unwrap_or(0)
}
