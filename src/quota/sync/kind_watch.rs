//! The watch of one kind for the inventory.
//!
//! Invariant: objects enter the inventory priced and in order, and a listing enters whole.

use std::{
    collections::{BTreeSet, HashSet},
    sync::Arc,
    time::Duration,
};

use futures::{StreamExt, TryStreamExt, stream};
use kube::{Client, api::ListParams, runtime::watcher};
use tokio::{
    sync::{mpsc, watch},
    time::{Instant, sleep, timeout},
};

use crate::{
    cluster,
    cluster::{Definitions, Delays, Event, Recovery, discovery::is_served},
    engine::Manager,
    objects::{Kind, Stored},
    quota::{
        inventory::{Id, KindState, Node, Workload},
        state::{Quotas, State, Write},
    },
    store::{Cache, Update},
    workloads,
};

/// How long a workload whose pricing failed waits for the next try.
const REPRICE: Duration = Duration::from_secs(30);
/// For the changes that come together, such as a namespace's label and its LimitRange.
const SETTLE: Duration = Duration::from_millis(100);
/// A kind that cannot be listed for this long is done without, so that it holds up no quota.
const GIVE_UP: Duration = Duration::from_secs(20);
const REQUEST: Duration = Duration::from_secs(10);
/// Hooks that hang then wait together.
const PRICED_AT_ONCE: usize = 64;

pub(super) struct KindWatch {
    pub client: Client,
    pub definitions: Definitions,
    pub manager: watch::Receiver<Arc<Manager>>,
    pub quotas: Arc<Quotas>,
    pub key: String,
    /// The preferred one first.
    pub versions: Vec<Kind>,
    /// It can be upgraded for as long as the kind is wanted.
    pub reprice: mpsc::WeakUnboundedSender<String>,
}

enum Step {
    Event(Event),
    /// Every write up to this resourceVersion has been delivered.
    Reached(u64),
    Priced(Stored, Arc<Workload>, bool),
}

/// Keeps the objects that reviews refer to in the cache, for as long as their watch runs.
struct Mirror(Arc<Cache>, Kind);

impl Drop for Mirror {
    fn drop(&mut self) {
        [Update::Listing, Update::Listed].into_iter().for_each(|update| self.0.update(self.1, update));
    }
}

impl KindWatch {
    pub async fn run(self, mut reprice: mpsc::UnboundedReceiver<String>) {
        let mut delays = Delays::new(Duration::from_millis(200), Duration::from_secs(3));
        let mut failing_since = None;
        loop {
            let served = self.served_version().await;
            // The listing to come prices everything.
            while reprice.try_recv().is_ok() {}
            match served {
                Ok(Some(kind)) => self.follow(kind, &mut reprice, &mut failing_since).await,
                Ok(None) => {
                    self.take_listing(None, Vec::new());
                    if self.definitions.lack(self.versions[0]) {
                        self.definitions.wait_for(self.versions[0]).await;
                        delays.reset();
                    }
                }
                Err(error) => {
                    self.fail(cluster::code(&error) == Some(403), &mut failing_since);
                    cluster::report(self.versions[0], &cluster::describe(&error));
                }
            }
            sleep(delays.next()).await;
        }
    }

    async fn served_version(&self) -> kube::Result<Option<Kind>> {
        for &kind in &self.versions {
            let api = cluster::api(&self.client, &kind.resource(), "");
            let listed = timeout(REQUEST, api.list_metadata(&ListParams::default().limit(1))).await;
            match cluster::found(listed.map_err(|elapsed| kube::Error::Service(elapsed.into()))?) {
                Ok(Some(_)) => return Ok(Some(kind)),
                Ok(None) => {}
                Err(error) if cluster::code(&error) == Some(403) && !is_served(&self.client, kind).await? => {}
                Err(error) => return Err(error),
            }
        }
        Ok(None)
    }

    /// Returns when the kind has to be found again.
    async fn follow(
        &self,
        kind: Kind,
        reprice: &mut mpsc::UnboundedReceiver<String>,
        failing_since: &mut Option<Instant>,
    ) {
        let (sender, steps) = mpsc::unbounded_channel();
        let positions = sender.clone();
        let client = cluster::with_positions(&self.client, move |version| drop(positions.send(Step::Reached(version))));
        let api = cluster::api(&client, &kind.resource(), "");
        let send = |event| drop(sender.send(Step::Event(event)));
        // Both are in one task, so the next page is read only while the pricing waits.
        tokio::select! {
            () = cluster::follow(api, watcher::Config::default(), Recovery::Resume, send) => {}
            () = self.consume(kind, steps, reprice, failing_since) => {}
        }
    }

    async fn consume(
        &self,
        kind: Kind,
        mut steps: mpsc::UnboundedReceiver<Step>,
        reprice: &mut mpsc::UnboundedReceiver<String>,
        failing_since: &mut Option<Instant>,
    ) {
        let mut listing = None;
        let mut mirror = None;
        loop {
            let mut batch = Vec::new();
            tokio::select! {
                _ = steps.recv_many(&mut batch, usize::MAX) => {}
                Some(namespace) = reprice.recv(), if listing.is_none() => self.price_again(kind, namespace, reprice).await,
            }
            let manager = self.manager.borrow().clone();
            let Some(workload) = workload_of(&manager, kind) else { return };
            let cache = manager.handle().cache();
            let mut priced = stream::iter(batch).map(|step| price(&manager, workload, step)).buffered(PRICED_AT_ONCE);
            while let Some(step) = priced.next().await {
                let update = match step {
                    Step::Priced(stored, workload, is_exact) => {
                        self.retry_unless(is_exact, stored.namespace());
                        match &mut listing {
                            Some(listing) => Vec::push(listing, workload),
                            None => self.take_write(kind, &stored, Some(workload)),
                        }
                        Update::Put(stored)
                    }
                    Step::Event(Event::Update(update)) => {
                        match &update {
                            Update::Listing => {
                                listing = Some(Vec::new());
                                let is_mirrored = workload.is_referable && !cache.is_synced(kind);
                                mirror = mirror.take().or_else(|| is_mirrored.then(|| Mirror(cache.clone(), kind)));
                            }
                            Update::Listed => {
                                *failing_since = None;
                                self.take_listing(Some(kind), listing.take().unwrap_or_default());
                            }
                            Update::Delete(stored) => self.take_write(kind, stored, None),
                            Update::Put(_) => {}
                        }
                        update
                    }
                    Step::Event(Event::Missing | Event::Forbidden) => return,
                    // The mirror has to be filled again.
                    Step::Event(Event::Resumed) if workload.is_referable => return,
                    Step::Event(Event::Resumed) => {
                        *failing_since = None;
                        self.edit(|kind| kind.is_lost = false);
                        continue;
                    }
                    Step::Event(Event::Failed(error)) => {
                        mirror = None;
                        self.fail(false, failing_since);
                        cluster::report(kind, &error);
                        continue;
                    }
                    Step::Reached(version) => {
                        self.edit(|kind| kind.progress.reached(version));
                        continue;
                    }
                };
                if mirror.is_some() {
                    cache.update(kind, update);
                }
            }
        }
    }

    /// The inventory holds prices and no templates, so this lists the objects. The watch keeps its place meanwhile.
    async fn price_again(&self, kind: Kind, first: String, more: &mut mpsc::UnboundedReceiver<String>) {
        sleep(SETTLE).await;
        let mut namespaces: BTreeSet<_> = std::iter::from_fn(|| more.try_recv().ok()).chain([first]).collect();
        let manager = self.manager.borrow().clone();
        let Some(workload) = workload_of(&manager, kind).filter(|own| !own.controller.has_references()) else { return };
        let held: HashSet<_> =
            self.quotas.lock().inventory.workloads_of_kind(&self.key).map(|id| id.namespace().to_owned()).collect();
        let is_all = namespaces.contains("") && !held.is_empty();
        namespaces.retain(|namespace| if is_all { namespace.is_empty() } else { held.contains(namespace) });
        for namespace in namespaces {
            let pages =
                cluster::list_pages(cluster::api(&self.client, &kind.resource(), &namespace), ListParams::default());
            let listed = pages.try_for_each(async |page| {
                let put = |stored| price(&manager, workload, Step::Event(Event::Update(Update::Put(stored))));
                let mut priced = stream::iter(page).map(put).buffered(PRICED_AT_ONCE);
                while let Some(Step::Priced(stored, listed, is_exact)) = priced.next().await {
                    self.retry_unless(is_exact, stored.namespace());
                    self.with_state(|state| take_price(state, &listed));
                }
                Ok(())
            });
            self.retry_unless(listed.await.is_ok(), &namespace);
        }
    }

    fn retry_unless(&self, is_priced: bool, namespace: &str) {
        if !is_priced {
            let (reprice, namespace) = (self.reprice.clone(), namespace.to_owned());
            tokio::spawn(async move {
                sleep(REPRICE).await;
                reprice.upgrade().map(|reprice| reprice.send(namespace))
            });
        }
    }

    fn take_listing(&self, served: Option<Kind>, listed: Vec<Arc<Workload>>) {
        self.with_state(|state| {
            let Some(kind) = state.inventory.kinds.get_mut(&self.key) else { return };
            let is_still_absent = served.is_none() && kind.served.is_none() && kind.progress.seen.is_some();
            (kind.served, kind.is_lost, kind.is_unreadable) = (served, false, false);
            if is_still_absent {
                return;
            }
            kind.progress.saw(listed.iter().map(|workload| workload.version).max().unwrap_or(0));
            let ids: HashSet<_> = listed.iter().map(|workload| workload.id.clone()).collect();
            state.inventory.retain_of_kind(&self.key, |id| ids.contains(id));
            for workload in listed {
                let node = Some(Node::Workload(workload.clone()));
                let write = Write { id: workload.id.clone(), uid: &workload.uid, version: workload.version, node };
                state.apply(write, Instant::now());
            }
            state.recount();
        });
    }

    fn take_write(&self, kind: Kind, stored: &Stored, workload: Option<Arc<Workload>>) {
        let id =
            workload.as_ref().map_or_else(|| Id::new(stored.namespace(), kind, stored.name()), |own| own.id.clone());
        let write = Write { id, uid: stored.uid(), version: stored.version(), node: workload.map(Node::Workload) };
        self.with_state(|state| {
            state.apply(write, Instant::now());
            state.inventory.kinds.get_mut(&self.key).into_iter().for_each(|kind| kind.progress.saw(stored.version()));
        });
    }

    fn fail(&self, is_forbidden: bool, since: &mut Option<Instant>) {
        let has_lasted = since.get_or_insert_with(Instant::now).elapsed() > GIVE_UP;
        self.with_state(|state| {
            let Some(kind) = state.inventory.kinds.get_mut(&self.key) else { return };
            kind.is_lost = kind.served.is_some();
            if !kind.is_unreadable && (is_forbidden || (has_lasted && !kind.is_lost)) {
                state.forget_kind(&self.key);
                state.inventory.kinds.get_mut(&self.key).into_iter().for_each(|kind| kind.is_unreadable = true);
            }
        });
    }

    fn edit(&self, edit: impl FnOnce(&mut KindState)) {
        self.with_state(|state| {
            if let Some(kind) = state.inventory.kinds.get_mut(&self.key) {
                edit(kind);
            }
        });
    }

    /// Does nothing once the kind is no longer wanted, though this task may not have been stopped yet.
    fn with_state(&self, edit: impl FnOnce(&mut State)) {
        let mut state = self.quotas.lock();
        if self.reprice.strong_count() > 0 {
            edit(&mut state);
        }
    }
}

fn workload_of(manager: &Manager, kind: Kind) -> Option<&workloads::WorkloadKind> {
    manager.chain.workloads.iter().find(|workload| workload.kind() == kind)
}

async fn price(manager: &Manager, kind: &workloads::WorkloadKind, step: Step) -> Step {
    let Step::Event(Event::Update(Update::Put(stored))) = step else { return step };
    let (workload, is_exact) = Workload::of_stored(manager, kind, &stored).await;
    Step::Priced(stored, workload, is_exact)
}

/// Takes only the price, since the listing may be newer than the watch.
fn take_price(state: &mut State, listed: &Workload) {
    let Some(known) = state.inventory.workload(&listed.id).filter(|known| known.uid == listed.uid) else { return };
    if !known.sets.iter().map(|(count, _)| count).eq(listed.sets.iter().map(|(count, _)| count)) {
        return;
    }
    let repriced = Workload {
        price: listed.price.clone(),
        sets: listed.sets.clone(),
        containers: listed.containers,
        ..known.clone()
    };
    let mut touched = BTreeSet::new();
    state.inventory.set(&listed.id, Some(Node::Workload(repriced.into())), &mut touched);
    state.touch(touched);
}
