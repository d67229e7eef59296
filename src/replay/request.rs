//! The review that a write of an object would bring.

use kube::core::{ApiResource, GroupVersionKind};
use serde_json::{Value, json};

use crate::{json::text, review::User, workloads::Workloads};

/// As the API server has a user that is impersonated: a ServiceAccount is in its own groups, unless some are given.
pub(crate) fn requester(name: Option<&str>, groups: &[String]) -> User {
    let mut groups = groups.to_vec();
    let name = name.unwrap_or("poolgate:check");
    let account = name.strip_prefix("system:serviceaccount:").and_then(|rest| rest.split_once(':'));
    if let Some((namespace, _)) = account.filter(|_| groups.is_empty()) {
        groups = vec!["system:serviceaccounts".into(), format!("system:serviceaccounts:{namespace}")];
    }
    if !groups.iter().any(|group| group == "system:authenticated") {
        groups.push("system:authenticated".into());
    }
    User { username: name.to_owned(), groups }
}

pub(crate) fn review(object: Value, old: Option<Value>, user: &User, workloads: &Workloads) -> Value {
    let api_version = text(&object["apiVersion"]);
    let (group, version) = api_version.split_once('/').unwrap_or(("", api_version));
    let kind = text(&object["kind"]);
    let plural = match workloads.by_kind(group, version, kind) {
        Some(workload) => workload.kind().plural.to_owned(),
        None => ApiResource::from_gvk(&GroupVersionKind::gvk(group, version, kind)).plural,
    };
    let namespace = text(&object["metadata"][if kind == "Namespace" { "name" } else { "namespace" }]);
    json!({"request": {
        "uid": "offline",
        "operation": if old.is_some() { "UPDATE" } else { "CREATE" },
        "kind": {"group": group, "version": version, "kind": kind},
        "resource": {"group": group, "version": version, "resource": plural},
        "name": text(&object["metadata"]["name"]),
        "namespace": namespace,
        "userInfo": {"username": user.username, "groups": user.groups},
        "dryRun": false,
        "object": object,
        "oldObject": old,
    }})
}
