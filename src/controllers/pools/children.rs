//! The pods, claims or revisions of every pool, as small states, by the uid of their pool.
//!
//! Invariant: a reconciler never sees a state from before its own last write. It remembers the
//! version of that write, and until the watch has come that far, it waits or reads live. So a lagging
//! cache cannot make it create or delete twice.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
    time::Duration,
};

use futures::TryStreamExt;
use kube::{Client, api::ListParams, runtime::watcher};
use parking_lot::Mutex;
use serde_json::Value;
use tokio::{sync::watch, time::timeout};

use crate::{
    cluster,
    cluster::Task,
    json::{items, text},
    objects::{Kind, POOL_LABEL, Stored},
    store::Update,
};

const CATCH_UP: Duration = Duration::from_secs(1);

pub(super) trait Child: Clone + Send + Sync + 'static {
    const KIND: Kind;
    fn of(object: &Value) -> Self;
}

/// The version of a reconciler's last write of one kind.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Written(u64);

impl Written {
    pub fn note(&mut self, result: &kube::Result<Stored>) {
        self.0 = match result {
            Ok(stored) => self.0.max(stored.version()),
            Err(error) if cluster::code(error).is_some_and(|code| code < 500) => self.0,
            // It may or may not have been stored.
            Err(_) => u64::MAX,
        };
    }

    pub fn forget(&mut self) {
        self.0 = u64::MAX;
    }
}

type ByOwner<T> = HashMap<String, BTreeMap<String, T>>;

struct Index<T> {
    children: ByOwner<T>,
    listing: Option<(ByOwner<T>, u64)>,
    wakers: HashMap<String, watch::Sender<()>>,
    /// The largest resourceVersion seen, once there has been a listing.
    version: watch::Sender<Option<u64>>,
}

pub(super) struct Children<T> {
    index: Arc<Mutex<Index<T>>>,
    _task: Task,
}

impl<T: Child> Children<T> {
    pub fn watch(client: &Client) -> Self {
        let index = Arc::new(Mutex::new(Index {
            children: HashMap::new(),
            listing: None,
            wakers: HashMap::new(),
            version: watch::Sender::new(None),
        }));
        let fed = index.clone();
        let selection = watcher::Config::default().labels(POOL_LABEL);
        let task = cluster::watch(client, T::KIND, "", selection, move |update| fed.lock().update(update));
        Self { index, _task: task }
    }

    /// Wakes whenever a child of this pool changes.
    pub fn changes(&self, pool: &Stored) -> watch::Receiver<()> {
        let wakers = &mut self.index.lock().wakers;
        wakers.retain(|_, waker| !waker.is_closed());
        wakers.entry(owner_key(pool.namespace(), pool.uid())).or_default().subscribe()
    }

    /// The pool's children, no older than `written`.
    pub async fn of(&self, client: &Client, pool: &Stored, written: &mut Written) -> kube::Result<Vec<T>> {
        let mut version = self.index.lock().version.subscribe();
        let key = owner_key(pool.namespace(), pool.uid());
        let Written(needed) = *written;
        let is_fresh = version.wait_for(|seen| seen.is_some_and(|seen| seen >= needed));
        if needed != u64::MAX && timeout(CATCH_UP, is_fresh).await.is_ok() {
            return Ok(self.index.lock().children.get(&key).into_iter().flat_map(BTreeMap::values).cloned().collect());
        }
        let params = ListParams::default().labels(&format!("{POOL_LABEL}={}", pool.name()));
        let mut children = Vec::new();
        let mut latest = 0;
        let pages = cluster::list_pages(cluster::api(client, &T::KIND.resource(), pool.namespace()), params)
            .try_for_each(|page| {
                latest = page.iter().map(Stored::version).fold(latest, u64::max);
                children
                    .extend(page.iter().filter_map(read).filter(|(owner, _)| *owner == key).map(|(_, child)| child));
                std::future::ready(Ok(()))
            });
        pages.await?;
        written.0 = if needed == u64::MAX { latest } else { needed.max(latest) };
        Ok(children)
    }
}

/// An owner reference holds only within a namespace.
fn owner_key(namespace: &str, uid: &str) -> String {
    format!("{namespace}/{uid}")
}

fn read<T: Child>(stored: &Stored) -> Option<(String, T)> {
    let object = stored.object().ok()?;
    let owner = items(&object.json()["metadata"]["ownerReferences"])
        .iter()
        .find(|owner| owner["controller"] == true && owner["kind"] == Kind::POOL.name)?;
    Some((owner_key(stored.namespace(), text(&owner["uid"])), T::of(object.json())))
}

impl<T: Child> Index<T> {
    fn update(&mut self, update: Update) {
        match (update, &mut self.listing) {
            (Update::Listing, _) => self.listing = Some(Default::default()),
            (Update::Put(stored), Some((listed, version))) => {
                *version = stored.version().max(*version);
                if let Some((owner, child)) = read(&stored) {
                    listed.entry(owner).or_default().insert(stored.name().to_owned(), child);
                }
            }
            (Update::Listed, _) => {
                let (children, version) = self.listing.take().unwrap_or_default();
                self.children = children;
                self.advance(version);
                self.wakers.values().for_each(|waker| waker.send_replace(()));
            }
            (Update::Put(stored), None) => self.change(&stored, true),
            (Update::Delete(stored), _) => self.change(&stored, false),
        }
    }

    fn change(&mut self, stored: &Stored, exists: bool) {
        let name = stored.name();
        let child = read::<T>(stored);
        // Its owner reference may just have been removed, so it is looked for under any owner.
        let mut touched = child.iter().map(|(owner, _)| owner.clone()).collect::<Vec<_>>();
        if child.is_none() {
            let prefix = owner_key(stored.namespace(), "");
            touched.extend(
                self.children
                    .iter()
                    .filter(|(owner, own)| owner.starts_with(&prefix) && own.contains_key(name))
                    .map(|(owner, _)| owner.clone()),
            );
        }
        for owner in &touched {
            if self.children.get_mut(owner).is_some_and(|own| own.remove(name).is_some() && own.is_empty()) {
                self.children.remove(owner);
            }
        }
        if exists && let Some((owner, child)) = child {
            self.children.entry(owner).or_default().insert(name.to_owned(), child);
        }
        self.advance(stored.version());
        touched.iter().filter_map(|owner| self.wakers.get(owner)).for_each(|waker| waker.send_replace(()));
    }

    fn advance(&self, version: u64) {
        self.version.send_modify(|seen| *seen = (*seen).max(Some(version)));
    }
}

pub(super) const CLAIM: Kind = Kind::new("v1", "PersistentVolumeClaim", "persistentvolumeclaims");

pub(super) const REVISION: Kind = Kind::new("apps/v1", "ControllerRevision", "controllerrevisions");
