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
    sync::{OnceCell, OwnedSemaphorePermit, Semaphore},
};

/// A number of turns, of which one namespace gets at most half.
pub(crate) struct Turns {
    all: Arc<Semaphore>,
    share: usize,
    shares: Mutex<HashMap<String, Weak<Semaphore>>>,
}

/// Ends when it is dropped.
pub(crate) struct Turn {
    _share: OwnedSemaphorePermit,
    _turn: OwnedSemaphorePermit,
}

/// The turn of work that may turn out to be costly.
struct LateTurn {
    turns: Arc<Turns>,
    namespace: String,
    taken: OnceCell<Option<Turn>>,
}

tokio::task_local! {
    static LATE_TURN: Arc<LateTurn>;
}

impl Turns {
    pub fn new(count: usize) -> Self {
        Self { all: Arc::new(Semaphore::new(count)), share: (count / 2).max(1), shares: Mutex::default() }
    }

    /// The share comes first, so that a namespace's backlog waits in a queue of its own. `weight` is
    /// how many of the turns to take.
    pub async fn take(&self, namespace: &str, weight: u32) -> Option<Turn> {
        let share = self.share_of(namespace).acquire_owned().await.ok()?;
        Some(Turn { _share: share, _turn: self.all.clone().acquire_many_owned(weight).await.ok()? })
    }

    /// Runs `work`, which gets a turn only if it calls [`take_late`].
    pub async fn offer<T>(self: &Arc<Self>, namespace: &str, work: impl Future<Output = T>) -> T {
        let late = LateTurn { turns: self.clone(), namespace: namespace.to_owned(), taken: OnceCell::new() };
        LATE_TURN.scope(Arc::new(late), work).await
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

/// Waits for the turn that this task's work was offered, if any, and keeps it until that work ends.
pub(crate) async fn take_late() {
    if let Ok(late) = LATE_TURN.try_with(Arc::clone) {
        late.taken.get_or_init(|| late.turns.take(&late.namespace, 1)).await;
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

    #[tokio::test]
    async fn work_that_is_offered_a_turn_waits_only_if_it_takes_it() {
        let turns = Arc::new(Turns::new(2));
        let first = turns.take("team", 1).await;
        assert!(turns.offer("team", async {}).now_or_never().is_some());
        let twice = async {
            take_late().await;
            take_late().await;
        };
        let mut costly = Box::pin(turns.offer("team", twice));
        assert!(costly.as_mut().now_or_never().is_none());
        drop(first);
        assert!(costly.now_or_never().is_some());
        assert!(turns.take("team", 1).now_or_never().is_some());
    }
}
