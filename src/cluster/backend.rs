//! Live reads, for what a cache cannot answer.

use async_trait::async_trait;
use futures::{Stream, TryStreamExt, stream};
use kube::{Api, Client, api::ListParams};
use tokio::time::Instant;

use super::{
    api,
    error::{code, describe, found},
    ledger::Ledger,
    watch::PAGE,
};
use crate::{
    framework::{Backend, Cause, LedgerError},
    objects::{Kind, Stored, quota::Claim},
    store::{Cache, Update},
};

pub(crate) struct Live {
    client: Client,
    ledger: Ledger,
}

impl Live {
    pub fn new(client: Client) -> Self {
        Self { ledger: Ledger::start(client.clone()), client }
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

    async fn reserve(&self, claim: Claim, deadline: Instant) -> Result<(), LedgerError> {
        self.ledger.reserve(claim, deadline).await
    }
}

/// A consistent listing, a page at a time. A kind that the API server does not know has no objects.
pub(crate) fn list_pages(api: Api<Stored>, params: ListParams) -> impl Stream<Item = kube::Result<Vec<Stored>>> {
    stream::try_unfold(Some(params.limit(PAGE)), move |params| {
        let api = api.clone();
        async move {
            let Some(params) = params else { return Ok(None) };
            match api.list(&params).await {
                Ok(page) => {
                    let next = page.metadata.continue_.filter(|token| !token.is_empty());
                    Ok(Some((page.items, next.map(|token| params.continue_token(&token)))))
                }
                Err(error) if code(&error) == Some(404) => Ok(None),
                Err(error) => Err(error),
            }
        }
    })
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
