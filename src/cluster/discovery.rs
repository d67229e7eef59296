//! Asks the API server what a kind's resource is called, and whether it has namespaces.

use std::collections::HashMap;

use kube::{
    Client,
    core::{ApiResource, GroupVersionKind},
    discovery::{Scope, pinned_kind},
};
use parking_lot::Mutex;

use super::error::{code, describe, found};
use crate::objects::{Kind, is_path_segment};

pub(crate) struct Discovery {
    pub client: Client,
    /// Only what was found is remembered, so a CRD that appears later is picked up.
    known: Mutex<HashMap<(String, String), (ApiResource, bool)>>,
}

impl Discovery {
    pub fn new(client: Client) -> Self {
        Self { client, known: Mutex::default() }
    }

    /// The resource, and whether it is namespaced.
    pub async fn resolve(&self, api_version: &str, kind: &str) -> Result<(ApiResource, bool), String> {
        let key = (api_version.to_owned(), kind.to_owned());
        if let Some(found) = self.known.lock().get(&key) {
            return Ok(found.clone());
        }
        let unknown = || format!("the cluster has no kind {kind:?} in {api_version:?}");
        let (group, version) = api_version.split_once('/').unwrap_or(("", api_version));
        if version.is_empty() || !is_path_segment(group) || !is_path_segment(version) {
            return Err(unknown());
        }
        let found = match pinned_kind(&self.client, &GroupVersionKind::gvk(group, version, kind)).await {
            Ok((resource, capabilities)) => (resource, capabilities.scope == Scope::Namespaced),
            Err(kube::Error::Discovery(_)) => return Err(unknown()),
            Err(error) if code(&error) == Some(404) => return Err(unknown()),
            Err(error) => return Err(describe(&error)),
        };
        self.known.lock().insert(key, found.clone());
        Ok(found)
    }
}

/// Any user may ask. A list is no way to tell, since RBAC refuses it before the kind is looked for.
pub(crate) async fn is_served(client: &Client, kind: Kind) -> kube::Result<bool> {
    match pinned_kind(client, &GroupVersionKind::gvk(kind.group(), kind.version(), kind.name)).await {
        Err(kube::Error::Discovery(_)) => Ok(false),
        result => Ok(found(result)?.is_some()),
    }
}
