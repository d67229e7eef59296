//! The objects of one kind that only poolgate writes, for a controller that writes the differences.

use std::{collections::BTreeMap, sync::Arc};

use futures::{StreamExt, stream};
use kube::{
    Client,
    api::{DeleteParams, PostParams},
    runtime::watcher,
};
use serde_json::Value;
use tokio::sync::watch;

use super::{
    backoff::ReconcileError,
    error::{code, found},
    requests::{api, delete},
    task::{Task, spawn},
    watch::{Event, Recovery, follow, report},
};
use crate::{
    json::text,
    objects::{Key, Kind, Stored},
    store::Update,
};

const WRITES_AT_ONCE: usize = 8;

type Objects = BTreeMap<Key, Arc<Stored>>;

pub(crate) struct Outputs {
    client: Client,
    kind: Kind,
    /// `None` until they have been listed, and while the kind's CRD is missing.
    objects: watch::Sender<Option<Objects>>,
    _watch: Task,
}

pub(crate) enum Write {
    /// Creates the object, or replaces the one of its name.
    Put(Value),
    Delete(Key),
}

impl Outputs {
    pub fn start(client: &Client, kind: Kind, selection: watcher::Config) -> Self {
        let objects = watch::Sender::new(None);
        let sender = objects.clone();
        let mut listing = None;
        let mut is_missing = false;
        let on = move |event| match (event, &mut listing) {
            (Event::Update(Update::Listing), _) => listing = Some(Objects::new()),
            (Event::Update(Update::Put(object)), Some(listing)) => drop(listing.insert(object.key(), object.into())),
            (Event::Update(Update::Put(object)), None) => put(&sender, object),
            (Event::Update(Update::Delete(object)), _) => remove(&sender, &object.key()),
            (Event::Update(Update::Listed), Some(_)) => {
                is_missing = false;
                sender.send_replace(listing.take());
            }
            (Event::Missing, _) => {
                listing = None;
                sender.send_if_modified(|objects| objects.take().is_some());
                if !std::mem::replace(&mut is_missing, true) {
                    tracing::info!(%kind, "the CRD is not installed, so none is written until it appears");
                }
            }
            (Event::Failed(error), _) => report(kind, &error),
            (Event::Update(Update::Listed) | Event::Forbidden | Event::Resumed, _) => {}
        };
        let watch = spawn(follow(api(client, &kind.resource(), ""), selection, Recovery::Resume, on));
        Self { client: client.clone(), kind, objects, _watch: watch }
    }

    /// They include our own writes at once, without waiting for the watch.
    pub fn subscribe(&self) -> watch::Receiver<Option<Objects>> {
        self.objects.subscribe()
    }

    /// Tries them all, so that one namespace which refuses its object holds up no other.
    pub async fn write(&self, writes: Vec<Write>) -> Result<(), ReconcileError> {
        let results = stream::iter(writes).map(|write| self.write_one(write)).buffer_unordered(WRITES_AT_ONCE);
        results.collect::<Vec<_>>().await.into_iter().collect()
    }

    async fn write_one(&self, write: Write) -> Result<(), ReconcileError> {
        match write {
            Write::Put(object) => self.put(object).await,
            Write::Delete(key) => {
                let api = api(&self.client, &self.kind.resource(), &key.0);
                found(delete(&self.client, &api, &key.1, &DeleteParams::default()).await)?;
                remove(&self.objects, &key);
                Ok(())
            }
        }
    }

    async fn put(&self, mut object: Value) -> Result<(), ReconcileError> {
        let key = ["namespace", "name"].map(|field| text(&object["metadata"][field]).to_owned()).into();
        let mut known = self.objects.borrow().as_ref().and_then(|objects| objects.get(&key).cloned());
        let (namespace, name) = &key;
        let api = api(&self.client, &self.kind.resource(), namespace);
        if known.is_none() {
            match api.create(&PostParams::default(), &Stored::from_value(&object)?).await {
                // Someone has taken off the label that our watch selects.
                Err(error) if code(&error) == Some(409) => known = Some(api.get(name).await?.into()),
                created => put(&self.objects, created?),
            }
        }
        if let Some(known) = known {
            object["metadata"]["resourceVersion"] = known.version().to_string().into();
            match found(api.replace(name, &PostParams::default(), &Stored::from_value(&object)?).await)? {
                Some(replaced) => put(&self.objects, replaced),
                None => remove(&self.objects, &key),
            }
        }
        Ok(())
    }
}

/// The watch may bring an earlier version than a write has.
fn put(objects: &watch::Sender<Option<Objects>>, object: Stored) {
    objects.send_if_modified(|objects| {
        let Some(objects) = objects else { return false };
        let is_later = objects.get(&object.key()).is_none_or(|known| known.version() < object.version());
        if is_later {
            objects.insert(object.key(), object.into());
        }
        is_later
    });
}

fn remove(objects: &watch::Sender<Option<Objects>>, key: &Key) {
    objects.send_if_modified(|objects| objects.as_mut().is_some_and(|objects| objects.remove(key).is_some()));
}
