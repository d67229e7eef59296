//! The workloads that may get a Report, as watches bring them.

use std::{
    collections::{BTreeMap, HashSet},
    hash::{DefaultHasher, Hash, Hasher},
    sync::Arc,
};

use kube::{Client, runtime::watcher};
use tokio::sync::watch;

use crate::{
    cluster,
    cluster::Task,
    engine::Manager,
    objects::{Key, Kind, Stored},
    replay::audit,
    store::Update,
};

#[derive(Clone)]
pub(super) struct Indexed {
    pub stored: Arc<Stored>,
    /// Changes with all that a plugin goes by, and not with the status.
    pub digest: u64,
}

/// A kind is absent until it has been listed.
pub(super) type Objects = BTreeMap<Kind, BTreeMap<Key, Indexed>>;

pub(super) struct Index {
    pub objects: watch::Receiver<Objects>,
    _watches: Vec<Task>,
}

impl Index {
    pub fn start(client: &Client, manager: &Arc<Manager>) -> Self {
        let (sender, objects) = watch::channel(Objects::new());
        let kinds: HashSet<_> = manager.chain.workloads.iter().map(|workload| workload.kind()).collect();
        let watches = kinds.into_iter().map(|kind| watch_kind(client, manager.clone(), kind, sender.clone()));
        Self { objects, _watches: watches.collect() }
    }
}

fn watch_kind(client: &Client, manager: Arc<Manager>, kind: Kind, sender: watch::Sender<Objects>) -> Task {
    let mut listing = None;
    cluster::watch(client, kind, "", watcher::Config::default(), move |update| {
        let (key, indexed) = match update {
            Update::Listing => {
                listing = Some(BTreeMap::new());
                return;
            }
            Update::Listed => {
                let listed = listing.take().unwrap_or_default();
                // A missing CRD is listed again and again.
                sender.send_if_modified(|objects| {
                    let is_empty = listed.is_empty();
                    objects.insert(kind, listed).is_none_or(|before| !(is_empty && before.is_empty()))
                });
                return;
            }
            Update::Put(stored) if is_reported(&manager, kind, &stored) => {
                (stored.key(), Some(Indexed { digest: digest(&stored), stored: stored.into() }))
            }
            Update::Put(stored) | Update::Delete(stored) => (stored.key(), None),
        };
        match &mut listing {
            Some(listing) => set(listing, key, indexed),
            None => sender.send_if_modified(|objects| set(objects.entry(kind).or_default(), key, indexed)),
        };
    })
}

/// The garbage collector would only take the Report of one that is being deleted.
fn is_reported(manager: &Manager, kind: Kind, stored: &Stored) -> bool {
    !stored.is_terminating() && !audit::repeats_owner(&manager.chain.workloads, kind, stored)
}

/// Returns whether that is a change.
fn set(objects: &mut BTreeMap<Key, Indexed>, key: Key, new: Option<Indexed>) -> bool {
    let digest = new.as_ref().map(|new| new.digest);
    let old = match new {
        Some(new) => objects.insert(key, new),
        None => objects.remove(&key),
    };
    old.map(|old| old.digest) != digest
}

fn digest(stored: &Stored) -> u64 {
    let annotations = serde_json::to_string(&stored.unparsed().metadata().get("annotations")).unwrap_or_default();
    digest_of((stored.uid(), stored.generation(), stored.labels(), annotations))
}

pub(super) fn digest_of(parts: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    parts.hash(&mut hasher);
    hasher.finish()
}
