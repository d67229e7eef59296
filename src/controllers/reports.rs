//! Keeps an OpenReports Report for each workload that the config in force objects to.
//!
//! It judges one workload at a time, as `scan` does, and only while the Report CRD is installed.

mod index;
mod judged;
mod report;

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use futures::future::select_all;
use kube::{Client, runtime::watcher};
use tokio::sync::watch;

use self::{
    index::{Index, Objects},
    judged::{INPUTS, Judged, RETRY},
    report::{Contents, KIND, LABEL},
};
use crate::{
    cluster::{Backoff, NAME, Outputs, Write},
    engine::Manager,
    json::text,
    objects::{Key, Kind, Stored},
};

const PAUSE: Duration = Duration::from_millis(500);
/// In one pass.
const MAX_WRITES: usize = 250;

#[derive(Clone)]
pub(crate) struct ReportController {
    pub client: Client,
    pub manager: watch::Receiver<Arc<Manager>>,
    /// poolgate's own namespace.
    pub home: String,
}

impl ReportController {
    pub async fn run(mut self) {
        let outputs = Outputs::start(&self.client, KIND, watcher::Config::default().labels(&format!("{LABEL}={NAME}")));
        loop {
            let _ = outputs.subscribe().wait_for(Option::is_some).await;
            let manager = self.manager.borrow_and_update().clone();
            tokio::select! {
                () = follow(&self.client, &manager, &outputs, &self.home) => {}
                changed = self.manager.changed() => if changed.is_err() { return },
            }
        }
    }
}

/// For one config. Returns if the CRD goes.
async fn follow(client: &Client, manager: &Arc<Manager>, outputs: &Outputs, home: &str) {
    let cache = manager.handle().cache();
    cache.want(Kind::NAMESPACE);
    cache.synced().await;
    let mut inputs = INPUTS.map(|kind| cache.changes(kind));
    let mut index = Index::start(client, manager);
    let mut reports = outputs.subscribe();
    let mut judged = Judged::default();
    let mut backoff = Backoff::new("reports");
    loop {
        inputs.iter_mut().for_each(watch::Receiver::mark_unchanged);
        let objects = index.objects.borrow_and_update().clone();
        let has_unjudged = judged.update(manager, &objects, home).await;
        let Some(current) = reports.borrow_and_update().clone() else { return };
        let writes: Vec<_> = differences(manager, &objects, &judged, &current).take(MAX_WRITES).collect();
        let due = if has_unjudged || writes.len() == MAX_WRITES { Duration::ZERO } else { RETRY };
        backoff.run(outputs.write(writes)).await;
        let change = async {
            tokio::select! {
                _ = reports.changed() => {}
                Ok(()) = index.objects.changed() => {}
                _ = select_all(inputs.iter_mut().map(|input| Box::pin(input.changed()))) => {}
            }
        };
        backoff.wait(PAUSE, Some(due), change).await;
    }
}

fn differences<'a>(
    manager: &'a Manager,
    objects: &'a Objects,
    judged: &'a Judged,
    reports: &'a BTreeMap<Key, Arc<Stored>>,
) -> impl Iterator<Item = Write> {
    let contents = |report: &Arc<Stored>| report.decode::<Contents>().unwrap_or_default();
    let changed =
        judged.0.iter().filter_map(move |(key, verdict)| match (verdict.report.as_ref()?, reports.get(key)) {
            (Some(wanted), Some(report)) if *contents(report) == *wanted => None,
            (Some(wanted), _) => Some(Write::Put(wanted.to_report(key))),
            (None, report) => report.map(|_| Write::Delete(key.clone())),
        });
    // A workload is not gone just because its kind has not been listed yet.
    let is_listed = move |report: &Arc<Stored>| {
        let scope = &contents(report).scope;
        let mut kinds = manager.chain.workloads.iter().map(|workload| workload.kind());
        kinds.all(|kind| kind.name != text(&scope["kind"]) || objects.contains_key(&kind))
    };
    let orphans = reports.iter().filter(move |(key, report)| !judged.0.contains_key(*key) && is_listed(report));
    changed.chain(orphans.map(|(key, _)| Write::Delete(key.clone())))
}
