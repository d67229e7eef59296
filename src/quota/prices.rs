//! The price of each stored pool, kept until the pool, the chain or a default changes.
//!
//! Invariant: a pool whose pricing fails is not free. It costs what the rest of the chain makes of it, and
//! no less than it last did.

use std::{collections::HashMap, sync::Arc, time::Duration};

use futures::{StreamExt, stream};
use tokio::time::Instant;

use crate::{
    engine::Manager,
    metrics::METRICS,
    objects::{Pool, Stored},
    resources::PodCost,
    turns,
};

/// For the hooks of one pool. Many are priced at once, so those that hang wait together.
const TIMEOUT: Duration = Duration::from_secs(2);
const AT_ONCE: usize = 64;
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
        let mut priced = stream::iter(pending).map(|(pool, last)| price(manager, pool, last)).buffer_unordered(AT_ONCE);
        while let Some((id, price)) = priced.next().await {
            self.0.insert(id, price);
        }
    }
}

async fn price(manager: &Manager, stored: Arc<Stored>, last: PodCost) -> (String, Priced) {
    let pool = Pool::from(stored.unparsed());
    let pricing = Box::pin(manager.price(&pool, TIMEOUT));
    let mut price = if stored.text().len() > LARGE { turns::blocking_future(pricing).await } else { pricing.await };
    if let Some(why) = &price.failure {
        METRICS.reconcile_errors.get_or_create(&[("controller", "quota")]).inc();
        tracing::warn!(namespace = stored.namespace(), name = stored.name(), why, "a pool's price may be too low");
        price.cost.raise_to(&last);
    }
    let retry_at = price.failure.map(|_| Instant::now() + RETRY);
    (id(&stored), Priced { replicas: pool.replicas(), each: price.cost, retry_at, version: Some(stored.version()) })
}
