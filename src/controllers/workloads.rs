//! Says which kinds of workload cannot be read, before a review finds that out.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use kube::{Client, api::ListParams};
use tokio::{sync::watch, time::timeout};

use crate::{
    cluster,
    cluster::{Definitions, discovery::is_served},
    engine::Manager,
    metrics::METRICS,
    workloads::WorkloadKind,
};

const PERIOD: Duration = Duration::from_secs(600);

#[derive(Clone)]
pub(crate) struct WorkloadAccess {
    pub client: Client,
    pub definitions: Definitions,
    pub manager: watch::Receiver<Arc<Manager>>,
}

#[derive(Clone, Copy, PartialEq)]
enum Access {
    Readable,
    MissingCrd,
    Forbidden,
}

/// The series go when the leadership does.
struct Series;

impl Drop for Series {
    fn drop(&mut self) {
        METRICS.workloads_unavailable.clear();
    }
}

impl WorkloadAccess {
    pub async fn run(mut self) {
        let _series = Series;
        let mut known = BTreeMap::new();
        loop {
            let manager = self.manager.borrow_and_update().clone();
            let (mut found, mut reported) = (BTreeMap::new(), BTreeMap::new());
            for family in manager.chain.workloads.families() {
                for versions in family.versions() {
                    let kind = versions[0].kind();
                    let resource = format!("{}.{}", kind.plural, kind.group());
                    let before = known.get(&resource).copied();
                    let Some(access) = self.access(versions, before).await.or(before) else { continue };
                    // No cluster has all of the catalogue.
                    if !(family.is_from_catalogue && access == Access::MissingCrd) {
                        if before != Some(access) {
                            announce(family.name, &resource, access);
                        }
                        reported.insert(resource.clone(), access);
                    }
                    found.insert(resource, access);
                }
            }
            publish(&reported);
            known = found;
            if let Ok(Err(_)) = timeout(PERIOD, self.manager.changed()).await {
                return;
            }
        }
    }

    /// `None` if the API server did not say.
    async fn access(&self, versions: &[Arc<WorkloadKind>], before: Option<Access>) -> Option<Access> {
        if before == Some(Access::MissingCrd) && self.definitions.lack(versions[0].kind()) {
            return before;
        }
        for workload in versions {
            let api = cluster::api(&self.client, &workload.kind().resource(), "");
            match api.list_metadata(&ListParams::default().limit(1)).await.map_err(|error| cluster::code(&error)) {
                Ok(_) => return Some(Access::Readable),
                Err(Some(403)) if is_served(&self.client, workload.kind()).await.ok()? => {
                    return Some(Access::Forbidden);
                }
                Err(Some(403 | 404)) => {}
                Err(_) => return None,
            }
        }
        Some(Access::MissingCrd)
    }
}

fn announce(workload: &str, resource: &str, access: Access) {
    match access {
        Access::Readable => {}
        Access::MissingCrd => tracing::info!(workload, resource, "this kind of workload is not installed"),
        Access::Forbidden => tracing::warn!(
            workload,
            resource,
            "this kind of workload may not be read, so its scales and references are not judged; grant get and list"
        ),
    }
}

fn publish(found: &BTreeMap<String, Access>) {
    METRICS.workloads_unavailable.clear();
    for (resource, access) in found {
        let cause = match access {
            Access::Readable => continue,
            Access::MissingCrd => "missing-crd",
            Access::Forbidden => "forbidden",
        };
        METRICS.workloads_unavailable.get_or_create(&[("resource", resource.clone()), ("cause", cause.into())]).set(1);
    }
}
