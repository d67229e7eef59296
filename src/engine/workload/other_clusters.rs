//! Tells a pool that does not fit where it would.

use std::cmp::Reverse;

use crate::{engine::chain::Chain, framework::Call, objects::Pool};

/// A sentence to add to a shortage, or nothing.
pub(crate) async fn hint(chain: &Chain, call: &Call, pool: &Pool) -> String {
    let Some(clusters) = chain.handle.other_clusters() else { return String::new() };
    let mut room = clusters.room(call, pool).await;
    room.retain(|(_, fit)| *fit > 0);
    if room.is_empty() {
        return String::new();
    }
    room.sort_by_key(|(_, fit)| Reverse(*fit));
    let places: Vec<_> = room.iter().take(5).map(|(cluster, fit)| format!("{cluster} ({fit} replicas)")).collect();
    format!(". There is room in other clusters: {}", places.join(", "))
}
