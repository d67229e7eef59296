//! Fills a cache once, with its user's own rights, for a command that does not stay to watch.

use futures::TryStreamExt;
use kube::{Client, api::ListParams};

use super::{
    error::{code, describe},
    requests::{api, list_pages},
};
use crate::{
    objects::{Kind, is_cluster_scoped},
    store::{Cache, Reach, Update},
};

/// What reads these knows of [`Reach`]. Any other kind that may not be listed is read live, and fails there.
const OPTIONAL: [Kind; 12] = [
    Kind::POD,
    Kind::LIMIT_RANGE,
    Kind::RESOURCE_QUOTA,
    Kind::QUOTA,
    Kind::NODE,
    Kind::RUNTIME_CLASS,
    Kind::PRIORITY_CLASS,
    Kind::VOLUME_CLAIM,
    Kind::STORAGE_CLASS,
    Kind::DEVICE_CLAIM,
    Kind::DEVICE_TEMPLATE,
    Kind::DEVICE_CLASS,
];

/// A kind that may not be listed everywhere is listed in `namespace`.
pub(crate) async fn load(client: &Client, cache: &Cache, namespace: &str) -> Result<(), String> {
    for kind in cache.pending() {
        if list(client, cache, kind, "").await? || !OPTIONAL.contains(&kind) {
            continue;
        }
        let is_namespaced = !is_cluster_scoped(kind.api_version, kind.name);
        if is_namespaced && list(client, cache, kind, namespace).await? {
            cache.set_reach(kind, Reach::Namespace);
        } else {
            cache.set_reach(kind, Reach::Nothing);
        }
    }
    cache.forget_pending();
    Ok(())
}

/// Returns whether that is allowed.
async fn list(client: &Client, cache: &Cache, kind: Kind, namespace: &str) -> Result<bool, String> {
    cache.update(kind, Update::Listing);
    let pages = list_pages(api(client, &kind.resource(), namespace), ListParams::default()).try_for_each(|page| {
        page.into_iter().for_each(|object| cache.update(kind, Update::Put(object)));
        std::future::ready(Ok(()))
    });
    match pages.await {
        Ok(()) => cache.update(kind, Update::Listed),
        Err(error) if code(&error) == Some(403) => return Ok(false),
        Err(error) => return Err(format!("cannot list {}: {}", kind.plural, describe(&error))),
    }
    Ok(true)
}
