//! Keeps strangers from using up the connections. When none is free, the oldest that has brought no review goes.

use std::{
    collections::VecDeque,
    sync::{
        Arc, Weak,
        atomic::{AtomicBool, Ordering},
    },
};

use axum::extract::Request;
use tokio_util::sync::CancellationToken;

/// The client of one connection. Each of its requests has this among its extensions.
#[derive(Default)]
pub(super) struct Peer {
    is_trusted: AtomicBool,
    pub evicted: CancellationToken,
}

/// The peers that may be strangers, oldest first.
#[derive(Default)]
pub(super) struct Strangers(VecDeque<Weak<Peer>>);

impl Peer {
    /// For a request that has got as far as a review's route.
    pub fn trust_sender_of(request: &Request) {
        if let Some(peer) = request.extensions().get::<Arc<Self>>() {
            peer.is_trusted.store(true, Ordering::Relaxed);
        }
    }
}

impl Strangers {
    pub fn add(&mut self) -> Arc<Peer> {
        if self.0.len() == self.0.capacity() {
            self.0.retain(|peer| still_a_stranger(peer).is_some());
        }
        let peer = Arc::<Peer>::default();
        self.0.push_back(Arc::downgrade(&peer));
        peer
    }

    /// Returns whether there was one.
    pub fn evict_oldest(&mut self) -> bool {
        let oldest = std::iter::from_fn(|| self.0.pop_front()).find_map(|peer| still_a_stranger(&peer));
        oldest.inspect(|peer| peer.evicted.cancel()).is_some()
    }
}

fn still_a_stranger(peer: &Weak<Peer>) -> Option<Arc<Peer>> {
    peer.upgrade().filter(|peer| !peer.is_trusted.load(Ordering::Relaxed))
}
