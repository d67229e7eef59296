//! Keeps costly work from holding up other work: a fair queue for it, and a thread of its own.

use std::{
    collections::HashMap,
    future::poll_fn,
    pin::pin,
    sync::{Arc, Weak},
};

use parking_lot::Mutex;
use tokio::{
    runtime::{Handle, RuntimeFlavor},
    sync::{OwnedSemaphorePermit, Semaphore, SemaphorePermit},
};

/// A number of turns, of which one namespace gets at most half.
pub(crate) struct Turns {
    all: Semaphore,
    share: usize,
    shares: Mutex<HashMap<String, Weak<Semaphore>>>,
}

/// Ends when it is dropped.
pub(crate) struct Turn<'a> {
    _share: OwnedSemaphorePermit,
    _turn: SemaphorePermit<'a>,
}

impl Turns {
    pub fn new(count: usize) -> Self {
        Self { all: Semaphore::new(count), share: (count / 2).max(1), shares: Mutex::default() }
    }

    /// The share comes first, so that a namespace's backlog waits in a queue of its own. `weight` is
    /// how many of the turns to take.
    pub async fn take(&self, namespace: &str, weight: u32) -> Option<Turn<'_>> {
        let share = self.share_of(namespace).acquire_owned().await.ok()?;
        Some(Turn { _share: share, _turn: self.all.acquire_many(weight).await.ok()? })
    }

    fn share_of(&self, namespace: &str) -> Arc<Semaphore> {
        let mut shares = self.shares.lock();
        shares.retain(|_, share| share.strong_count() > 0);
        shares.get(namespace).and_then(Weak::upgrade).unwrap_or_else(|| {
            let share = Arc::new(Semaphore::new(self.share));
            shares.insert(namespace.to_owned(), Arc::downgrade(&share));
            share
        })
    }
}

/// Runs `work` while the runtime's other tasks move to another thread. A command's runtime has only
/// one thread, and nothing to hold up.
pub(crate) fn blocking<T>(work: impl FnOnce() -> T) -> T {
    match Handle::try_current().map(|runtime| runtime.runtime_flavor()) {
        Ok(RuntimeFlavor::MultiThread) => tokio::task::block_in_place(work),
        _ => work(),
    }
}

/// As [`blocking`], for each stretch of a future between two waits.
pub(crate) async fn blocking_future<T>(work: impl Future<Output = T>) -> T {
    let mut work = pin!(work);
    poll_fn(|cx| blocking(|| work.as_mut().poll(cx))).await
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    #[tokio::test]
    async fn a_namespaces_backlog_leaves_a_turn_for_the_others() {
        let turns = Turns::new(2);
        let first = turns.take("flood", 1).await;
        let mut backlog = pin!(turns.take("flood", 1));
        assert!(backlog.as_mut().now_or_never().is_none());
        assert!(turns.take("calm", 1).now_or_never().is_some());
        drop(first);
        assert!(backlog.now_or_never().is_some());
    }
}
