//! Tasks that end with their owner.

use tokio_util::task::AbortOnDropHandle;

/// A task that ends when this is dropped.
pub(crate) type Task<T = ()> = AbortOnDropHandle<T>;

pub(crate) fn spawn<T: Send + 'static>(work: impl Future<Output = T> + Send + 'static) -> Task<T> {
    AbortOnDropHandle::new(tokio::spawn(work))
}
