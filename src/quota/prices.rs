//! Prices stored workloads. A SandboxPool's price is kept until the pool, the chain or a default changes.
//!
//! Invariant: a pool whose pricing fails is not free. It costs what the rest of the chain makes of it, and
//! no less than it last did.

use std::{collections::HashMap, sync::Arc, time::Duration};

use futures::{StreamExt, stream};
use tokio::time::Instant;

use super::item::Item;
use crate::{
    engine::{Manager, Price},
    metrics::METRICS,
    objects::{Pool, Stored},
    resources::PodCost,
    scheduling,
    workloads::Workload,
};

/// For the hooks of one pool. Many are priced at once, so those that hang wait together.
const TIMEOUT: Duration = Duration::from_secs(2);
pub(super) const AT_ONCE: usize = 64;
const RETRY: Duration = Duration::from_secs(10);
/// A pool with more text than this may take long to price.
const LARGE: usize = 64 << 10;

/// By [`id`].
#[derive(Default)]
pub(crate) struct Prices(HashMap<String, Priced>);

#[derive(Clone, Default)]
pub(super) struct Priced {
    pub replicas: u32,
    pub each: PodCost,
    /// Set if `each` may be too low.
    pub retry_at: Option<Instant>,
    /// The version of the pool that this is for.
    version: Option<u64>,
}

/// The uid, or for a pool from a file, the namespace and name.
pub(super) fn id(pool: &Stored) -> String {
    if pool.uid().is_empty() { format!("{}/{}", pool.namespace(), pool.name()) } else { pool.uid().to_owned() }
}

impl Prices {
    pub(super) fn invalidate(&mut self) {
        self.0.values_mut().for_each(|priced| priced.version = None);
    }

    pub(super) fn of(&self, pool: &Stored) -> Priced {
        self.0.get(&id(pool)).cloned().unwrap_or_default()
    }

    /// Prices those of `pools` that need it, and forgets all others.
    pub(super) async fn refresh(&mut self, manager: &Manager, pools: &[Arc<Stored>]) {
        self.0 = pools.iter().filter_map(|pool| self.0.remove_entry(&id(pool))).collect();
        let now = Instant::now();
        let mut pending = Vec::new();
        for pool in pools {
            let known = self.0.get(&id(pool));
            let is_current = known.is_some_and(|known| {
                known.version == Some(pool.version()) && known.retry_at.is_none_or(|retry_at| now < retry_at)
            });
            if !is_current {
                pending.push((pool.clone(), self.of(pool).each));
            }
        }
        let mut priced =
            stream::iter(pending).map(|(pool, last)| price_pool(manager, pool, last)).buffer_unordered(AT_ONCE);
        while let Some((id, price)) = priced.next().await {
            self.0.insert(id, price);
        }
    }
}

async fn price_pool(manager: &Manager, stored: Arc<Stored>, last: PodCost) -> (String, Priced) {
    let pool = Pool::from(stored.unparsed());
    let mut price = price(manager, &stored, &pool).await;
    let mut retry_at = None;
    if price.failure.is_some() {
        price.cost.raise_to(&last);
        retry_at = Some(Instant::now() + RETRY);
    }
    (id(&stored), Priced { replicas: pool.replicas(), each: price.cost, retry_at, version: Some(stored.version()) })
}

/// An object of any other kind, with its price. `known` is an earlier version of it.
pub(super) async fn item(manager: &Manager, workload: &Workload, stored: &Stored, known: Option<&Item>) -> Item {
    let pool = workload.pool(stored.unparsed());
    // A template that it gives beside a reference is one that its controller ignores.
    let price =
        if workload.controller.has_references() { Price::default() } else { price(manager, stored, &pool).await };
    let mut item = Item::of(&pool, stored.namespace(), &price.cost);
    item.is_exact = price.failure.is_none();
    if let Some(known) = known.filter(|known| !item.is_exact && known.uid == item.uid) {
        item.demand.each.raise_to(&known.demand.each);
    }
    item
}

async fn price(manager: &Manager, stored: &Stored, pool: &Pool) -> Price {
    let pricing = Box::pin(manager.price(pool, TIMEOUT));
    let price = if stored.text().len() > LARGE { scheduling::blocking_future(pricing).await } else { pricing.await };
    if let Some(why) = &price.failure {
        METRICS.reconcile_errors.get_or_create(&[("controller", "quota")]).inc();
        let kind = pool.kind().name;
        tracing::warn!(
            kind,
            namespace = stored.namespace(),
            name = stored.name(),
            why,
            "a pool's price may be too low"
        );
    }
    price
}
