//! Keeps one tenant's work from holding up another's: limits by namespace, and a thread of its own for costly work.

use std::{
    collections::HashMap,
    future::poll_fn,
    pin::pin,
    sync::{
        Arc, Weak,
        atomic::{AtomicBool, Ordering},
    },
};

use parking_lot::Mutex;
use tokio::{
    runtime::{Handle, RuntimeFlavor},
    sync::{OwnedSemaphorePermit, Semaphore},
};

/// A semaphore for each namespace. No namespace waits for another, so a permit may be held across any wait.
pub(crate) struct NamespaceSemaphore {
    permits: usize,
    in_use: Mutex<HashMap<String, Weak<Semaphore>>>,
}

/// A number of permits for all, of which one namespace gets at most half.
pub(crate) struct FairSemaphore {
    all: Arc<Semaphore>,
    shares: NamespaceSemaphore,
}

impl NamespaceSemaphore {
    pub fn new(permits: usize) -> Self {
        Self { permits, in_use: Mutex::default() }
    }

    pub async fn acquire(&self, namespace: &str) -> Option<OwnedSemaphorePermit> {
        self.of(namespace).acquire_owned().await.ok()
    }

    pub fn try_acquire(&self, namespace: &str) -> Option<OwnedSemaphorePermit> {
        self.of(namespace).try_acquire_owned().ok()
    }

    fn of(&self, namespace: &str) -> Arc<Semaphore> {
        let mut in_use = self.in_use.lock();
        in_use.get(namespace).and_then(Weak::upgrade).unwrap_or_else(|| {
            in_use.retain(|_, semaphore| semaphore.strong_count() > 0);
            let semaphore = Arc::new(Semaphore::new(self.permits));
            in_use.insert(namespace.to_owned(), Arc::downgrade(&semaphore));
            semaphore
        })
    }
}

impl FairSemaphore {
    pub fn new(permits: usize) -> Self {
        Self { all: Arc::new(Semaphore::new(permits)), shares: NamespaceSemaphore::new((permits / 2).max(1)) }
    }

    /// The share comes first, so that a namespace's backlog waits in a queue of its own.
    pub async fn acquire(&self, namespace: &str) -> Option<[OwnedSemaphorePermit; 2]> {
        Some([self.shares.acquire(namespace).await?, self.all.clone().acquire_owned().await.ok()?])
    }
}

/// Tells whether some work has turned out to be costly.
#[derive(Clone, Default)]
pub(crate) struct CostFlag(Arc<AtomicBool>);

tokio::task_local! {
    static COST_FLAG: CostFlag;
}

impl CostFlag {
    /// Runs `work`, which raises this flag by calling [`mark_costly`].
    pub async fn watch<T>(&self, work: impl Future<Output = T>) -> T {
        COST_FLAG.scope(self.clone(), work).await
    }

    pub fn is_raised(&self) -> bool {
        self.0.load(Ordering::Relaxed)
    }
}

/// Says that the rest of this task's work is costly, and yields once, so that whoever polls it can act on that.
pub(crate) async fn mark_costly() {
    if COST_FLAG.try_with(|flag| flag.0.swap(true, Ordering::Relaxed)) == Ok(false) {
        tokio::task::yield_now().await;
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
    async fn a_namespaces_backlog_leaves_a_permit_for_the_others() {
        let semaphore = FairSemaphore::new(2);
        let first = semaphore.acquire("flood").await;
        let mut backlog = pin!(semaphore.acquire("flood"));
        assert!(backlog.as_mut().now_or_never().is_none());
        assert!(semaphore.acquire("calm").now_or_never().is_some());
        drop(first);
        assert!(backlog.now_or_never().is_some());
    }
}
