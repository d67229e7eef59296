//! Whether a quota is a hard limit on all that it names, as its Ready condition.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use serde_json::json;

use super::{inventory::Items, plugin::NAME, resource::SandboxQuota};
use crate::{
    cluster,
    crds::policy::FailurePolicy,
    engine::Manager,
    objects::{ENFORCE_LABEL, Enforcement, Kind, excluded_namespaces},
    workloads::Scope,
};

/// How many namespaces a message names.
const NAMED: usize = 5;

/// A reason, and a message.
type Gap = (&'static str, String);

pub(super) fn ready(
    quota: &SandboxQuota,
    manager: &Manager,
    items: &Items,
    home: &str,
    is_registered: bool,
) -> Option<Condition> {
    let mut gaps = Vec::new();
    if !is_registered {
        gaps.push(("NotRegistered", "poolgate's webhooks are not registered, so nothing is refused".to_owned()));
    }
    gaps.extend(quota.families().into_iter().filter_map(|name| gap(quota, name, manager, items, home)));
    let conditions = quota.status.as_ref().map(|status| &status.conditions);
    let object = json!({"metadata": {"generation": quota.metadata.generation}, "status": {"conditions": conditions}});
    let ready = match gaps.first() {
        Some((reason, _)) => {
            let messages: Vec<_> = gaps.iter().map(|(_, message)| message.as_str()).collect();
            cluster::condition(&object, "Ready", false, reason, &messages.join(". "))
        }
        None => cluster::condition(&object, "Ready", true, "Enforced", "every workload that it names is held to it"),
    };
    serde_json::from_value(ready).ok()
}

fn gap(quota: &SandboxQuota, name: &str, manager: &Manager, items: &Items, home: &str) -> Option<Gap> {
    let chain = &manager.chain;
    let family = match chain.workloads.named(name) {
        Ok(family) => family,
        Err(fault) => return Some(("UnknownWorkload", format!("spec.workloads has an {fault}"))),
    };
    if family.scope == Scope::None {
        return Some(("OutOfScope", format!("{name} has the scope none, so none of it is refused")));
    }
    if let Some(kind) = items.kinds.values().find(|kind| kind.family == name && kind.is_forbidden) {
        let resource = format!("{}.{}", kind.kind.plural, kind.kind.group());
        return Some(("Forbidden", format!("{name} cannot be counted until poolgate may list and watch {resource}")));
    }
    if family.scope == Scope::Enforced {
        let left_out = unenforced_namespaces(quota, manager, home);
        if !left_out.is_empty() {
            let more = left_out.len().saturating_sub(NAMED);
            let mut names = left_out[..left_out.len() - more].join(", ");
            if more > 0 {
                names += &format!(" and {more} more");
            }
            let message =
                format!("{name} is counted but not refused in namespaces without {ENFORCE_LABEL}=true: {names}");
            return Some(("OutOfScope", message));
        }
    }
    let is_enforced = chain.entries.iter().any(|entry| entry.name == NAME && entry.enforces(&family));
    if !(is_enforced && chain.failure_policy == FailurePolicy::Fail) {
        let message = format!(
            "{name} is not held to the limit, which takes failurePolicy Fail, and {NAME} in mode enforce for it"
        );
        return Some(("NotEnforced", message));
    }
    None
}

fn unenforced_namespaces(quota: &SandboxQuota, manager: &Manager, home: &str) -> Vec<String> {
    let excluded = excluded_namespaces(home);
    let mut namespaces = manager.handle().cache().list(Kind::NAMESPACE, None);
    namespaces.retain(|namespace| {
        quota.selects_namespace(namespace.labels())
            && Enforcement::of(namespace.labels()).is_none()
            && !excluded.contains(&namespace.name())
    });
    namespaces.iter().map(|namespace| namespace.name().to_owned()).collect()
}
