//! Counts the quotas among files, where no controller will.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use parking_lot::Mutex;
use serde_json::json;
use tokio::time::Instant;

use super::status;
use crate::{
    engine::Manager,
    objects::{API_VERSION, Kind, PodSummary, Role, Stored},
    quota::{
        inventory::{Id, Node, PodClaim, Workload},
        state::{Quotas, Write},
    },
    resources::ResourceList,
    store::Cache,
    workloads,
};

#[derive(Default)]
pub(crate) struct OfflineCount {
    /// By quota, the usage that its file states beyond that of the workloads which the files hold.
    unlisted: Mutex<HashMap<String, ResourceList>>,
    /// Objects that are cached only so that others can refer to them.
    left_out: Mutex<HashSet<Id>>,
}

impl OfflineCount {
    pub fn of(cache: &Cache) -> Arc<Self> {
        cache.extension()
    }

    /// Until it is [added](Self::add).
    pub fn leave_out(&self, kind: Kind, stored: &Stored) {
        self.left_out.lock().insert(id(kind, stored));
    }

    /// Counts all that is cached.
    pub async fn count(&self, manager: &Manager) -> Result<(), String> {
        let cache = manager.handle().cache();
        if cache.len(Kind::QUOTA) == 0 {
            return Ok(());
        }
        Quotas::of(cache).lock().load_quotas(&cache.list(Kind::QUOTA, None));
        for workload in manager.chain.workloads.iter() {
            for stored in cache.list(workload.kind(), None) {
                if !self.left_out.lock().contains(&id(workload.kind(), &stored)) {
                    put_workload(manager, workload, &stored).await;
                }
            }
        }
        for pod in cache.list(Kind::POD, None) {
            put_pod(cache, &pod)?;
        }
        Quotas::of(cache).lock().load_classes(cache);
        for kind in PodClaim::KINDS {
            cache.list(kind, None).iter().for_each(|claim| put_claim(cache, kind, claim));
        }
        self.store(cache)
    }

    /// Counts one more workload, or a later version of one. It costs the same however many there are.
    pub async fn add(
        &self,
        manager: &Manager,
        workload: &workloads::WorkloadKind,
        stored: &Stored,
    ) -> Result<(), String> {
        self.left_out.lock().remove(&id(workload.kind(), stored));
        if manager.handle().cache().len(Kind::QUOTA) > 0 {
            put_workload(manager, workload, stored).await;
        }
        self.store(manager.handle().cache())
    }

    pub fn add_pod(&self, cache: &Cache, pod: &Stored) -> Result<(), String> {
        if cache.len(Kind::QUOTA) > 0 {
            put_pod(cache, pod)?;
        }
        self.store(cache)
    }

    pub fn add_claim(&self, cache: &Cache, kind: Kind, claim: &Stored) -> Result<(), String> {
        if cache.len(Kind::QUOTA) > 0 {
            put_claim(cache, kind, claim);
        }
        self.store(cache)
    }

    pub fn remove(&self, cache: &Cache, kind: Kind, stored: &Stored) -> Result<(), String> {
        put(cache, id(kind, stored), None);
        self.store(cache)
    }

    fn store(&self, cache: &Cache) -> Result<(), String> {
        let quotas = Quotas::of(cache);
        let mut state = quotas.lock();
        state.count();
        for name in state.counter.take_outdated() {
            let (Some(quota), Some(count)) = (state.directory.quota(&name), state.counter.get(&name)) else { continue };
            let mut status = status::sums(quota, count);
            let mut beyond = quota.status.used.clone();
            beyond.subtract(&status.used);
            status.used.add(self.unlisted.lock().entry(name).or_insert(beyond));
            if status.used != quota.status.used || quota.status.ceiling != status.ceiling {
                let counted =
                    Stored::from_value(&json!(quota.with_status(status))).map_err(|error| error.to_string())?;
                cache.insert(API_VERSION, Kind::QUOTA.name, counted)?;
            }
        }
        state.load_quotas(&cache.list(Kind::QUOTA, None));
        Ok(())
    }
}

fn id(kind: Kind, stored: &Stored) -> Id {
    Id::of_maybe_unnamed(stored.namespace(), kind, stored.name())
}

pub(super) async fn put_workload(manager: &Manager, kind: &workloads::WorkloadKind, stored: &Stored) {
    if !matches!(kind.layout.role, Role::Blueprint) {
        let id = id(kind.kind(), stored);
        let (workload, _) = Workload::of_stored(manager, kind, stored).await;
        let workload = Workload { id: id.clone(), ..Arc::unwrap_or_clone(workload) };
        put(manager.handle().cache(), id, Some(Node::Workload(workload.into())));
    }
}

fn put_pod(cache: &Cache, pod: &Stored) -> Result<(), String> {
    put(cache, id(Kind::POD, pod), PodSummary::of(pod)?.map(|pod| Node::Pod(pod.into())));
    Ok(())
}

fn put_claim(cache: &Cache, kind: Kind, claim: &Stored) {
    let node = Quotas::of(cache).lock().claim(kind, &claim.unparsed());
    put(cache, id(kind, claim), Some(node));
}

fn put(cache: &Cache, id: Id, node: Option<Node>) {
    let quotas = Quotas::of(cache);
    let mut state = quotas.lock();
    state.set_namespace(id.namespace(), cache.get(Kind::NAMESPACE, "", id.namespace()).as_deref());
    state.apply(Write { id, uid: "", version: 0, node }, Instant::now());
}
