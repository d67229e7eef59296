//! Keeps a SandboxQuotaView in each namespace that a quota selects.

mod plan;
mod resource;

use std::{sync::Arc, time::Duration};

use kube::{Client, runtime::watcher};
use tokio::{sync::watch, time::Instant};

use self::plan::{Budgets, Inputs, Plan, plan};
pub(crate) use self::{
    plan::{Counts, Shares},
    resource::{crd, load_views},
};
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
    pub counts: watch::Receiver<Counts>,
}

impl ViewController {
    pub async fn run(mut self) {
        let outputs = Outputs::start(&self.client, Kind::QUOTA_VIEW, watcher::Config::default());
        let mut views = outputs.subscribe();
        let [mut quotas, mut namespaces] = [Kind::QUOTA, Kind::NAMESPACE].map(|kind| self.cache.changes(kind));
        let mut budgets = Budgets::default();
        let mut backoff = Backoff::new("quota-views");
        loop {
            quotas.mark_unchanged();
            namespaces.mark_unchanged();
            let current = views.borrow_and_update().clone();
            let mut next = Plan::default();
            if let Some(views) = current.filter(|_| self.is_listed()) {
                let mut namespaces = self.cache.list(Kind::NAMESPACE, None);
                let excluded = excluded_namespaces(&self.home);
                namespaces.retain(|namespace| !excluded.contains(&namespace.name()));
                let quotas = &self.cache.list(Kind::QUOTA, None);
                let counts = &self.counts.borrow_and_update();
                let inputs = Inputs { quotas, counts, namespaces: &namespaces, views: &views };
                next = scheduling::blocking(|| plan(&inputs, &mut budgets, Instant::now()));
            }
            let pause = if next.is_full() { SHORT_PAUSE } else { PAUSE };
            backoff.run(outputs.write(next.writes)).await;
            let change = async {
                tokio::select! {
                    _ = views.changed() => {}
                    _ = quotas.changed() => {}
                    _ = namespaces.changed() => {}
                    Ok(()) = self.counts.changed() => {}
                }
            };
            backoff.wait(pause, next.has_more.then_some(Duration::ZERO), change).await;
        }
    }

    fn is_listed(&self) -> bool {
        [Kind::QUOTA, Kind::NAMESPACE].into_iter().all(|kind| self.cache.is_synced(kind))
    }
}
