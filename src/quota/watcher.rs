//! Keeps the inventory in step with the cluster, on every replica.
//!
//! It watches only the families that some quota names. The inventory holds prices and no templates, so when a price
//! may have changed, the kind is listed again.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use kube::Client;
use tokio::{sync::watch, time::sleep};

use super::{
    book::Book,
    inventory::{Inventory, WatchedKind},
    item::kind_key,
    kind_watch::KindWatch,
};
use crate::{
    cluster,
    cluster::Task,
    engine::Manager,
    objects::{Kind, Role},
    store::Cache,
    workloads::Workload,
};

/// For the objects that were being priced while a default changed to reach the inventory.
const SETTLE: Duration = Duration::from_millis(500);

#[derive(Clone)]
pub(crate) struct InventoryWatcher {
    pub client: Client,
    pub manager: watch::Receiver<Arc<Manager>>,
}

/// The namespace and the version of each LimitRange and RuntimeClass.
type Defaults = BTreeSet<(String, u64)>;

impl InventoryWatcher {
    pub async fn run(mut self) {
        let cache = self.manager.borrow().handle().cache().clone();
        let inventory = Inventory::of(&cache);
        let [mut quotas, mut limit_ranges, mut runtime_classes] =
            [Kind::QUOTA, Kind::LIMIT_RANGE, Kind::RUNTIME_CLASS].map(|kind| cache.changes(kind));
        let mut watches = BTreeMap::new();
        let mut specs = None;
        let mut defaults = defaults_in(&cache);
        loop {
            // Each reservation changes a quota, but few changes are to a spec.
            let current = cache.list(Kind::QUOTA, None);
            let current: Vec<_> = current.iter().map(|quota| (quota.uid().to_owned(), quota.generation())).collect();
            if specs.replace(current.clone()) != Some(current) {
                self.start_and_stop(&mut watches, &inventory);
            }
            tokio::select! {
                _ = quotas.changed() => continue,
                _ = limit_ranges.changed() => {}
                _ = runtime_classes.changed() => {}
                changed = self.manager.changed() => match changed {
                    Ok(()) => watches.clear(),
                    Err(_) => return,
                },
            }
            sleep(SETTLE).await;
            let before = std::mem::replace(&mut defaults, defaults_in(&cache));
            let changed: BTreeSet<_> =
                before.symmetric_difference(&defaults).map(|(namespace, _)| &**namespace).collect();
            for item in inventory.read().iter() {
                if changed.contains("") || changed.contains(item.id.namespace()) {
                    watches.remove(item.id.kind_key());
                }
            }
            specs = None;
        }
    }

    fn start_and_stop(&self, watches: &mut BTreeMap<String, Task>, inventory: &Arc<Inventory>) {
        let manager = self.manager.borrow().clone();
        let wanted: BTreeMap<_, _> =
            counted_kinds(&manager).map(|versions| (kind_key(versions[0].kind()), versions)).collect();
        watches.retain(|key, _| wanted.contains_key(key));
        inventory.edit(|items| {
            items.is_watched = true;
            let before = items.kinds.len();
            items.kinds.retain(|key, kind| wanted.get(key).is_some_and(|own| own[0].layout.family == kind.family));
            if items.kinds.len() < before {
                items.drop_unwatched();
            }
            for (key, versions) in &wanted {
                let layout = &versions[0].layout;
                let unlisted = WatchedKind {
                    family: layout.family,
                    kind: layout.kind,
                    seen: None,
                    latest: 0,
                    is_forbidden: false,
                };
                items.kinds.entry(key.clone()).or_insert(unlisted);
            }
        });
        for (key, versions) in wanted {
            watches.entry(key.clone()).or_insert_with(|| {
                let watch = KindWatch {
                    client: self.client.clone(),
                    manager: manager.clone(),
                    inventory: inventory.clone(),
                    key,
                    versions: versions.iter().map(Workload::kind).collect(),
                };
                cluster::spawn(watch.run())
            });
        }
    }
}

/// The versions of each kind that some quota counts.
pub(super) fn counted_kinds(manager: &Manager) -> impl Iterator<Item = &[Workload]> {
    let quotas = manager.handle().cache().list(Kind::QUOTA, None);
    let books: Vec<_> = quotas.iter().filter_map(|quota| quota.decode::<Book>().ok()).collect();
    kinds_of(manager, move |family| books.iter().any(|book| book.quota().counts(family)))
}

/// The versions of each kind that the inventory holds for these families.
pub(super) fn kinds_of(manager: &Manager, is_counted: impl Fn(&str) -> bool) -> impl Iterator<Item = &[Workload]> {
    let families = manager.chain.workloads.families().filter(move |family| is_counted(family.name));
    let is_item =
        |workload: &Workload| workload.kind() != Kind::POOL && !matches!(workload.layout.role, Role::Blueprint);
    families.flat_map(|family| family.versions()).filter(move |versions| is_item(&versions[0]))
}

fn defaults_in(cache: &Cache) -> Defaults {
    let objects = [Kind::LIMIT_RANGE, Kind::RUNTIME_CLASS].into_iter().flat_map(|kind| cache.list(kind, None));
    objects.map(|object| (object.namespace().to_owned(), object.version())).collect()
}
