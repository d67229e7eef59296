//! The stored workloads that quotas count, but for SandboxPools, at about a kilobyte each.
//!
//! Every replica keeps one, to tell what is paid for already.

use std::{
    collections::{BTreeMap, HashSet, VecDeque},
    sync::Arc,
};

use parking_lot::{RwLock, RwLockReadGuard};
use tokio::sync::watch;

use super::{
    item::{Id, Item},
    links::Links,
    resource::SandboxQuota,
};
use crate::{
    objects::{Kind, Role},
    store::Cache,
};

/// Enough to cover a burst of deletions between two counts of a quota.
const TOMBSTONES: usize = 4096;

#[derive(Debug, Default)]
pub(crate) struct Inventory {
    items: RwLock<Items>,
    changes: watch::Sender<()>,
}

#[derive(Clone, Debug, Default)]
pub(super) struct Items {
    by_id: BTreeMap<Id, Arc<Item>>,
    pub links: Links,
    /// By [`Id::kind_key`]. Files, and a command's look at a cluster, have none.
    pub kinds: BTreeMap<String, WatchedKind>,
    /// The uids of objects deleted lately.
    pub tombstones: VecDeque<Box<str>>,
    /// Whether watches keep it current.
    pub is_watched: bool,
}

#[derive(Clone, Debug)]
pub(super) struct WatchedKind {
    pub family: &'static str,
    /// In the version that the cluster serves.
    pub kind: Kind,
    /// Every write up to this resourceVersion is known. `None` until the kind has been listed.
    pub seen: Option<u64>,
    /// The largest resourceVersion of an object, which every other replica's `seen` will reach.
    pub latest: u64,
    pub is_forbidden: bool,
}

impl Inventory {
    pub(super) fn of(cache: &Cache) -> Arc<Self> {
        cache.extension()
    }

    pub(super) fn read(&self) -> RwLockReadGuard<'_, Items> {
        self.items.read()
    }

    pub(super) fn edit(&self, edit: impl FnOnce(&mut Items)) {
        edit(&mut self.items.write());
        self.changes.send_replace(());
    }

    pub(super) fn changes(&self) -> watch::Receiver<()> {
        self.changes.subscribe()
    }

    /// Waits until each kind that is counted now has been listed, or may not be.
    pub async fn synced(cache: &Cache) {
        let inventory = Self::of(cache);
        let mut changes = inventory.changes();
        let is_synced = |items: &Items| {
            items.is_watched && items.kinds.values().all(|kind| kind.seen.is_some() || kind.is_forbidden)
        };
        while !is_synced(&inventory.read()) && changes.changed().await.is_ok() {}
    }
}

impl Items {
    pub fn get(&self, id: &Id) -> Option<&Arc<Item>> {
        self.by_id.get(id)
    }

    /// In order of namespace.
    pub fn iter(&self) -> impl Iterator<Item = &Item> {
        self.by_id.values().map(Arc::as_ref)
    }

    pub fn has_seen(&self, kind_key: &str, version: u64) -> bool {
        self.kinds.get(kind_key).and_then(|kind| kind.seen).is_some_and(|seen| seen >= version)
    }

    /// The family, the key and the latest version of each kind that the quota counts.
    pub fn versions<'a>(&'a self, quota: &'a SandboxQuota) -> impl Iterator<Item = (&'a str, &'a str, u64)> {
        let counted = self.kinds.iter().filter(|(_, kind)| quota.counts(kind.family));
        counted.map(|(key, kind)| (kind.family, key.as_str(), kind.latest))
    }

    pub fn put(&mut self, mut item: Item) {
        let was_bound = self.take(&item.id).is_some_and(|old| old.is_bound && old.uid == item.uid);
        let has_child = || {
            let mut children = self.links.children_of(&item.id).filter_map(|id| self.get(id));
            children.any(|child| binds(&item, child))
        };
        item.is_bound = was_bound || (matches!(item.layout.role, Role::Claim { .. }) && has_child());
        let owner = item.demand.owner.as_ref().and_then(|owner| self.get(&owner.id));
        if let Some(claim) = owner.filter(|owner| !owner.is_bound && binds(owner, &item)) {
            self.insert(Item { is_bound: true, ..Item::clone(claim) });
        }
        self.insert(item);
    }

    pub fn delete(&mut self, id: &Id) {
        if let Some(item) = self.take(id) {
            self.tombstones.truncate(TOMBSTONES - 1);
            self.tombstones.push_front(item.uid.clone());
        }
    }

    /// Takes a listing in the place of all that was known of its kind.
    pub fn replace(&mut self, key: &str, listed: Vec<Item>) {
        let names: HashSet<_> = listed.iter().map(|item| (item.id.namespace(), item.id.name())).collect();
        let is_gone = |id: &&Id| id.kind_key() == key && !names.contains(&(id.namespace(), id.name()));
        let gone: Vec<_> = self.by_id.keys().filter(is_gone).cloned().collect();
        gone.iter().for_each(|id| self.delete(id));
        listed.into_iter().for_each(|item| self.put(item));
    }

    /// Forgets the objects of the kinds that are no longer watched.
    pub fn drop_unwatched(&mut self) {
        let unwatched = self.by_id.keys().filter(|id| !self.kinds.contains_key(id.kind_key()));
        for id in unwatched.cloned().collect::<Vec<_>>() {
            self.take(&id);
        }
    }

    /// A bound claim no longer depends on its template.
    fn insert(&mut self, mut item: Item) {
        self.take(&item.id);
        if item.is_bound {
            item.demand.references = Vec::new();
        }
        self.links.add(&item.id, &item.demand);
        self.by_id.insert(item.id.clone(), Arc::new(item));
    }

    fn take(&mut self, id: &Id) -> Option<Arc<Item>> {
        let item = self.by_id.remove(id)?;
        self.links.remove(id, &item.demand);
        Some(item)
    }
}

/// A claim pays for one child only. Or else a tenant could suspend that, spend the room, and delete it for another.
fn binds(claim: &Item, child: &Item) -> bool {
    matches!(claim.layout.role, Role::Claim { child: kind } if kind.name == child.layout.kind.name)
        && child.demand.owner.as_ref().is_some_and(|owner| owner.uid == claim.uid)
}
