//! The review that the benchmarks send: a sandbox pod, as the API server would pass it on.

use serde_json::{Value, json};

use crate::support::*;

pub fn container(name: &str, env: usize) -> Value {
    json!({
        "name": name,
        "image": IMAGE,
        "command": ["/usr/bin/agent", "--listen", ":8080"],
        "env": (0..env).map(|index| json!({"name": format!("AGENT_SETTING_{index}"), "value": format!("a value of ordinary length {index}")})).collect::<Value>(),
        "ports": [{"name": "http", "containerPort": 8080, "protocol": "TCP"}],
        "resources": {"limits": {"cpu": "1", "memory": "2Gi"}, "requests": {"cpu": "500m", "memory": "1Gi"}},
        "volumeMounts": [{"name": "work", "mountPath": "/work"}, {"name": "kube-api-access-lbf9r", "readOnly": true, "mountPath": "/var/run/secrets/kubernetes.io/serviceaccount"}],
        "securityContext": {"runAsUser": 1000},
        "terminationMessagePath": "/dev/termination-log",
        "terminationMessagePolicy": "File",
        "imagePullPolicy": "IfNotPresent",
    })
}

/// A captured review, with these containers and the managedFields that they would bring.
pub fn review(containers: usize, env: usize) -> Value {
    let mut review: Value =
        serde_json::from_str(include_str!("../../tests/fixtures/reviews/pod-create.mutate.json")).unwrap();
    let pod = &mut review["request"]["object"];
    pod["metadata"]["labels"][POOL_LABEL] = "pool".into();
    pod["spec"]["containers"] = (0..containers).map(|index| container(&format!("c{index}"), env)).collect();
    pod["metadata"]["managedFields"][0]["fieldsV1"]["f:spec"]["f:containers"] = owned(&pod["spec"]["containers"]);
    review
}

fn owned(value: &Value) -> Value {
    match value {
        Value::Object(fields) => fields.iter().map(|(key, value)| (format!("f:{key}"), owned(value))).collect(),
        Value::Array(list) => list
            .iter()
            .filter(|item| item.is_object())
            .map(|item| (format!("k:{}", json!({"name": item["name"]})), owned(item)))
            .collect(),
        _ => json!({}),
    }
}

/// About 5.9 KB.
pub fn ordinary() -> Value {
    review(2, 6)
}

/// The review as the API server writes it: the objects come after the rest of the request.
pub fn wire(review: &Value) -> String {
    let mut fields: Vec<_> = review["request"].as_object().unwrap().iter().collect();
    fields.sort_by_key(|(key, _)| key.ends_with("bject"));
    let fields: Vec<_> = fields.into_iter().map(|(key, value)| format!("\"{key}\":{value}")).collect();
    format!(r#"{{"kind":"AdmissionReview","apiVersion":"admission.k8s.io/v1","request":{{{}}}}}"#, fields.join(","))
}

/// `review` with the patch of `response` applied.
pub fn patched(mut review: Value, response: &Value) -> Value {
    let patch: json_patch::Patch = serde_json::from_value(patch_of(response)).unwrap();
    json_patch::patch(&mut review["request"]["object"], &patch).unwrap();
    review
}
