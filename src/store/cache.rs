//! What poolgate knows of a cluster. Watches and files both fill it through [`Cache::update`].
//!
//! Pods and nodes are kept as summaries. Everything else is kept as JSON text.

use std::{
    borrow::Cow,
    collections::{BTreeMap, BTreeSet},
    fmt::Debug,
    sync::{Arc, OnceLock},
};

use hyper::http::Extensions;
use parking_lot::{Mutex, RwLock, RwLockReadGuard};
use tokio::sync::watch;

use super::{
    kind_store::{KindStore, Reach, Update},
    pods::PodIndex,
};
use crate::objects::{Classes, Key, Kind, NodeSummary, PodSummary, Stored};

/// A kind's name and apiVersion, which is all that a file gives.
type KindKey = (Cow<'static, str>, Cow<'static, str>);

/// Hears of each update as soon as the cache has it, in the order of its kind's watch.
pub(crate) trait Observer: Debug + Send + Sync {
    fn updated(&self, cache: &Cache, kind: Kind, update: &Update);

    /// Every write up to this resourceVersion has been delivered.
    fn reached(&self, kind: Kind, version: u64);
}

#[derive(Debug, Default)]
pub(crate) struct Cache {
    kinds: RwLock<BTreeMap<KindKey, KindStore>>,
    pods: RwLock<PodIndex>,
    nodes: RwLock<BTreeMap<Arc<str>, Arc<NodeSummary>>>,
    wanted: watch::Sender<BTreeSet<Kind>>,
    extensions: Mutex<Extensions>,
    observer: OnceLock<Box<dyn Observer>>,
    /// Filled from files: complete from the start, and the only place to find a whole pod or node.
    offline: bool,
}

impl Cache {
    pub fn offline() -> Self {
        Self { offline: true, ..Self::default() }
    }

    pub fn is_offline(&self) -> bool {
        self.offline
    }

    /// What a higher layer knows of the same cluster. There is one of each type.
    pub fn extension<T: Default + Send + Sync + 'static>(&self) -> Arc<T> {
        self.extensions.lock().get_or_insert_default::<Arc<T>>().clone()
    }

    /// Call this before the cache is filled.
    pub fn set_observer(&self, observer: Box<dyn Observer>) {
        self.observer.get_or_init(|| observer);
    }

    /// Asks whoever fills this cache to watch `kind`.
    pub fn want(&self, kind: Kind) {
        self.wanted.send_if_modified(|wanted| wanted.insert(kind));
    }

    /// As [`Self::want`], but nothing waits for a kind that may not be listed.
    pub fn want_if_allowed(&self, kind: Kind) {
        self.kinds.write().entry(kind_key(kind)).or_default().is_optional = true;
        self.want(kind);
    }

    pub fn set_forbidden(&self, kind: Kind) {
        let mut kinds = self.kinds.write();
        let store = kinds.entry(kind_key(kind)).or_default();
        store.is_forbidden = true;
        store.changes.send_replace(());
    }

    pub fn set_reach(&self, kind: Kind, reach: Reach) {
        self.kinds.write().entry(kind_key(kind)).or_default().reach = reach;
    }

    pub fn reach(&self, kind: Kind) -> Reach {
        self.read(kind, |store| store.reach)
    }

    /// Gives up on the kinds that have not been listed, so that nothing waits for them any more.
    pub fn forget_pending(&self) {
        let pending = self.pending();
        self.wanted.send_modify(|wanted| wanted.retain(|kind| !pending.contains(kind)));
    }

    /// While a watch is lost, what is cached may be stale. A listing ends that too.
    pub fn set_lost(&self, kind: Kind, is_lost: bool) {
        self.kinds.write().entry(kind_key(kind)).or_default().is_lost = is_lost;
    }

    pub fn wanted(&self) -> watch::Receiver<BTreeSet<Kind>> {
        self.wanted.subscribe()
    }

    pub fn is_synced(&self, kind: Kind) -> bool {
        // The last listing of a kind may have landed just as it was given up on.
        let is_wanted = self.wanted.borrow().contains(&kind);
        self.offline || (is_wanted && self.read(kind, |store| store.synced))
    }

    /// Whether `get` and `list` can answer for this kind.
    pub fn holds(&self, kind: Kind) -> bool {
        self.offline || (kind != Kind::POD && kind != Kind::NODE && self.is_synced(kind))
    }

    /// The wanted kinds that have not been listed yet.
    pub fn pending(&self) -> Vec<Kind> {
        let wanted = self.wanted.borrow().clone();
        wanted.into_iter().filter(|&kind| self.is_pending(kind)).collect()
    }

    fn is_pending(&self, kind: Kind) -> bool {
        !self.is_synced(kind) && !self.is_waived(kind)
    }

    /// Whether it may not be listed, and is not needed either.
    pub fn is_waived(&self, kind: Kind) -> bool {
        self.read(kind, |store| store.is_optional && store.is_forbidden && !store.synced)
    }

    /// Whether every wanted kind has been listed, and is still being watched.
    pub fn is_fresh(&self) -> bool {
        let wanted = self.wanted.borrow().clone();
        wanted.into_iter().all(|kind| self.is_waived(kind) || self.read(kind, |store| store.synced && !store.is_lost))
    }

    /// Waits until every wanted kind has been listed.
    pub async fn synced(&self) {
        while let Some(&kind) = self.pending().first() {
            let mut changes = self.changes(kind);
            while self.is_pending(kind) && changes.changed().await.is_ok() {}
        }
    }

    /// Wakes on every update of `kind`.
    pub fn changes(&self, kind: Kind) -> watch::Receiver<()> {
        self.kinds.write().entry(kind_key(kind)).or_default().changes.subscribe()
    }

    pub fn get(&self, kind: Kind, namespace: &str, name: &str) -> Option<Arc<Stored>> {
        self.read(kind, |store| store.objects.get(&(namespace.to_owned(), name.to_owned())).cloned())
    }

    /// In order of namespace and name. `None` lists every namespace.
    pub fn list(&self, kind: Kind, namespace: Option<&str>) -> Vec<Arc<Stored>> {
        self.read(kind, |store| {
            let from = store.objects.range((namespace.unwrap_or_default().to_owned(), String::new())..);
            let within = from.take_while(|((own, _), _)| namespace.is_none_or(|namespace| namespace == own));
            within.map(|(_, object)| object.clone()).collect()
        })
    }

    pub fn len(&self, kind: Kind) -> usize {
        match kind {
            Kind::POD => self.pods.read().len(),
            Kind::NODE => self.nodes.read().len(),
            _ => self.read(kind, |store| store.objects.len()),
        }
    }

    pub fn pods(&self) -> RwLockReadGuard<'_, PodIndex> {
        self.pods.read()
    }

    /// A copy, so that no lock is held while each is tried.
    pub fn nodes(&self) -> Vec<(Arc<str>, Arc<NodeSummary>)> {
        self.nodes.read().iter().map(|(name, node)| (name.clone(), node.clone())).collect()
    }

    /// Of what is cached now.
    pub fn classes(&self) -> Classes {
        let mut classes = Classes::default();
        for kind in Classes::KINDS {
            for stored in self.list(kind, None) {
                classes.set(kind, &stored, true);
            }
        }
        classes
    }

    /// Adds an object from a file.
    pub fn insert(&self, api_version: &str, kind: &str, object: Stored) -> Result<(), String> {
        if let Some(kind) = [Kind::POD, Kind::NODE].into_iter().find(|known| known.is(api_version, kind)) {
            self.summarise(kind, &object)?;
        }
        let mut kinds = self.kinds.write();
        kinds
            .entry((kind.to_owned().into(), api_version.to_owned().into()))
            .or_default()
            .objects
            .insert(object.key(), Arc::new(object));
        Ok(())
    }

    /// Takes back what [`Self::insert`] has added, but for a pod or a node.
    pub fn remove(&self, api_version: &str, kind: &str, key: &Key) {
        if let Some(store) = self.kinds.write().get_mut(&(kind.to_owned().into(), api_version.to_owned().into())) {
            store.objects.remove(key);
        }
    }

    pub fn set_position(&self, kind: Kind, version: u64) {
        self.observer.get().inspect(|observer| observer.reached(kind, version));
    }

    pub fn update(&self, kind: Kind, update: Update) {
        let is_summary = kind == Kind::POD || kind == Kind::NODE;
        match &update {
            Update::Put(object) if is_summary => {
                if let Err(error) = self.summarise(kind, object) {
                    tracing::warn!(%kind, namespace = object.namespace(), name = object.name(), error, "left out of the cache");
                }
            }
            Update::Delete(object) if kind == Kind::POD => self.pods.write().set(object.key(), None),
            Update::Delete(object) if kind == Kind::NODE => drop(self.nodes.write().remove(object.name())),
            Update::Listed if is_summary => {
                let listed = self.kinds.write().get_mut(&kind_key(kind)).and_then(|store| store.listed.take());
                match listed {
                    Some(listed) if kind == Kind::POD => self.pods.write().retain(&listed),
                    Some(listed) => {
                        self.nodes.write().retain(|name, _| listed.contains(&(String::new(), name.to_string())))
                    }
                    None => {}
                }
            }
            _ => {}
        }
        self.kinds.write().entry(kind_key(kind)).or_default().update(&update, is_summary);
        self.observer.get().inspect(|observer| observer.updated(self, kind, &update));
    }

    fn summarise(&self, kind: Kind, object: &Stored) -> Result<(), String> {
        if kind == Kind::POD {
            let summary = PodSummary::of(object)?;
            self.pods.write().set(object.key(), summary);
        } else {
            let summary = NodeSummary::of(object)?;
            self.nodes.write().insert(object.name().into(), summary.into());
        }
        Ok(())
    }

    fn read<T>(&self, kind: Kind, read: impl FnOnce(&KindStore) -> T) -> T {
        match self.kinds.read().get(&kind_key(kind)) {
            Some(store) => read(store),
            None => read(&KindStore::default()),
        }
    }
}

fn kind_key(kind: Kind) -> KindKey {
    (kind.name.into(), kind.api_version.into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_kind_that_was_given_up_on_holds_nothing_up_and_answers_nothing() {
        let cache = Cache::default();
        cache.want(Kind::POOL);
        cache.want(Kind::SECRET);
        cache.update(Kind::POOL, Update::Listed);
        assert_eq!(cache.pending(), [Kind::SECRET]);
        cache.forget_pending();
        cache.update(Kind::SECRET, Update::Listed);
        assert_eq!((cache.pending(), cache.holds(Kind::POOL), cache.holds(Kind::SECRET)), (vec![], true, false));
    }
}
