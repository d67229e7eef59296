//! The one way in which poolgate watches: paged lists, back-off, and a missing CRD as an empty list.

use std::{collections::BTreeMap, pin::pin, sync::Arc, time::Duration};

use futures::StreamExt;
use kube::{Api, Client, api::WatchParams, runtime::watcher};
use tokio::{sync::watch, time::sleep};

use super::{Backoff, Task, api, code, describe, spawn};
use crate::{
    api::{Key, Kind, Stored},
    framework::{Cache, Update},
    metrics::METRICS,
};

/// A page is held whole while it is read: this many pods are about a megabyte.
pub(super) const PAGE: u32 = 100;
/// A connection that died in silence is noticed soon after this.
const WATCH_SECONDS: u32 = 60;

#[derive(Debug)]
pub(crate) enum Event {
    Update(Update),
    /// The API server does not know the kind. An empty listing comes next.
    Missing,
    /// The watch will try again by itself.
    Failed(String),
}

/// What to do about a kind that may be listed, but not watched.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Unwatchable {
    /// List it again and again, which keeps a cache nearly fresh.
    Relist,
    /// Stay failed until it may be. Another listing would make it look as if all were well.
    Wait,
}

/// Hands every change of the selected objects to `on`, until it is dropped.
pub(crate) async fn follow(
    api: Api<Stored>,
    selection: watcher::Config,
    unwatchable: Unwatchable,
    mut on: impl FnMut(Event),
) {
    let config = selection.page_size(PAGE).timeout(WATCH_SECONDS);
    let mut backoff = Backoff::new(Duration::from_millis(200), Duration::from_secs(3));
    loop {
        let mut events = pin!(watcher(api.clone(), config.clone()));
        while let Some(event) = events.next().await {
            match event {
                Ok(watcher::Event::Init) => on(Event::Update(Update::Listing)),
                Ok(watcher::Event::InitApply(object)) => on(Event::Update(Update::Put(object))),
                Ok(watcher::Event::InitDone) => on(Event::Update(Update::Listed)),
                Ok(watcher::Event::Delete(object)) => on(Event::Update(Update::Delete(object))),
                Ok(watcher::Event::Apply(object)) => {
                    backoff.reset();
                    on(Event::Update(Update::Put(object)));
                }
                // Our place in the history has expired, and the watcher lists again by itself.
                Err(watcher::Error::WatchError(status)) if status.code == 410 => {}
                Err(watcher::Error::InitialListFailed(error)) if code(&error) == Some(404) => {
                    on(Event::Missing);
                    on(Event::Update(Update::Listed));
                    break;
                }
                Err(watcher::Error::WatchStartFailed(mut error))
                    if unwatchable == Unwatchable::Wait && code(&error) == Some(403) =>
                {
                    let (label_selector, field_selector) =
                        (config.label_selector.clone(), config.field_selector.clone());
                    let trial = WatchParams { label_selector, field_selector, ..WatchParams::default() };
                    while code(&error) == Some(403) {
                        on(Event::Failed(describe(&error)));
                        sleep(backoff.next()).await;
                        let Err(again) = api.watch(&trial, "0").await else { break };
                        error = again;
                    }
                    break;
                }
                Err(error) => {
                    on(Event::Failed(describe(&error)));
                    break;
                }
            }
        }
        sleep(backoff.next()).await;
    }
}

/// [`follow`] for a controller: failures are logged and counted, and a missing kind is empty.
pub(crate) fn watch(
    client: &Client,
    kind: Kind,
    namespace: &str,
    selection: watcher::Config,
    mut on: impl FnMut(Update) + Send + 'static,
) -> Task {
    spawn(follow(api(client, &kind.resource(), namespace), selection, Unwatchable::Relist, move |event| match event {
        Event::Update(update) => on(update),
        Event::Missing => {}
        Event::Failed(error) => report(kind, &error),
    }))
}

/// Keeps every kind that `cache` wants, now or later, in step with the cluster.
pub(crate) async fn fill(client: Client, cache: Arc<Cache>, failed: impl Fn(Kind, &str) + Clone + Send + 'static) {
    let mut wanted = cache.wanted();
    let mut watches = BTreeMap::new();
    loop {
        let kinds = wanted.borrow_and_update().clone();
        watches.retain(|kind, _| kinds.contains(kind));
        for kind in kinds {
            watches.entry(kind).or_insert_with(|| {
                let (cache, failed, mut is_missing) = (cache.clone(), failed.clone(), false);
                spawn(follow(
                    api(&client, &kind.resource(), ""),
                    watcher::Config::default(),
                    Unwatchable::Relist,
                    move |event| match event {
                        Event::Update(update) => {
                            if matches!(update, Update::Put(_)) && std::mem::take(&mut is_missing) {
                                tracing::info!(%kind, "the CRD is installed now");
                            }
                            cache.update(kind, update);
                        }
                        Event::Missing if !std::mem::replace(&mut is_missing, true) => {
                            tracing::info!(%kind, "the CRD is not installed; it counts as empty until it appears");
                        }
                        Event::Missing => {}
                        Event::Failed(error) => {
                            cache.mark_lost(kind);
                            failed(kind, &error);
                        }
                    },
                ))
            });
        }
        if wanted.changed().await.is_err() {
            return;
        }
    }
}

/// A few objects that a controller watches for itself. `None` until they have been listed.
pub(crate) struct Watched {
    pub objects: watch::Receiver<Option<BTreeMap<Key, Arc<Stored>>>>,
    _task: Task,
}

impl Watched {
    pub fn start(client: &Client, kind: Kind, namespace: &str, selection: watcher::Config) -> Self {
        let (sender, objects) = watch::channel(None);
        let mut listing = None;
        let task = watch(client, kind, namespace, selection, move |update| match (update, &mut listing) {
            (Update::Listing, _) => listing = Some(BTreeMap::new()),
            (Update::Put(object), Some(listing)) => drop(listing.insert(object.key(), Arc::new(object))),
            (Update::Listed, _) => drop(sender.send_replace(listing.take())),
            (Update::Put(object), None) => {
                sender.send_modify(|objects| {
                    drop(objects.get_or_insert_default().insert(object.key(), Arc::new(object)))
                });
            }
            (Update::Delete(object), _) => {
                sender.send_modify(|objects| drop(objects.get_or_insert_default().remove(&object.key())));
            }
        });
        Self { objects, _task: task }
    }

    /// One object, by name. RBAC can grant this without granting its neighbours.
    pub fn one(client: &Client, kind: Kind, namespace: &str, name: &str) -> Self {
        Self::start(client, kind, namespace, watcher::Config::default().fields(&format!("metadata.name={name}")))
    }

    /// Waits for the first listing, and then gives the objects as they are now.
    pub async fn current(&mut self) -> Vec<Arc<Stored>> {
        let objects = self.objects.wait_for(Option::is_some).await;
        objects.iter().flat_map(|objects| objects.iter().flat_map(BTreeMap::values)).cloned().collect()
    }
}

/// Logs and counts a failed watch of the local cluster.
pub(crate) fn report(kind: Kind, error: &str) {
    METRICS.watch_errors.get_or_create(&[("kind", kind.name)]).inc();
    tracing::warn!(%kind, error, "cannot watch; trying again");
}
