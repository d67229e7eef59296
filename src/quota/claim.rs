//! A change to a workload, as quotas see it, and the ledger that it is reserved in.

use std::fmt;

use async_trait::async_trait;
use tokio::time::Instant;

use super::item::Item;
use crate::{
    framework::ReserveError,
    objects::selector::Labels,
    resources::{PodCost, Quantity},
};

/// One version of a pool, as a quota sees it.
#[derive(Clone, Debug, Default)]
pub(crate) struct Charge {
    pub labels: Labels,
    pub replicas: u32,
    pub price: PodCost,
}

impl Charge {
    /// What the pool costs under `key` whatever its size, and what each replica adds.
    pub fn rate(&self, key: &str) -> (Quantity, Quantity) {
        match key {
            "pools" => (1.into(), Quantity::ZERO),
            "replicas" => (Quantity::ZERO, 1.into()),
            _ => (Quantity::ZERO, self.price.by_quota_key(key).unwrap_or_default()),
        }
    }

    pub fn amount(&self, key: &str) -> Quantity {
        let (fixed, each) = self.rate(key);
        fixed + each * self.replicas
    }
}

/// A change to a workload that is no SandboxPool.
#[derive(Clone, Debug)]
pub(crate) struct ItemChange {
    pub old: Option<Item>,
    pub new: Item,
    /// Until then, a child that its owner seems to have no place for waits for the inventory to catch up.
    pub patience: Instant,
}

/// A change to a workload, to be charged to every quota that selects it.
#[derive(Clone, Debug, Default)]
pub(crate) struct Claim {
    pub family: &'static str,
    pub namespace: String,
    pub name: String,
    pub uid: String,
    pub old_version: String,
    pub namespace_labels: Labels,
    pub old: Option<Charge>,
    pub new: Charge,
    pub item: Option<ItemChange>,
    /// Over quota, the pool does not keep what it has paid for.
    pub is_probe: bool,
}

impl Claim {
    /// Whether some quota, even one that is not cached yet, could have to be charged.
    pub fn may_cost(&self) -> bool {
        if let Some(change) = &self.item {
            return change.old.as_ref().is_none_or(|old| change.new.may_cost_more_than(old));
        }
        self.old.as_ref().is_none_or(|old| {
            old.labels != self.new.labels || self.new.price.exceeds(self.new.replicas, &old.price, old.replicas)
        })
    }
}

/// A service of the [`Handle`](crate::Handle). Files have none, and nothing is reserved in them.
#[async_trait]
pub(crate) trait Ledger: fmt::Debug + Send + Sync {
    /// Charges the claim to every quota that selects it, or to none.
    async fn reserve(&self, claim: Claim, deadline: Instant) -> Result<(), ReserveError>;
}
