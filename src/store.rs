//! What poolgate knows of a cluster: the cache behind a [`Handle`](crate::Handle).

mod cache;
mod kind_store;
mod pods;

pub(crate) use cache::{Cache, Observer};
pub(crate) use kind_store::{Reach, Update};
pub(crate) use pods::NodeUsage;
