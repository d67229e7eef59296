//! Renders ManagedResources from live objects, and applies the result.
//!
//! Invariants: every read and write is made as the resource's ServiceAccount. Nothing is rendered
//! while a cache is not in step with the cluster, because an empty context could delete things.
//! An output is read whole before any of it is applied.

mod apply;
mod caches;
mod fault;
mod reconciler;
pub(crate) mod render;
mod shared;
mod status;

use std::sync::Arc;

use kube::{Client, runtime::watcher};
use shared::Shared;

use super::task_per_object::TaskPerObject;
use crate::{
    cluster::{Reporter, Watched},
    crds::managed::ManagedResource,
    framework::Handle,
    jsonnet::Workers,
    objects::{Kind, Stored},
};

/// These are apart from the workers of admissions, so that rendering never delays a review.
pub(crate) const WORKERS: usize = 2;

#[derive(Clone)]
pub(crate) struct ManagedResourceController {
    pub client: Client,
    /// For the same cluster, with no credentials.
    pub anonymous: Client,
    pub handle: Handle,
    /// poolgate's own namespace.
    pub home: String,
}

impl ManagedResourceController {
    pub async fn run(self) {
        let mut watched = Watched::start(&self.client, Kind::MANAGED, "", watcher::Config::default());
        let Self { client, anonymous, handle, home } = self;
        let reporter = Reporter::new(&client);
        let shared = Arc::new(Shared { client, anonymous, handle, home, workers: Workers::new(WORKERS), reporter });
        let mut tasks = TaskPerObject::new("managed-resources");
        loop {
            let shared = shared.clone();
            let wiring =
                |stored: &Stored| stored.decode::<ManagedResource>().and_then(|resource| resource.spec.wiring());
            tasks.assign(watched.current().await, wiring, move |resource| reconciler::run(shared.clone(), resource));
            if watched.objects.changed().await.is_err() {
                return;
            }
        }
    }
}
