//! Makes and updates the pods of the pools that say `managedBy: poolgate.dev/pools`.
//!
//! Each pool has a task of its own. A pass reads the pool's children, makes a pure [`plan`], carries
//! it out, and writes the status.

mod apply;
mod children;
mod history;
mod plan;
mod pod;
mod reconciler;
mod revision;
mod shared;
mod status;
mod view;

use std::{collections::HashSet, sync::Arc};

use children::Children;
use kube::Client;
use reconciler::Reconciler;
use serde::Deserialize;
use shared::Shared;
use tokio::sync::{Semaphore, watch};

use super::task_per_object::TaskPerObject;
use crate::{
    cluster::Reporter,
    engine::Manager,
    objects::{Kind, Stored},
    workloads::scitix::rollout::MANAGED_BY,
};

/// Bounds the load on the API server when many pools change at once.
const PASSES_AT_ONCE: usize = 8;

#[derive(Clone)]
pub(crate) struct PoolController {
    pub client: Client,
    pub manager: watch::Receiver<Arc<Manager>>,
}

impl PoolController {
    pub async fn run(self) {
        let Self { client, manager } = self;
        let cache = manager.borrow().handle().cache().clone();
        let shared = Arc::new(Shared {
            reporter: Reporter::new(&client),
            pods: Children::watch(&client),
            claims: Children::watch(&client),
            revisions: Children::watch(&client),
            turns: Semaphore::new(PASSES_AT_ONCE),
            client,
            manager,
        });
        let mut changes = cache.changes(Kind::POOL);
        let mut tasks = TaskPerObject::new("pools");
        let mut foreign = HashSet::new();
        loop {
            // Most pools of a cluster may be the operator's, and need reading only once a version.
            let known = std::mem::take(&mut foreign);
            let mut pools = cache.list(Kind::POOL, None);
            pools.retain(|pool| {
                let version = (pool.uid().to_owned(), pool.generation());
                let is_ours = !known.contains(&version) && is_managed(pool);
                if !is_ours {
                    foreign.insert(version);
                }
                is_ours
            });
            let shared = shared.clone();
            tasks.assign(pools, |_| (), move |pool| Reconciler::run(shared.clone(), pool));
            if changes.changed().await.is_err() {
                return;
            }
            tokio::time::sleep(std::time::Duration::from_millis(10)).await;
        }
    }
}

fn is_managed(pool: &Stored) -> bool {
    #[derive(Default, Deserialize)]
    #[serde(default, rename_all = "camelCase")]
    struct Fields {
        spec: Option<Box<Fields>>,
        managed_by: String,
    }
    pool.parse::<Fields>().ok().and_then(|pool| pool.spec).is_some_and(|spec| spec.managed_by == MANAGED_BY)
}
