//! Makes and updates the pods of the pools that say `managedBy: poolgate.dev/pools`.
//!
//! Each pool has a task of its own. A pass reads the pool's children, makes a pure [`plan`], carries
//! it out, and writes the status.

mod apply;
mod children;
mod history;
mod pass;
mod plan;
mod pod;
mod revision;
mod status;

use std::{collections::HashSet, sync::Arc};

use children::Children;
use kube::Client;
use pass::Reconciler;
use pod::PodState;
use serde::Deserialize;
use tokio::sync::{Semaphore, watch};

use super::{crew::Crew, report::Reporter};
use crate::{
    framework::Manager,
    objects::{Kind, Stored, rollout::MANAGED_BY},
};

const CLAIM: Kind = Kind::new("v1", "PersistentVolumeClaim", "persistentvolumeclaims");
const REVISION: Kind = Kind::new("apps/v1", "ControllerRevision", "controllerrevisions");
/// Bounds the load on the API server when many pools change at once.
const PASSES_AT_ONCE: usize = 8;

#[derive(Clone)]
pub(crate) struct Pools {
    pub client: Client,
    pub manager: watch::Receiver<Arc<Manager>>,
}

/// What the reconcilers of all pools share.
struct Shared {
    client: Client,
    manager: watch::Receiver<Arc<Manager>>,
    reporter: Reporter,
    pods: Children<PodState>,
    claims: Children<plan::Claim>,
    revisions: Children<revision::Revision>,
    turns: Semaphore,
}

impl Pools {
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
        let (mut changes, mut crew, mut foreign) = (cache.changes(Kind::POOL), Crew::new("pools"), HashSet::new());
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
            crew.assign(pools, |_| (), move |pool| Reconciler::run(shared.clone(), pool));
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
