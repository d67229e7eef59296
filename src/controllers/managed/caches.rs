//! The watches of one ManagedResource: the objects that they select, and which of those changed.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
};

use kube::{Client, core::ApiResource, runtime::watcher};
use parking_lot::Mutex;
use tokio::sync::watch;

use crate::{
    cluster,
    cluster::{Event, Recovery, Task, discovery::Discovery},
    crds::managed::Selection,
    objects::{Key, Stored},
    store::Update,
};

/// These are held in the server's memory, and any tenant may ask for them.
const MAX_BYTES: usize = 32 << 20;
const MAX_TOTAL: usize = 128 << 20;

/// What all the caches of the process hold.
static TOTAL: AtomicUsize = AtomicUsize::new(0);

type Objects = BTreeMap<Key, Arc<Stored>>;

#[derive(Default)]
struct State {
    objects: Objects,
    listing: Option<Objects>,
    /// Of `listing` while there is one, and otherwise of `objects`.
    bytes: usize,
    changed: BTreeSet<Key>,
    is_synced: bool,
    /// Why it is not in step.
    problem: Option<String>,
    /// The empty listing that follows a missing kind is not to be believed.
    is_missing: bool,
    is_overfull: bool,
}

pub(super) struct Cache {
    pub resource: ApiResource,
    state: Arc<Mutex<State>>,
    _task: Task,
}

impl Cache {
    pub async fn start(
        client: &Client,
        discovery: &Discovery,
        namespace: &str,
        selection: &Selection,
        wake: watch::Sender<()>,
    ) -> Result<Self, String> {
        let (resource, is_namespaced) = discovery.resolve(&selection.api_version, &selection.kind).await?;
        let (api, (labels, fields)) =
            (cluster::api(client, &resource, selection.namespace(namespace, is_namespaced)), selection.queries());
        let state = Arc::<Mutex<State>>::default();
        let selection = selection.clone();
        let fed = state.clone();
        let task = cluster::spawn(cluster::follow(
            api,
            watcher::Config::default().labels(&labels).fields(&fields),
            Recovery::AwaitAccess,
            move |event| {
                fed.lock().take(event, &selection);
                wake.send_replace(());
            },
        ));
        Ok(Self { resource, state, _task: task })
    }

    /// Why it cannot be rendered from.
    pub fn obstacle(&self) -> Option<String> {
        let state = self.state.lock();
        (!state.is_synced).then(|| {
            state.problem.clone().unwrap_or_else(|| format!("{} are still being listed", self.resource.plural))
        })
    }

    /// Whether it has given up, and only a new watch can help.
    pub fn is_overfull(&self) -> bool {
        self.state.lock().is_overfull
    }

    /// `None` while it is not in step.
    pub fn objects(&self) -> Option<Vec<Arc<Stored>>> {
        let state = self.state.lock();
        state.is_synced.then(|| state.objects.values().cloned().collect())
    }

    pub fn get(&self, key: &Key) -> Option<Arc<Stored>> {
        self.state.lock().objects.get(key).cloned()
    }

    /// The objects that came, changed or went since this was last asked.
    pub fn take_changes(&self) -> BTreeSet<Key> {
        std::mem::take(&mut self.state.lock().changed)
    }

    /// Objects, and bytes.
    pub fn size(&self) -> (usize, usize) {
        let state = self.state.lock();
        (state.objects.len(), state.bytes)
    }
}

impl State {
    fn take(&mut self, event: Event, selection: &Selection) {
        match event {
            _ if self.is_overfull => {}
            Event::Failed(error) => (self.is_synced, self.problem) = (false, Some(error)),
            Event::Resumed => (self.is_synced, self.problem) = (true, None),
            Event::Forbidden => {}
            Event::Missing => {
                (self.is_missing, self.problem) =
                    (true, Some(format!("the cluster no longer has the kind {}", selection.kind)))
            }
            Event::Update(Update::Listing) => {
                self.resize(0);
                self.listing = Some(Objects::new());
                self.is_synced = false;
                self.is_missing = false;
            }
            Event::Update(Update::Put(object)) if selection.admits(&object) => {
                self.put(object.key(), Some(selection.present(&object)))
            }
            Event::Update(Update::Put(object) | Update::Delete(object)) => self.put(object.key(), None),
            Event::Update(Update::Listed) if !self.is_missing => {
                let listed = self.listing.take().unwrap_or_default();
                let version = |objects: &Objects, key| objects.get(key).map(|object| object.version());
                self.changed.extend(
                    listed
                        .keys()
                        .chain(self.objects.keys())
                        .filter(|key| version(&listed, *key) != version(&self.objects, *key))
                        .cloned(),
                );
                self.objects = listed;
                self.is_synced = true;
                self.problem = None;
            }
            Event::Update(Update::Listed) => {}
        }
    }

    /// Returns the new total.
    fn resize(&mut self, bytes: usize) -> usize {
        TOTAL.fetch_sub(std::mem::replace(&mut self.bytes, bytes), Ordering::Relaxed);
        TOTAL.fetch_add(bytes, Ordering::Relaxed) + bytes
    }

    fn put(&mut self, key: Key, object: Option<Stored>) {
        let is_listing = self.listing.is_some();
        let size = |object: &Stored| object.text().len();
        let objects = self.listing.as_mut().unwrap_or(&mut self.objects);
        let added = object.as_ref().map(size);
        let old = match object {
            Some(object) => objects.insert(key.clone(), Arc::new(object)),
            None => objects.remove(&key),
        };
        let total = self.resize(self.bytes + added.unwrap_or(0) - old.as_deref().map_or(0, size));
        if self.bytes > MAX_BYTES || (total > MAX_TOTAL && added.is_some()) {
            let own = MAX_BYTES >> 20;
            let all = MAX_TOTAL >> 20;
            self.problem = Some(format!(
                "a selection may hold {own} MiB of objects, and those of all ManagedResources {all} MiB; narrow it"
            ));
            self.is_synced = false;
            self.is_overfull = true;
        } else if !is_listing && (added.is_some() || old.is_some()) {
            self.changed.insert(key);
        }
    }
}

impl Drop for State {
    fn drop(&mut self) {
        self.resize(0);
    }
}
