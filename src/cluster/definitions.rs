//! Which CRDs the cluster has. With this one watch, nothing has to poll for a kind that is not installed.

use std::{
    collections::HashSet,
    pin::pin,
    sync::{Arc, OnceLock},
};

use futures::StreamExt;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::{
    Api, Client, ResourceExt,
    core::PartialObjectMeta,
    runtime::{WatchStreamExt, watcher},
};
use tokio::sync::watch;

use super::{
    error::code,
    task::{Task, spawn},
};
use crate::objects::Kind;

/// Metadata can hold a whole CRD, as its last applied configuration.
const PAGE: u32 = 20;

/// `None` until they have been listed, and if we may not watch them.
type Names = Option<HashSet<String>>;

/// The watch starts with the first question.
#[derive(Clone)]
pub(crate) struct Definitions {
    client: Client,
    names: Arc<OnceLock<(watch::Receiver<Names>, Task)>>,
}

impl Definitions {
    pub fn new(client: Client) -> Self {
        Self { client, names: Arc::default() }
    }

    /// Whether the cluster is known to have no CRD for `kind`.
    pub fn lack(&self, kind: Kind) -> bool {
        lacks(&self.names().borrow(), kind)
    }

    /// Returns when the CRD of `kind` exists, or when there is no telling. The caller then has to ask for the kind.
    pub async fn wait_for(&self, kind: Kind) {
        drop(self.names().wait_for(|names| !lacks(names, kind)).await);
    }

    fn names(&self) -> watch::Receiver<Names> {
        let start = || {
            let (sender, receiver) = watch::channel(None);
            (receiver, spawn(follow(self.client.clone(), sender)))
        };
        self.names.get_or_init(start).0.clone()
    }
}

fn lacks(names: &Names, kind: Kind) -> bool {
    let is_built_in = !kind.group().contains('.') || kind.group().ends_with(".k8s.io");
    !is_built_in && names.as_ref().is_some_and(|names| !names.contains(&format!("{}.{}", kind.plural, kind.group())))
}

/// Ends if we may not watch CRDs.
async fn follow(client: Client, names: watch::Sender<Names>) {
    let api = Api::<PartialObjectMeta<CustomResourceDefinition>>::all(client);
    let mut events = pin!(watcher(api, watcher::Config::default().page_size(PAGE)).default_backoff());
    let mut known = HashSet::new();
    while let Some(event) = events.next().await {
        match event {
            Ok(watcher::Event::Init) => known.clear(),
            Ok(watcher::Event::InitApply(crd)) => drop(known.insert(crd.name_any())),
            Ok(watcher::Event::InitDone) => drop(names.send_replace(Some(known.clone()))),
            Ok(watcher::Event::Apply(crd)) => {
                known.insert(crd.name_any());
                names.send_replace(Some(known.clone()));
            }
            Ok(watcher::Event::Delete(crd)) => {
                known.remove(&crd.name_any());
                names.send_replace(Some(known.clone()));
            }
            Err(watcher::Error::InitialListFailed(error) | watcher::Error::WatchStartFailed(error))
                if code(&error) == Some(403) =>
            {
                break;
            }
            // The watcher goes on from where it was, or lists again.
            Err(error) => tracing::debug!(%error, "cannot watch the CRDs; trying again"),
        }
    }
    names.send_replace(None);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nothing_waits_for_the_crd_of_a_built_in_kind() {
        let none = Some(HashSet::new());
        assert!(lacks(&none, Kind::POOL) && !lacks(&None, Kind::POOL));
        assert!(!lacks(&none, Kind::POD) && !lacks(&none, Kind::RUNTIME_CLASS));
    }
}
