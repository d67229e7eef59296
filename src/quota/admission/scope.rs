//! Finds whether any quota covers a request's namespace, which may have been created a moment ago.

use std::sync::Arc;

use crate::{
    framework::{Context, Error},
    objects::Kind,
    quota::state::Quotas,
};

/// `None` if no quota covers the namespace.
pub(super) async fn quotas_of(cx: &mut Context<'_>) -> Result<Option<Arc<Quotas>>, Error> {
    let (handle, namespace) = (cx.handle(), cx.namespace());
    let cache = handle.cache();
    if cache.len(Kind::QUOTA) == 0 {
        return Ok(None);
    }
    let quotas = Quotas::of(cache);
    let is_known = {
        let state = quotas.lock();
        state.replica.is_some() && state.directory.namespace_version(namespace).is_some()
    };
    let stored = if is_known { None } else { handle.stored(Kind::NAMESPACE, "", namespace).await? };
    let mut state = quotas.lock();
    if state.replica.is_none() {
        state.load_quotas(&cache.list(Kind::QUOTA, None));
        state.set_namespace(namespace, stored.as_deref());
    } else if stored.is_some() && state.directory.namespace_version(namespace).is_none() {
        state.set_namespace(namespace, stored.as_deref());
        state.load_pods(cache, namespace);
    }
    let has_selector = || state.directory.quotas().any(|quota| quota.namespace_selector().is_some());
    if cache.is_offline() && stored.is_none() && has_selector() {
        cx.warn(format!("no Namespace {namespace} is among the objects, so it has no labels for a quota to select"));
    }
    for (quota, _) in state.directory.quotas_of(namespace).filter(|_| cache.is_offline()) {
        for (_, fault) in quota.spec.unknown_keys() {
            cx.warn(format!("SandboxQuota {}: {fault}", quota.name));
        }
    }
    let is_covered = state.directory.is_covered(namespace);
    drop(state);
    Ok(is_covered.then_some(quotas))
}
