//! How one ManagedResource is doing: its status, its events and its metric series.

use std::{sync::Arc, time::Duration};

use serde_json::json;
use tokio::time::timeout;

use super::{fault::Fault, shared::Shared};
use crate::{
    cluster,
    cluster::{condition, write_status},
    controllers::task_per_object::Latest,
    metrics::{METRICS, Named},
    objects::{Kind, Stored},
};

const WRITE: Duration = Duration::from_secs(10);

/// Its series go when it is dropped.
pub(super) struct StatusWriter {
    pub shared: Arc<Shared>,
    pub latest: Latest,
    label: Named<1>,
    status: &'static str,
}

impl StatusWriter {
    pub fn new(shared: Arc<Shared>, latest: Latest) -> Self {
        let (namespace, name) = latest.borrow().key();
        Self { shared, latest, label: [("resource", format!("{namespace}/{name}"))], status: "" }
    }

    pub fn resource(&self) -> Arc<Stored> {
        self.latest.borrow().clone()
    }

    /// Counts and logs a failure, and records it as an event. Its message may quote objects, so it
    /// is not logged.
    pub async fn raise(&self, fault: &Fault) {
        let kind = fault.kind.as_str();
        METRICS.managed_errors.get_or_create(&[("type", kind)]).inc();
        tracing::warn!(resource = self.label[0].1, error = kind, "a ManagedResource failed; see its events");
        self.shared.reporter.warning(&Kind::MANAGED.resource(), &self.resource(), kind, &fault.message).await;
    }

    /// Returns whether the status is now as it should be.
    pub async fn show(&mut self, fault: Option<&Fault>) -> bool {
        let status = fault.map_or("Ready", |fault| fault.kind.as_str());
        if self.status != status {
            METRICS.managed_status.remove(&self.series());
        }
        self.status = status;
        METRICS.managed_status.get_or_create(&self.series()).set(1);

        let Ok(object) = self.resource().object() else { return true };
        let ready = condition(
            object.json(),
            "Ready",
            fault.is_none(),
            status,
            fault.map_or("the last render was applied", |fault| &fault.message),
        );
        let fields = json!({"status": status, "conditions": [ready]});
        let write = write_status(&self.shared.client, Kind::MANAGED, object.json(), fields);
        let error = match timeout(WRITE, write).await {
            Ok(Ok(_)) => return true,
            Ok(Err(error)) => cluster::describe(&error),
            Err(elapsed) => elapsed.to_string(),
        };
        METRICS.reconcile_errors.get_or_create(&[("controller", "managed-resources")]).inc();
        tracing::warn!(resource = self.label[0].1, error, "cannot write a ManagedResource's status; trying again");
        false
    }

    pub fn measure(&self, sizes: impl Iterator<Item = (usize, usize)>) {
        let (objects, bytes) = sizes.fold((0, 0), |sum, size| (sum.0 + size.0, sum.1 + size.1));
        METRICS.managed_objects.get_or_create(&self.label).set(objects as i64);
        METRICS.managed_bytes.get_or_create(&self.label).set(bytes as i64);
    }

    fn series(&self) -> Named<2> {
        [self.label[0].clone(), ("status", self.status.to_owned())]
    }
}

impl Drop for StatusWriter {
    fn drop(&mut self) {
        METRICS.managed_status.remove(&self.series());
        METRICS.managed_objects.remove(&self.label);
        METRICS.managed_bytes.remove(&self.label);
    }
}
