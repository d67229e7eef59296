//! What poolgate knows of a cluster: the cache behind a [`Handle`](crate::Handle).

mod cache;
mod kind_store;
mod pods;

pub(crate) use cache::{Cache, Snapshot};
pub(crate) use kind_store::{Reach, Update};
pub(crate) use pods::{NodeUsage, OwnedPods};
