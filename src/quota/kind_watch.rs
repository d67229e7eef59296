//! The watch of one kind for the inventory.
//!
//! Invariant: objects enter the inventory priced and in order, and a listing enters whole. So what it holds of a kind
//! is always how the cluster was at one resourceVersion.

use std::{sync::Arc, time::Duration};

use futures::{StreamExt, future::OptionFuture, stream};
use kube::{Client, api::ListParams, runtime::watcher};
use tokio::{
    sync::mpsc,
    time::{Instant, sleep, sleep_until, timeout},
};

use super::{
    inventory::{Inventory, Items, WatchedKind},
    item::{Id, Item},
    prices,
};
use crate::{
    cluster,
    cluster::{Delays, Event, Recovery},
    engine::Manager,
    objects::Kind,
    store::Update,
    workloads::Workload,
};

/// How long an object whose pricing failed waits for the next listing.
const REPRICE: Duration = Duration::from_secs(30);
const REQUEST: Duration = Duration::from_secs(10);

pub(super) struct KindWatch {
    pub client: Client,
    pub manager: Arc<Manager>,
    pub inventory: Arc<Inventory>,
    pub key: String,
    /// The preferred one first.
    pub versions: Vec<Kind>,
}

/// An event, with its object priced.
enum Step {
    Put(Box<Item>),
    Other(Event),
}

impl KindWatch {
    pub async fn run(self) {
        let mut delays = Delays::new(Duration::from_millis(200), Duration::from_secs(3));
        loop {
            // No count that these hold can have seen the kind later than the request below does.
            let quotas = self.manager.handle().cache().list(Kind::QUOTA, None);
            let counted = quotas.iter().map(|quota| quota.version()).max().unwrap_or(0);
            match self.served_version().await {
                Ok(Some((kind, version))) => self.follow(kind, version).await,
                Ok(None) => self.take_listing(self.versions[0], Vec::new(), counted),
                Err(error) => {
                    self.edit(|kind, _| kind.is_forbidden = cluster::code(&error) == Some(403));
                    cluster::report(self.versions[0], &cluster::describe(&error));
                }
            }
            sleep(delays.next()).await;
        }
    }

    /// With the resourceVersion that the kind is at. A listing may hold no object as late as that, if the last write
    /// was a deletion.
    async fn served_version(&self) -> kube::Result<Option<(Kind, u64)>> {
        for &kind in &self.versions {
            let api = cluster::api(&self.client, &kind.resource(), "");
            let listed = timeout(REQUEST, api.list_metadata(&ListParams::default().limit(1))).await;
            let listed = listed.map_err(|elapsed| kube::Error::Service(elapsed.into()))?;
            if let Some(list) = cluster::found(listed)? {
                return Ok(Some((kind, list.metadata.resource_version.and_then(|own| own.parse().ok()).unwrap_or(0))));
            }
        }
        Ok(None)
    }

    /// Returns when the kind has to be listed again.
    async fn follow(&self, kind: Kind, version: u64) {
        let Some(workload) = self.manager.chain.workloads.iter().find(|workload| workload.kind() == kind) else {
            return;
        };
        let (sender, events) = mpsc::unbounded_channel();
        let api = cluster::api(&self.client, &kind.resource(), "");
        let send = |event| drop(sender.send(event));
        // Both are in one task, so the next page is read only while the pricing waits.
        tokio::select! {
            () = cluster::follow(api, watcher::Config::default(), Recovery::Resume, send) => {}
            () = self.consume(workload, events, version) => {}
        }
    }

    async fn consume(&self, workload: &Workload, mut events: mpsc::UnboundedReceiver<Event>, version: u64) {
        let kind = workload.kind();
        let mut listing = None;
        let mut is_listed = false;
        let mut reprice_at = None;
        loop {
            let mut batch = Vec::new();
            tokio::select! {
                _ = events.recv_many(&mut batch, usize::MAX) => {}
                Some(()) = OptionFuture::from(reprice_at.map(sleep_until)) => return,
            }
            let mut steps = stream::iter(batch).map(|event| self.price(workload, event)).buffered(prices::AT_ONCE);
            while let Some(step) = steps.next().await {
                if matches!(&step, Step::Put(item) if !item.is_exact) {
                    reprice_at.get_or_insert_with(|| Instant::now() + REPRICE);
                }
                match (step, &mut listing) {
                    (Step::Other(Event::Update(Update::Listing)), None) if !is_listed => listing = Some(Vec::new()),
                    (Step::Other(Event::Update(Update::Listing) | Event::Missing | Event::Forbidden), _) => return,
                    (Step::Put(item), Some(listing)) => listing.push(*item),
                    (Step::Other(Event::Update(Update::Listed)), _) => {
                        is_listed = true;
                        self.take_listing(kind, listing.take().unwrap_or_default(), version);
                    }
                    (Step::Put(item), None) => self.take_write(item.version, |items| items.put(*item)),
                    (Step::Other(Event::Update(Update::Delete(object))), _) => {
                        let id = Id::new(object.namespace(), kind, object.name());
                        self.take_write(object.version(), |items| items.delete(&id));
                    }
                    (Step::Other(Event::Failed(error)), _) => cluster::report(kind, &error),
                    (Step::Other(_), _) => {}
                }
            }
        }
    }

    async fn price(&self, workload: &Workload, event: Event) -> Step {
        let Event::Update(Update::Put(stored)) = event else { return Step::Other(event) };
        let known = self.inventory.read().get(&Id::new(stored.namespace(), workload.kind(), stored.name())).cloned();
        Step::Put(prices::item(&self.manager, workload, &stored, known.as_deref()).await.into())
    }

    fn take_listing(&self, served: Kind, listed: Vec<Item>, version: u64) {
        let latest = listed.iter().map(|item| item.version).max().unwrap_or(0);
        self.edit(|kind, items| {
            *kind = WatchedKind { kind: served, seen: Some(version.max(latest)), latest, is_forbidden: false, ..*kind };
            items.replace(&self.key, listed);
        });
    }

    fn take_write(&self, version: u64, write: impl FnOnce(&mut Items)) {
        self.edit(|kind, items| {
            kind.seen = kind.seen.max(Some(version));
            kind.latest = kind.latest.max(version);
            write(items);
        });
    }

    /// Does nothing once the kind is no longer wanted, though this task may not have been stopped yet.
    fn edit(&self, edit: impl FnOnce(&mut WatchedKind, &mut Items)) {
        self.inventory.edit(|items| {
            if let Some((key, mut kind)) = items.kinds.remove_entry(&self.key) {
                edit(&mut kind, items);
                items.kinds.insert(key, kind);
            }
        });
    }
}
