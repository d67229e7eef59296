//! Keeps a SandboxQuotaView in each namespace that a quota selects.

mod plan;
mod resource;

use std::{sync::Arc, time::Duration};

use kube::{Client, runtime::watcher};
use tokio::time::Instant;

use self::plan::{Budgets, Inputs, Plan, Shares, plan};
pub(crate) use self::resource::{crd, load_views};
use super::state::Quotas;
use crate::{
    cluster::{Backoff, Outputs},
    objects::{Kind, excluded_namespaces},
    scheduling,
    store::Cache,
};

/// A burst of changes makes one write of a view.
const PAUSE: Duration = Duration::from_secs(1);
/// Between the passes of one large change.
const SHORT_PAUSE: Duration = Duration::from_millis(50);

#[derive(Clone)]
pub(crate) struct ViewController {
    pub client: Client,
    pub cache: Arc<Cache>,
    /// poolgate's own namespace.
    pub home: String,
}

impl ViewController {
    pub async fn run(self) {
        let state = Quotas::of(&self.cache);
        let mut counts = state.lock().signals.counts.subscribe();
        let outputs = Outputs::start(&self.client, Kind::QUOTA_VIEW, watcher::Config::default());
        let mut views = outputs.subscribe();
        let [mut quotas, mut namespaces] = [Kind::QUOTA, Kind::NAMESPACE].map(|kind| self.cache.changes(kind));
        let mut budgets = Budgets::default();
        let mut backoff = Backoff::new("quota-views");
        loop {
            counts.mark_unchanged();
            quotas.mark_unchanged();
            namespaces.mark_unchanged();
            let current = views.borrow_and_update().clone();
            let mut next = Plan::default();
            if let Some(views) = current.filter(|_| self.is_listed()) {
                let mut namespaces = self.cache.list(Kind::NAMESPACE, None);
                let excluded = excluded_namespaces(&self.home);
                namespaces.retain(|namespace| !excluded.contains(&namespace.name()));
                let quotas = &self.cache.list(Kind::QUOTA, None);
                next = scheduling::blocking(|| {
                    let counts = &Shares::of_all(&state.lock());
                    plan(
                        &Inputs { quotas, counts, namespaces: &namespaces, views: &views },
                        &mut budgets,
                        Instant::now(),
                    )
                });
            }
            let pause = if next.is_full() { SHORT_PAUSE } else { PAUSE };
            backoff.run(outputs.write(next.writes)).await;
            let change = async {
                tokio::select! {
                    _ = views.changed() => {}
                    _ = quotas.changed() => {}
                    _ = namespaces.changed() => {}
                    _ = counts.changed() => {}
                }
            };
            backoff.wait(pause, next.has_more.then_some(Duration::ZERO), change).await;
        }
    }

    fn is_listed(&self) -> bool {
        [Kind::QUOTA, Kind::NAMESPACE].into_iter().all(|kind| self.cache.is_synced(kind))
    }
}
