//! Requests for objects of any kind, which stay JSON text.

use futures::{Stream, stream};
use kube::{
    Api, Client,
    api::{DeleteParams, ListParams, Preconditions},
    core::{ApiResource, Request},
};

use super::error::code;
use crate::objects::Stored;

/// The name of the Lease, of both webhook configurations, and of our field manager.
pub(crate) const NAME: &str = "poolgate";

/// An empty `namespace` stands for all of them, or for a cluster-scoped kind.
pub(crate) fn api(client: &Client, resource: &ApiResource, namespace: &str) -> Api<Stored> {
    match namespace {
        "" => Api::all_with(client.clone(), resource),
        namespace => Api::namespaced_with(client.clone(), namespace, resource),
    }
}

/// Returns what the API server answered, which is the object or a Status. kube's own `delete` tries to
/// tell those apart in a way that an unparsed object does not allow.
pub(crate) async fn delete(
    client: &Client,
    api: &Api<Stored>,
    name: &str,
    params: &DeleteParams,
) -> kube::Result<Stored> {
    client.request(Request::new(api.resource_url()).delete(name, params).map_err(kube::Error::BuildRequest)?).await
}

/// Makes a deletion fail if the name has gone to another object, or if this one is past `version`.
pub(crate) fn only(uid: &str, version: Option<String>) -> DeleteParams {
    DeleteParams::default().preconditions(Preconditions { uid: Some(uid.to_owned()), resource_version: version })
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

/// A page is held whole while it is read: this many pods are about a megabyte.
pub(super) const PAGE: u32 = 100;
