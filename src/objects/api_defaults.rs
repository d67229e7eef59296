//! The fields that the API server fills in every pod before it calls any webhook.

use serde_json::{Value, json};

use super::{image::Reference, pod::Pod};
use crate::json::{Json, Path};

/// In a pod's spec.
pub(crate) const IN_SPEC: [&str; 7] = [
    "dnsPolicy",
    "enableServiceLinks",
    "restartPolicy",
    "schedulerName",
    "serviceAccountName",
    "terminationGracePeriodSeconds",
    "tolerations",
];
pub(crate) const IN_CONTAINER: [&str; 3] = ["imagePullPolicy", "terminationMessagePath", "terminationMessagePolicy"];

/// Every pod tolerates these for five minutes, unless it says otherwise.
const TAINTS: [&str; 2] = ["node.kubernetes.io/not-ready", "node.kubernetes.io/unreachable"];

pub(crate) fn fill(pod: &mut Pod) {
    let alias = pod.spec_view().get("serviceAccount").as_str().filter(|name| !name.is_empty());
    let account = json!(alias.unwrap_or("default"));
    fill_field(pod, "spec.serviceAccountName".into(), account);
    fill_field(pod, "spec.enableServiceLinks".into(), json!(true));
    fill_template(pod);
    for taint in TAINTS {
        if !pod.spec_view().get("tolerations").items().any(|toleration| tolerates(toleration, taint)) {
            let toleration =
                json!({"key": taint, "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 300});
            pod.push("spec.tolerations", toleration);
        }
    }
}

/// Those that the template of a built-in kind gets too.
pub(crate) fn fill_template(pod: &mut Pod) {
    let in_spec = [
        ("dnsPolicy", json!("ClusterFirst")),
        ("restartPolicy", json!("Always")),
        ("schedulerName", json!("default-scheduler")),
        ("terminationGracePeriodSeconds", json!(30)),
    ];
    for (field, value) in in_spec {
        fill_field(pod, Path::from("spec").key(field), value);
    }
    let containers: Vec<_> = pod.containers().map(|own| (own.path(), pull_policy(own.image()))).collect();
    for (container, policy) in containers {
        for (field, value) in IN_CONTAINER.into_iter().zip([policy, "/dev/termination-log", "File"]) {
            fill_field(pod, container.clone().key(field), value.into());
        }
    }
}

/// To Go, an empty string is no value.
fn fill_field(pod: &mut Pod, path: Path, value: Value) {
    if pod.at(&path).is_null() || pod.at(&path).as_str() == Some("") {
        pod.set(path, value);
    }
}

fn tolerates(toleration: Json<'_>, taint: &str) -> bool {
    ["", taint].contains(&toleration.get("key").text()) && ["", "NoExecute"].contains(&toleration.get("effect").text())
}

fn pull_policy(image: &str) -> &'static str {
    let is_latest = |image: Reference<'_>| image.tag.map_or(image.digest.is_none(), |tag| tag == "latest");
    if Reference::parse(image).is_ok_and(is_latest) { "Always" } else { "IfNotPresent" }
}
