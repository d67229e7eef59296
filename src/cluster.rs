//! Everything that talks to an API server on behalf of admission: watches, live reads, the quota
//! ledger and the Lease.

pub(crate) mod account;
mod backend;
mod client;
mod connect;
pub(crate) mod discovery;
mod error;
pub(crate) mod fleet;
pub(crate) mod lease;
mod ledger;
mod pinned;
mod proxy;
mod watch;

use std::time::Duration;

pub(crate) use backend::{Live, list_pages, load};
pub(crate) use client::client;
pub(crate) use connect::Source;
pub(crate) use error::{code, describe, found};
use kube::{
    Api, Client,
    api::{DeleteParams, Preconditions},
    core::{ApiResource, Request},
};
use tokio_util::task::AbortOnDropHandle;
pub(crate) use watch::{Event, Recovery, Watched, fill, follow, report, watch};

use crate::objects::Stored;

/// The name of the Lease, of both webhook configurations, and of our field manager.
pub(crate) const NAME: &str = "poolgate";

/// A task that ends when this is dropped.
pub(crate) type Task<T = ()> = AbortOnDropHandle<T>;

pub(crate) fn spawn<T: Send + 'static>(work: impl Future<Output = T> + Send + 'static) -> Task<T> {
    AbortOnDropHandle::new(tokio::spawn(work))
}

/// An empty `namespace` stands for all of them, or for a cluster-scoped kind.
pub(crate) fn api(client: &Client, resource: &ApiResource, namespace: &str) -> Api<Stored> {
    match namespace {
        "" => Api::all_with(client.clone(), resource),
        namespace => Api::namespaced_with(client.clone(), namespace, resource),
    }
}

/// Returns what the API server answered, which is the object or a Status. kube's own `delete` tries to
/// tell those apart in a way that an unparsed object does not allow.
pub(crate) async fn delete(
    client: &Client,
    api: &Api<Stored>,
    name: &str,
    params: &DeleteParams,
) -> kube::Result<Stored> {
    client.request(Request::new(api.resource_url()).delete(name, params).map_err(kube::Error::BuildRequest)?).await
}

/// Makes a deletion fail if the name has gone to another object, or if this one is past `version`.
pub(crate) fn only(uid: &str, version: Option<String>) -> DeleteParams {
    DeleteParams::default().preconditions(Preconditions { uid: Some(uid.to_owned()), resource_version: version })
}

/// Delays that double up to a ceiling, with jitter so that replicas fall out of step.
#[derive(Clone, Debug)]
pub(crate) struct Backoff {
    first: Duration,
    ceiling: Duration,
    failures: u32,
}

impl Backoff {
    pub const fn new(first: Duration, ceiling: Duration) -> Self {
        Self { first, ceiling, failures: 0 }
    }

    pub fn next(&mut self) -> Duration {
        let delay = self.first.saturating_mul(1 << self.failures.min(20)).min(self.ceiling);
        self.failures = self.failures.saturating_add(1);
        delay.mul_f64(0.5 + fastrand::f64() / 2.0)
    }

    pub fn reset(&mut self) {
        self.failures = 0;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn backoff_doubles_to_its_ceiling_and_starts_over() {
        let mut backoff = Backoff::new(Duration::from_secs(2), Duration::from_secs(8));
        for most in [2, 4, 8, 8, 8] {
            assert!((most / 2..=most).contains(&backoff.next().as_secs()));
        }
        backoff.reset();
        assert!(backoff.next() <= Duration::from_secs(2));
    }
}
