//! Keeps the inventory in step with the cluster, on every replica. It watches only the kinds that some quota needs.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use k8s_openapi::jiff::Timestamp;
use kube::Client;
use tokio::{
    sync::{mpsc, watch},
    time::sleep,
};

use super::kind_watch::KindWatch;
use crate::{
    cluster,
    cluster::{Definitions, Task},
    engine::Manager,
    objects::Kind,
    quota::{
        inventory::{Kinds, kind_key},
        state::{Quotas, State},
    },
    scheduling,
    store::Cache,
};

/// How often it looks for workloads that have expired, and for pods whose grace period has run out.
const TICK: Duration = Duration::from_millis(500);

#[derive(Clone)]
pub(crate) struct InventoryWatcher {
    pub client: Client,
    pub definitions: Definitions,
    pub manager: watch::Receiver<Arc<Manager>>,
}

struct Running {
    versions: Vec<Kind>,
    /// Takes the namespaces to price again.
    reprice: mpsc::UnboundedSender<String>,
    _task: Task,
}

impl InventoryWatcher {
    pub async fn run(mut self) {
        let quotas = Quotas::of(self.manager.borrow().handle().cache());
        let (has_work, mut specs) = {
            let signals = &quotas.lock().signals;
            (signals.watcher.clone(), signals.specs.subscribe())
        };
        let mut watches = BTreeMap::new();
        self.manager.mark_changed();
        loop {
            tokio::select! {
                biased;
                Ok(()) = self.manager.changed() => {
                    let mut state = quotas.lock();
                    state.inventory.kinds.describe(&self.manager.borrow().chain.workloads);
                    state.reprice("");
                    self.start_and_stop(&mut watches, &mut state, &quotas);
                    state.recount();
                }
                Ok(()) = specs.changed() => self.start_and_stop(&mut watches, &mut quotas.lock(), &quotas),
                () = has_work.notified() => {}
                () = sleep(TICK) => {}
            }
            let mut state = quotas.lock();
            for namespace in std::mem::take(&mut state.repriced) {
                watches.values().for_each(|watch| drop(watch.reprice.send(namespace.clone())));
            }
            want_claims(&mut state, self.manager.borrow().handle().cache());
            let mut touched = BTreeSet::new();
            state.inventory.advance(Timestamp::now(), &mut touched);
            state.touch(touched);
            if state.counter.is_behind() {
                scheduling::blocking(|| state.count());
            }
        }
    }

    /// Waits until the kinds of every quota have been listed, or given up on.
    pub async fn synced(&self) {
        let quotas = Quotas::of(self.manager.borrow().handle().cache());
        let is_listed = |state: &State| {
            let kinds = &state.inventory.kinds;
            let is_described = kinds.iter().any(|(_, kind)| kind.is_workload);
            is_described && state.directory.quotas().all(|quota| kinds.are_listed_for(quota))
        };
        while !is_listed(&quotas.lock()) {
            sleep(TICK / 25).await;
        }
    }

    fn start_and_stop(&self, watches: &mut BTreeMap<String, Running>, state: &mut State, quotas: &Arc<Quotas>) {
        let manager = self.manager.borrow().clone();
        let needed = state.directory.quotas().flat_map(|quota| state.inventory.kinds.needed_by(quota));
        let needed: BTreeSet<_> = needed.map(|(key, _)| key.to_owned()).collect();
        let all = manager.chain.workloads.families().flat_map(|family| family.versions());
        let mut wanted: BTreeMap<_, Vec<_>> = all
            .map(|versions| (kind_key(versions[0].kind()), versions.iter().map(|version| version.kind()).collect()))
            .collect();
        wanted.retain(|key, _| needed.contains(key));

        for (key, _) in watches.extract_if(.., |key, watch| wanted.get(key) != Some(&watch.versions)) {
            state.forget_kind(&key);
        }
        for (key, versions) in wanted {
            watches.entry(key.clone()).or_insert_with(|| {
                let (reprice, requests) = mpsc::unbounded_channel();
                let watch = KindWatch {
                    client: self.client.clone(),
                    definitions: self.definitions.clone(),
                    manager: self.manager.clone(),
                    quotas: quotas.clone(),
                    key,
                    versions: versions.clone(),
                    reprice: reprice.downgrade(),
                };
                Running { versions, reprice, _task: cluster::spawn(watch.run(requests)) }
            });
        }
    }
}

/// Has the cache watch the claims that some quota counts, and notes those that may not be listed.
fn want_claims(state: &mut State, cache: &Cache) {
    for kind in state.directory.quotas().flat_map(|quota| Kinds::of_claims(quota)).collect::<BTreeSet<_>>() {
        if !cache.is_synced(kind) {
            cache.want_if_allowed(kind);
        }
        let is_unreadable = cache.is_waived(kind);
        if std::mem::replace(&mut state.inventory.kinds.cached(kind).is_unreadable, is_unreadable) != is_unreadable {
            state.recount();
        }
    }
}
