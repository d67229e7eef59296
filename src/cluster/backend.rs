//! Live reads, for what a cache cannot answer.

use async_trait::async_trait;
use futures::TryStreamExt;
use kube::{Client, api::ListParams};

use super::{
    error::{describe, found},
    requests::{api, list_pages},
};
use crate::{
    framework::{Backend, Cause},
    objects::{Kind, Stored},
    store::{Cache, Update},
};

pub(crate) struct Live {
    client: Client,
}

impl Live {
    pub fn new(client: Client) -> Self {
        Self { client }
    }
}

#[async_trait]
impl Backend for Live {
    async fn get(&self, kind: Kind, namespace: &str, name: &str) -> Result<Option<Stored>, Cause> {
        found(api(&self.client, &kind.resource(), namespace).get(name).await).map_err(|error| describe(&error).into())
    }

    async fn list(&self, kind: Kind, namespace: Option<&str>, labels: &str) -> Result<Vec<Stored>, Cause> {
        let api = api(&self.client, &kind.resource(), namespace.unwrap_or_default());
        list_pages(api, ListParams::default().labels(labels))
            .try_concat()
            .await
            .map_err(|error| describe(&error).into())
    }
}

/// Fills `cache` once, for a command that does not stay to watch.
pub(crate) async fn load(client: &Client, cache: &Cache) -> Result<(), String> {
    for kind in cache.pending() {
        cache.update(kind, Update::Listing);
        let pages = list_pages(api(client, &kind.resource(), ""), ListParams::default()).try_for_each(|page| {
            page.into_iter().for_each(|object| cache.update(kind, Update::Put(object)));
            std::future::ready(Ok(()))
        });
        pages.await.map_err(|error| format!("cannot list {}: {}", kind.plural, describe(&error)))?;
        cache.update(kind, Update::Listed);
    }
    Ok(())
}
