//! The room that an admitted object takes in the quotas among the files.

use std::collections::HashSet;

use anyhow::{Error, Result};
use serde_json::Value;

use super::step::is;
use crate::{
    engine::Manager,
    framework::PricedSets,
    json::{Object, text},
    objects::{Key, Kind, Pod, Pool, Role, Stored},
    plugins::{Expected, ExpectedPods, WorkloadClaims},
    quota::{OfflineCount, PodClaim},
    replay::is_sound,
    resources::ResourceList,
    workloads::WorkloadKind,
};

/// Stores a workload in the place of `old`, and with it the pools that its controller would write.
pub(super) async fn take(manager: &Manager, object: &Value, old: Option<&Value>) -> Result<()> {
    let cache = manager.handle().cache();
    let Some(workload) = workload_of(manager, object) else {
        if is(object, Kind::POD) {
            OfflineCount::of(cache).add_pod(cache, &Stored::from_value(object)?).map_err(Error::msg)?;
        }
        if let Some(kind) = PodClaim::KINDS.into_iter().find(|kind| is(object, *kind)) {
            let stored = Stored::from_value(object)?;
            OfflineCount::of(cache).add_claim(cache, kind, &stored).map_err(Error::msg)?;
            cache.insert(kind.api_version, kind.name, stored).map_err(Error::msg)?;
        }
        expect_pods(manager, object).await;
        return Ok(());
    };
    let before = match old {
        Some(old) => members(manager, &workload.pool(Object::new(old.clone()))).await,
        None => Vec::new(),
    };
    if let Some(old) = old.filter(|old| old["apiVersion"] != object["apiVersion"]) {
        cache.remove(text(&old["apiVersion"]), text(&old["kind"]), &key(old));
    }
    store(manager, workload, object).await?;

    let after = members(manager, &workload.pool(Object::new(object.clone()))).await;
    let kept: HashSet<_> = after.iter().map(key).collect();
    for (namespace, name) in before.iter().map(key).filter(|key| !kept.contains(key)) {
        if let Some(gone) = cache.get(Kind::POOL, &namespace, &name) {
            OfflineCount::of(cache).remove(cache, Kind::POOL, &gone).map_err(Error::msg)?;
            cache.remove(Kind::POOL.api_version, Kind::POOL.name, &gone.key());
        }
    }
    for member in &after {
        store(manager, manager.chain.workloads.fallback(), member).await?;
    }
    Ok(())
}

/// For an object that the cluster has, before its first update.
pub(super) async fn note_existing(manager: &Manager, object: &Value) {
    if let Some(expected) = expected(manager, object).await {
        ExpectedPods::note_existing(manager.handle().cache(), &expected);
    }
}

async fn store(manager: &Manager, workload: &WorkloadKind, object: &Value) -> Result<()> {
    let cache = manager.handle().cache();
    let stored = Stored::from_value(object)?;
    OfflineCount::of(cache).add(manager, workload, &stored).await.map_err(Error::msg)?;
    cache.insert(workload.kind().api_version, workload.kind().name, stored).map_err(Error::msg)?;
    expect_pods(manager, object).await;
    Ok(())
}

async fn expect_pods(manager: &Manager, object: &Value) {
    if let Some(expected) = expected(manager, object).await {
        ExpectedPods::add(manager.handle().cache(), &expected);
    }
}

/// None for an object that is spread over several clusters, since any of them may be this one.
async fn members(manager: &Manager, pool: &Pool) -> Vec<Value> {
    if pool.namespace().is_empty() {
        return Vec::new();
    }
    let members = manager.members(pool).await;
    let is_here = members.clusters == 1;
    members.list.filter(|member| is_here && member.cluster.is_some()).map(|member| member.pool.json().clone()).collect()
}

/// The pods and claims that a ResourceQuota would see at once. Those of an owned object are its owner's.
async fn expected(manager: &Manager, object: &Value) -> Option<Expected> {
    let (handle, key) = (manager.handle(), key(object));
    if handle.cache().list(Kind::RESOURCE_QUOTA, Some(&key.0)).is_empty() {
        return None;
    }
    if is(object, Kind::POD) {
        let sets = PricedSets::of_pod(Some(Pod::from(object.clone())).filter(is_sound)?);
        return Some(Expected { kind: Kind::POD, key, sets, replicas: 1, claims: ResourceList::default() });
    }
    if let Some(kind) = PodClaim::KINDS.into_iter().find(|kind| is(object, *kind)) {
        let classes = handle.cache().classes();
        let claims =
            PodClaim::of(kind, &Object::new(object.clone()), classes.default_storage_class()).price.requests.clone();
        return Some(Expected { kind, key, sets: PricedSets::default(), replicas: 0, claims });
    }
    let pool = workload_of(manager, object)?.pool(Object::new(object.clone()));
    let is_owned = matches!(pool.layout().role, Role::Child) && pool.has_controller();
    if is_owned || matches!(pool.layout().role, Role::Schedule { .. }) {
        return None;
    }
    let (sets, replicas) = (manager.priced_sets(&pool).await?, pool.replicas());
    let claims = WorkloadClaims::read(handle, &key.0, &pool, &sets).await.missing(replicas);
    Some(Expected { kind: pool.kind(), key, sets, replicas, claims })
}

fn workload_of<'a>(manager: &'a Manager, object: &Value) -> Option<&'a WorkloadKind> {
    manager.chain.workloads.by_type(text(&object["apiVersion"]), text(&object["kind"]))
}

fn key(object: &Value) -> Key {
    (text(&object["metadata"]["namespace"]).to_owned(), text(&object["metadata"]["name"]).to_owned())
}
