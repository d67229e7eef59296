//! Passes on what the cache learns of quotas, namespaces, pods, claims and the defaults that set a price.

use std::sync::Arc;

use tokio::time::Instant;

use crate::{
    objects::{Classes, Kind, Stored},
    quota::{
        inventory::{Id, Node, PodClaim, Progress},
        resource::QuotaSnapshot,
        state::{Quotas, State, Write},
    },
    store::{Cache, Observer, Update},
};

/// Makes the quotas of this cache those of a replica. `home` is poolgate's own namespace.
pub(crate) fn observe(cache: &Cache, home: &str) {
    let quotas = Quotas::of(cache);
    quotas.serve(format!("{:016x}", fastrand::u64(..)), home);
    cache.set_observer(Box::new(quotas));
}

impl Observer for Arc<Quotas> {
    fn updated(&self, cache: &Cache, kind: Kind, update: &Update) {
        match (kind, update) {
            (Kind::QUOTA, _) => of_quota(&mut self.lock(), cache, update),
            (Kind::NAMESPACE, _) => of_namespace(&mut self.lock(), cache, update),
            (Kind::POD | Kind::VOLUME_CLAIM | Kind::DEVICE_CLAIM, _) => of_pod(&mut self.lock(), cache, kind, update),
            _ if Classes::KINDS.contains(&kind) => of_class(&mut self.lock(), cache, kind, update),
            (Kind::LIMIT_RANGE | Kind::RUNTIME_CLASS, Update::Put(object) | Update::Delete(object)) => {
                self.lock().reprice(object.namespace());
            }
            (Kind::LIMIT_RANGE | Kind::RUNTIME_CLASS, Update::Listed) => self.lock().reprice(""),
            _ => {}
        }
    }

    fn reached(&self, kind: Kind, version: u64) {
        match kind {
            Kind::NAMESPACE => self.lock().directory.progress.reached(version),
            _ if kind == Kind::POD || PodClaim::KINDS.contains(&kind) || Classes::KINDS.contains(&kind) => {
                self.lock().inventory.kinds.cached(kind).progress.reached(version);
            }
            _ => {}
        }
    }
}

fn of_quota(state: &mut State, cache: &Cache, update: &Update) {
    let changed = match update {
        Update::Listing => return,
        // A write of our own may have told us more than the watch has yet.
        Update::Put(new)
            if state
                .directory
                .quota(new.name())
                .is_some_and(|own| own.uid == new.uid() && own.version >= new.version()) =>
        {
            return;
        }
        Update::Put(new) => state.set_quota(new.name(), Some(QuotaSnapshot::of(new))),
        Update::Delete(old) => state.set_quota(old.name(), None),
        Update::Listed => Vec::from_iter(state.load_quotas(&cache.list(Kind::QUOTA, None))),
    };
    changed.iter().for_each(|namespace| state.load_pods(cache, namespace));
}

fn of_namespace(state: &mut State, cache: &Cache, update: &Update) {
    match update {
        Update::Listing => {}
        Update::Put(namespace) => put_namespace(state, cache, namespace),
        Update::Delete(namespace) => remove_namespace(state, cache, namespace.name()),
        Update::Listed => {
            let known = state.directory.namespaces().map(|(name, _)| name.to_owned());
            let gone: Vec<_> = known.filter(|name| cache.get(Kind::NAMESPACE, "", name).is_none()).collect();
            gone.iter().for_each(|name| remove_namespace(state, cache, name));
            state.recount();
        }
    }
    advance(&mut state.directory.progress, update);
}

fn put_namespace(state: &mut State, cache: &Cache, namespace: &Stored) {
    let name = namespace.name();
    let before = state.directory.enforcement(name);
    if state.set_namespace(name, Some(namespace)) {
        state.load_pods(cache, name);
    }
    // The plugins that edit pods run only where the policy is enforced.
    if state.directory.enforcement(name) != before {
        state.reprice(name);
    }
}

fn remove_namespace(state: &mut State, cache: &Cache, name: &str) {
    state.remove_namespace(name);
    state.load_pods(cache, name);
}

/// Or of a claim.
fn of_pod(state: &mut State, cache: &Cache, kind: Kind, update: &Update) {
    match update {
        Update::Listing => {}
        Update::Put(own) | Update::Delete(own) if state.directory.is_covered(own.namespace()) => {
            let node = match kind {
                Kind::POD => cache.pods().get(&own.key()).map(Node::Pod),
                _ => matches!(update, Update::Put(_)).then(|| state.claim(kind, &own.unparsed())),
            };
            let id = Id::new(own.namespace(), kind, own.name());
            state.apply(Write { id, uid: own.uid(), version: own.version(), node }, Instant::now());
        }
        Update::Put(_) | Update::Delete(_) => {}
        Update::Listed => {
            let namespaces: Vec<_> = state.directory.namespaces().map(|(name, _)| name.to_owned()).collect();
            namespaces.iter().for_each(|namespace| state.load_pods(cache, namespace));
            state.recount();
        }
    }
    advance(&mut state.inventory.kinds.cached(kind).progress, update);
}

fn of_class(state: &mut State, cache: &Cache, kind: Kind, update: &Update) {
    match update {
        Update::Listing => {}
        Update::Put(own) | Update::Delete(own) => state.set_class(kind, own, matches!(update, Update::Put(_))),
        Update::Listed => state.load_classes(cache),
    }
    advance(&mut state.inventory.kinds.cached(kind).progress, update);
}

fn advance(progress: &mut Progress, update: &Update) {
    match update {
        Update::Listing => progress.begin_listing(),
        Update::Put(object) | Update::Delete(object) => progress.saw(object.version()),
        Update::Listed => progress.end_listing(),
    }
}
