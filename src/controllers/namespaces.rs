//! Reports each namespace whose enforce label has a value that means nothing, in the log and in an Event.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use kube::Client;
use tokio::time::sleep;

use crate::{
    cluster::Reporter,
    objects::{ENFORCE_LABEL, Enforcement, Kind},
    store::Cache,
};

const PAUSE: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub(crate) struct NamespaceLabels {
    pub client: Client,
    pub cache: Arc<Cache>,
}

impl NamespaceLabels {
    pub async fn run(self) {
        let reporter = Reporter::new(&self.client);
        let mut changes = self.cache.changes(Kind::NAMESPACE);
        let mut reported = BTreeSet::new();
        loop {
            let before = std::mem::take(&mut reported);
            for namespace in self.cache.list(Kind::NAMESPACE, None) {
                let value = namespace.labels().get(ENFORCE_LABEL).map(String::as_str);
                let Some(warning) = Enforcement::warning(value) else { continue };
                let report = (namespace.uid().to_owned(), warning.clone());
                if !before.contains(&report) {
                    tracing::warn!(namespace = namespace.name(), "{warning}");
                    reporter.warning(&Kind::NAMESPACE.resource(), &namespace, "UnknownLabelValue", &warning).await;
                }
                reported.insert(report);
            }
            sleep(PAUSE).await;
            if changes.changed().await.is_err() {
                return;
            }
        }
    }
}
