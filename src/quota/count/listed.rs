//! Counts the quotas of a cluster once, with a command's own rights.

use std::{collections::BTreeSet, sync::Arc};

use futures::TryStreamExt;
use kube::{Client, api::ListParams};

use super::offline::put_workload;
use crate::{
    cluster,
    cluster::discovery::is_served,
    engine::Manager,
    objects::{Kind, Stored, excluded_namespaces},
    quota::{
        inventory::{Kinds, kind_key},
        resource::QuotaSnapshot,
        state::Quotas,
    },
    store::Cache,
    workloads::WorkloadKind,
};

/// Whether the status of some quota is not enough to tell what fits it.
pub(crate) fn needs_inventory(cache: &Cache) -> bool {
    let mut quotas = cache.list(Kind::QUOTA, None).into_iter().map(|stored| QuotaSnapshot::of(&stored));
    quotas.any(|quota| quota.has_shares() || quota.counts_volumes || quota.counts_devices)
}

/// A kind that may not be listed everywhere is listed in `namespace`. Returns those that may not be listed at all.
pub(crate) async fn load_inventory(
    client: &Client,
    manager: &Manager,
    namespace: &str,
    home: &str,
) -> Result<Vec<Kind>, String> {
    let cache = manager.handle().cache();
    let quotas = Quotas::of(cache);
    let needed: BTreeSet<_> = {
        let mut state = quotas.lock();
        state.directory.excluded = excluded_namespaces(home).into_iter().map(String::from).collect();
        state.inventory.is_complete = true;
        state.load_quotas(&cache.list(Kind::QUOTA, None));
        state.directory.quotas().flat_map(|quota| Kinds::of_claims(quota)).for_each(|kind| cache.want(kind));
        let needed = state.directory.quotas().flat_map(|quota| state.inventory.kinds.needed_by(quota));
        needed.map(|(key, _)| key.to_owned()).collect()
    };
    cluster::load(client, cache, namespace).await?;

    let mut unread = Vec::new();
    for versions in manager.chain.workloads.families().flat_map(|family| family.versions()) {
        let key = kind_key(versions[0].kind());
        if needed.contains(&key) && !load_workloads(client, manager, versions, namespace).await? {
            quotas.lock().forget_kind(&key);
            unread.push(versions[0].kind());
        }
    }
    let mut state = quotas.lock();
    state.load_classes(cache);
    for name in cache.list(Kind::NAMESPACE, None).iter().map(|stored| stored.name()).chain([namespace]) {
        state.set_namespace(name, cache.get(Kind::NAMESPACE, "", name).as_deref());
        state.load_pods(cache, name);
    }
    state.count();
    Ok(unread)
}

/// Returns whether that is allowed.
async fn load_workloads(
    client: &Client,
    manager: &Manager,
    versions: &[Arc<WorkloadKind>],
    namespace: &str,
) -> Result<bool, String> {
    for workload in versions {
        let kind = workload.kind();
        let list = |namespace| {
            let pages = cluster::list_pages(cluster::api(client, &kind.resource(), namespace), ListParams::default());
            pages.try_fold(false, async |has_any, page: Vec<Stored>| {
                for stored in &page {
                    put_workload(manager, workload, stored).await;
                }
                Ok(has_any || !page.is_empty())
            })
        };
        let is_forbidden =
            |result: &kube::Result<bool>| result.as_ref().is_err_and(|error| cluster::code(error) == Some(403));
        let mut listed = list("").await;
        if is_forbidden(&listed) {
            listed = list(namespace).await;
        }
        match listed {
            // Each version that is served has the same objects.
            Ok(true) => break,
            Ok(false) => {}
            Err(_) if is_forbidden(&listed) && is_served(client, kind).await.unwrap_or(true) => return Ok(false),
            Err(_) if is_forbidden(&listed) => {}
            Err(error) => return Err(format!("cannot list {}: {}", kind.plural, cluster::describe(&error))),
        }
    }
    Ok(true)
}
