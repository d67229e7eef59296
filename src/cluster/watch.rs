//! The one way in which poolgate watches: paged lists, back-off, and a missing CRD as an empty list.
//!
//! A watch that breaks goes on from where it was. It lists again only when the API server no longer has
//! that place, or when the fault may lie in it.

use std::{collections::BTreeMap, pin::pin, sync::Arc, time::Duration};

use futures::StreamExt;
use kube::{Api, Client, api::WatchParams, runtime::watcher};
use tokio::{
    sync::{Notify, watch},
    time::{Instant, sleep},
};

use super::{
    definitions::Definitions,
    delays::Delays,
    error::{code, describe},
    position::with_positions,
    requests::{PAGE, api},
    task::{Task, spawn},
};
use crate::{
    metrics::METRICS,
    objects::{Key, Kind, Stored},
    store::{Cache, Update},
};

/// A connection that died in silence is noticed soon after this.
const WATCH_SECONDS: u32 = 60;

#[derive(Debug)]
pub(crate) enum Event {
    Update(Update),
    /// The API server does not know the kind. An empty listing comes next.
    Missing,
    /// We may not list the kind. `Failed` comes next.
    Forbidden,
    /// The watch will try again by itself.
    Failed(String),
    /// It goes on from where it failed, and misses nothing.
    Resumed,
}

/// What to do when a watch cannot be started, or breaks.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Recovery {
    /// A kind that may be listed but not watched is listed again and again, which keeps a cache nearly fresh.
    Resume,
    /// Such a kind stays failed until it may be watched. Another listing would make it look as if all were well.
    AwaitAccess,
    /// For a caller that is promised a new listing after each failure.
    Relist,
}

/// Spaces out the listings of a watch that keeps failing, since each is costly for the API server.
struct Relists {
    delays: Delays,
    last: Instant,
}

impl Relists {
    /// After so long without one, the watch counts as healthy again.
    const CALM: Duration = Duration::from_secs(120);

    fn new() -> Self {
        Self { delays: Delays::new(Duration::from_millis(200), Duration::from_secs(30)), last: Instant::now() }
    }

    async fn wait(&mut self) {
        if std::mem::replace(&mut self.last, Instant::now()).elapsed() > Self::CALM {
            self.delays.reset();
        }
        sleep(self.delays.next()).await;
    }
}

/// Hands every change of the selected objects to `on`, until it is dropped.
pub(crate) async fn follow(
    api: Api<Stored>,
    selection: watcher::Config,
    recovery: Recovery,
    mut on: impl FnMut(Event),
) {
    let config = selection.page_size(PAGE).timeout(WATCH_SECONDS);
    let mut delays = Delays::new(Duration::from_millis(200), Duration::from_secs(3));
    let mut relists = Relists::new();
    loop {
        let mut events = pin!(watcher(api.clone(), config.clone()));
        let mut latest = 0;
        // A list that is turned away at the door costs nothing, and is soon tried again.
        let mut was_costly = false;
        let mut has_expired = false;
        while let Some(event) = events.next().await {
            let error = match event {
                Ok(event) => {
                    if matches!(event, watcher::Event::Apply(_)) {
                        delays.reset();
                    }
                    was_costly |= !matches!(event, watcher::Event::Init);
                    let update = update_of(event);
                    if let Update::Put(object) | Update::Delete(object) = &update {
                        latest = object.version().max(latest);
                    }
                    on(Event::Update(update));
                    // Only now has it said that a listing is to come, so that no one takes the wait for calm.
                    if std::mem::take(&mut has_expired) {
                        relists.wait().await;
                    }
                    continue;
                }
                // Our place in the history has expired, and the watcher lists again by itself.
                Err(watcher::Error::WatchError(status)) if status.code == 410 => {
                    has_expired = true;
                    continue;
                }
                Err(watcher::Error::InitialListFailed(error)) if code(&error) == Some(404) => {
                    on(Event::Missing);
                    on(Event::Update(Update::Listed));
                    break;
                }
                Err(watcher::Error::InitialListFailed(error)) if code(&error) == Some(403) => {
                    on(Event::Forbidden);
                    on(Event::Failed(describe(&watcher::Error::InitialListFailed(error))));
                    break;
                }
                Err(watcher::Error::WatchStartFailed(error) | watcher::Error::WatchFailed(error)) => error,
                Err(watcher::Error::WatchError(status)) if status.code == 429 => kube::Error::Api(status),
                Err(error) => {
                    was_costly |= matches!(&error, watcher::Error::InitialListFailed(own) if matches!(code(own), Some(429 | 500 | 504)));
                    on(Event::Failed(describe(&error)));
                    break;
                }
            };

            // The watcher does not say when it is back, so a watch of our own finds that out.
            let trial = WatchParams {
                label_selector: config.label_selector.clone(),
                field_selector: config.field_selector.clone(),
                ..WatchParams::default()
            };
            let mut failure = Some(error);
            while let Some(error) = failure.take_if(|error| can_resume(error, recovery)) {
                on(Event::Failed(describe(&error)));
                sleep(delays.next()).await;
                failure = api.watch(&trial, &latest.to_string()).await.err();
            }
            if let Some(error) = failure {
                on(Event::Failed(describe(&error)));
                break;
            }
            on(Event::Resumed);
        }
        if was_costly {
            relists.wait().await;
        } else {
            sleep(delays.next()).await;
        }
    }
}

fn update_of(event: watcher::Event<Stored>) -> Update {
    match event {
        watcher::Event::Init => Update::Listing,
        watcher::Event::InitApply(object) | watcher::Event::Apply(object) => Update::Put(object),
        watcher::Event::InitDone => Update::Listed,
        watcher::Event::Delete(object) => Update::Delete(object),
    }
}

fn can_resume(error: &kube::Error, recovery: Recovery) -> bool {
    match code(error) {
        _ if recovery == Recovery::Relist => false,
        Some(403) => recovery == Recovery::AwaitAccess,
        // With 504 the API server says that it is behind the version that we have seen.
        Some(code) => matches!(code, 429 | 502 | 503),
        // An event that cannot be read would only come again.
        None => !matches!(error, kube::Error::SerdeError(_)),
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
    spawn(follow(api(client, &kind.resource(), namespace), selection, Recovery::Resume, move |event| match event {
        Event::Update(update) => on(update),
        Event::Missing | Event::Forbidden | Event::Resumed => {}
        Event::Failed(error) => report(kind, &error),
    }))
}

/// Keeps every kind that `cache` wants, now or later, in step with the cluster.
pub(crate) async fn fill(
    client: Client,
    definitions: Definitions,
    cache: Arc<Cache>,
    failed: impl Fn(Kind, &str) + Clone + Send + Sync + 'static,
) {
    let mut wanted = cache.wanted();
    let mut watches = BTreeMap::new();
    loop {
        let kinds = wanted.borrow_and_update().clone();
        watches.retain(|kind, _| kinds.contains(kind));
        for kind in kinds {
            let start = || spawn(fill_kind(client.clone(), definitions.clone(), cache.clone(), kind, failed.clone()));
            watches.entry(kind).or_insert_with(start);
        }
        if wanted.changed().await.is_err() {
            return;
        }
    }
}

async fn fill_kind(
    client: Client,
    definitions: Definitions,
    cache: Arc<Cache>,
    kind: Kind,
    failed: impl Fn(Kind, &str),
) {
    let positions = cache.clone();
    let client = with_positions(&client, move |version| positions.set_position(kind, version));
    let mut delays = Delays::new(Duration::from_millis(200), Duration::from_secs(3));
    let mut is_missing = false;
    loop {
        let missing = Notify::new();
        let on = |event| match event {
            Event::Update(update) => {
                if matches!(update, Update::Put(_)) && std::mem::take(&mut is_missing) {
                    tracing::info!(%kind, "the CRD is installed now");
                }
                cache.update(kind, update);
            }
            Event::Missing => {
                if !std::mem::replace(&mut is_missing, true) {
                    tracing::info!(%kind, "the CRD is not installed; it counts as empty until it appears");
                }
                missing.notify_one();
            }
            Event::Forbidden => cache.set_forbidden(kind),
            Event::Resumed => cache.set_lost(kind, false),
            Event::Failed(error) => {
                cache.set_lost(kind, true);
                failed(kind, &error);
            }
        };
        tokio::select! {
            () = follow(api(&client, &kind.resource(), ""), watcher::Config::default(), Recovery::Resume, on) => {}
            () = missing.notified() => {}
        }
        if definitions.lack(kind) {
            definitions.wait_for(kind).await;
            delays.reset();
        }
        sleep(delays.next()).await;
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

#[cfg(test)]
mod tests;
