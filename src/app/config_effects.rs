//! Tells the controllers when the config in force comes to mean something else, though its file is the same.
//!
//! An exemption that expires, or a namespace that a `match` comes to select, can change a price and a report.

use std::{collections::HashMap, sync::Arc, time::Duration};

use k8s_openapi::jiff::Timestamp;
use tokio::{sync::watch, time::timeout};

use crate::{
    engine::Manager,
    framework::{Hook, Phase},
    metrics::METRICS,
    objects::Kind,
};

const PERIOD: Duration = Duration::from_secs(1);

pub(super) async fn run(sender: watch::Sender<Arc<Manager>>) {
    let mut changes = sender.subscribe();
    loop {
        let manager = changes.borrow_and_update().clone();
        publish_expiries(&manager);
        let mut namespaces = manager.handle().cache().changes(Kind::NAMESPACE);
        let expired = count_expired(&manager);
        let mut selections = select(&manager);
        while timeout(PERIOD, changes.changed()).await.is_err() {
            let mut has_changed = count_expired(&manager) != expired;
            if namespaces.has_changed().unwrap_or(false) {
                namespaces.mark_unchanged();
                let before = std::mem::replace(&mut selections, select(&manager));
                has_changed |= before.iter().any(|(name, old)| selections.get(name).is_some_and(|new| new != old));
            }
            if has_changed {
                sender.send_modify(|_| {});
            }
        }
    }
}

fn publish_expiries(manager: &Manager) {
    METRICS.exemption_expiry.clear();
    for (plugin, exemption) in manager.chain.exemptions() {
        let Some(time) = exemption.expiry() else { continue };
        let labels = [("plugin", plugin.to_owned()), ("exemption", exemption.path.clone())];
        METRICS.exemption_expiry.get_or_create(&labels).set(time.as_second());
    }
}

fn count_expired(manager: &Manager) -> usize {
    let now = Timestamp::now();
    manager.chain.exemptions().filter(|(_, exemption)| exemption.has_expired(now)).count()
}

/// For each namespace, which of the entries that can change a price select it.
fn select(manager: &Manager) -> HashMap<String, Vec<bool>> {
    let mut selections = HashMap::<_, Vec<_>>::new();
    let editors = manager.chain.entries.iter().filter(|entry| entry.hooks.has(Phase::Mutate, Hook::CreatePod));
    for selector in editors.filter_map(|entry| entry.scope.namespace_selector.as_ref()) {
        for namespace in manager.handle().cache().list(Kind::NAMESPACE, None) {
            selections.entry(namespace.name().to_owned()).or_default().push(selector.matches(namespace.labels()));
        }
    }
    selections
}
