//! Tells a pool that does not fit where it would.

use std::{cmp::Reverse, sync::Arc};

use async_trait::async_trait;

use super::chain::Chain;
use crate::{framework::Call, objects::Pool};

/// A service of the [`Handle`](crate::Handle), where there is a fleet.
#[async_trait]
pub(crate) trait OtherClusters: Send + Sync {
    /// How many of the pool's replicas fit in each of them.
    async fn room(&self, call: &Call, pool: &Pool) -> Vec<(String, u32)>;
}

/// A sentence to add to a shortage, or nothing.
pub(super) async fn hint(chain: &Chain, call: &Call, pool: &Pool) -> String {
    let Some(clusters) = chain.handle.service::<Arc<dyn OtherClusters>>() else { return String::new() };
    let mut room = clusters.room(call, pool).await;
    room.retain(|(_, fit)| *fit > 0);
    if room.is_empty() {
        return String::new();
    }
    room.sort_by_key(|(_, fit)| Reverse(*fit));
    let places: Vec<_> = room.iter().take(5).map(|(cluster, fit)| format!("{cluster} ({fit} replicas)")).collect();
    format!(". There is room in other clusters: {}", places.join(", "))
}
