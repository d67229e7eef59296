//! What the API server writes into a pod that no plugin reads, but an Admission may.

use serde_json::{Value, json};

use crate::{
    json::{JsonBuf, items, text},
    objects::NAMESPACE_LABEL,
    resources::canonical,
};

const CONTAINERS: [&str; 3] = ["initContainers", "containers", "ephemeralContainers"];
const TOKEN_VOLUME: &str = "kube-api-access-00000";
const TOKEN_PATH: &str = "/var/run/secrets/kubernetes.io/serviceaccount";

/// For a pod or a template: `cpu: 0.5` arrives as `"500m"`.
pub(super) fn write_quantities(pod: &mut Value) {
    let Some(spec) = pod.get_mut("spec") else { return };
    for list in CONTAINERS {
        each(spec, list).for_each(write_resources);
    }
    write_resources(spec);
    write_amounts(spec.get_mut("overhead"));
    for size in each(spec, "volumes").filter_map(|volume| volume.pointer_mut("/emptyDir/sizeLimit")) {
        write_amount(size);
    }
}

fn write_resources(owner: &mut Value) {
    for list in ["/resources/requests", "/resources/limits"] {
        write_amounts(owner.pointer_mut(list));
    }
}

pub(super) fn write_amounts(list: Option<&mut Value>) {
    list.and_then(Value::as_object_mut).into_iter().flat_map(|list| list.values_mut()).for_each(write_amount);
}

fn write_amount(amount: &mut Value) {
    if let Ok(text) = canonical(JsonBuf::from(&*amount).view()) {
        *amount = text.into();
    }
}

pub(super) fn label_namespace(namespace: &mut Value) {
    let Some(metadata) = namespace.get_mut("metadata") else { return };
    let label = json!({NAMESPACE_LABEL: metadata["name"]});
    fill(metadata, json!({"labels": {}}));
    fill_in(metadata, "labels", label);
}

pub(super) fn fill_replicas(object: &mut Value) {
    if matches!(text(&object["kind"]), "Deployment" | "ReplicaSet" | "StatefulSet") {
        fill_in(object, "spec", json!({"replicas": 1}));
    }
}

/// What a pod has beyond a template.
pub(super) fn fill_pod(pod: &mut Value) {
    fill_template(pod);
    fill(pod, json!({"status": {}}));
    let Some(spec) = pod.get_mut("spec") else { return };
    fill(spec, json!({"serviceAccount": spec["serviceAccountName"]}));
    if text(&spec["priorityClassName"]).is_empty() {
        fill(spec, json!({"priority": 0, "preemptionPolicy": "PreemptLowerPriority"}));
    }
    let has_token = items(&spec["volumes"]).iter().any(|volume| text(&volume["name"]).starts_with("kube-api-access-"));
    if spec["automountServiceAccountToken"] != false && !has_token {
        mount_token(spec);
    }
}

pub(super) fn fill_template(template: &mut Value) {
    let Some(spec) = template.get_mut("spec") else { return };
    fill(spec, json!({"securityContext": {}}));
    for list in CONTAINERS {
        each(spec, list).for_each(fill_container);
    }
    for volume in each(spec, "volumes") {
        for source in ["secret", "configMap", "downwardAPI", "projected"] {
            fill_in(volume, source, json!({"defaultMode": 0o644}));
        }
        fill_in(volume, "hostPath", json!({"type": ""}));
    }
}

fn fill_container(container: &mut Value) {
    fill(container, json!({"resources": {}}));
    each(container, "ports").for_each(|port| fill(port, json!({"protocol": "TCP"})));
    for source in each(container, "env").filter_map(|variable| variable.get_mut("valueFrom")) {
        fill_in(source, "fieldRef", json!({"apiVersion": "v1"}));
    }
    for probe in ["livenessProbe", "readinessProbe", "startupProbe"] {
        let Some(probe) = container.get_mut(probe) else { continue };
        fill(probe, json!({"timeoutSeconds": 1, "periodSeconds": 10, "successThreshold": 1, "failureThreshold": 3}));
        fill_in(probe, "httpGet", json!({"path": "/", "scheme": "HTTP"}));
    }
}

fn mount_token(spec: &mut Value) {
    let mut is_needed = false;
    for list in ["initContainers", "containers"] {
        for container in each(spec, list) {
            if !items(&container["volumeMounts"]).iter().any(|mount| mount["mountPath"] == TOKEN_PATH) {
                push(
                    container,
                    "volumeMounts",
                    json!({"name": TOKEN_VOLUME, "readOnly": true, "mountPath": TOKEN_PATH}),
                );
                is_needed = true;
            }
        }
    }
    if is_needed {
        let namespace = json!({"apiVersion": "v1", "fieldPath": "metadata.namespace"});
        let sources = json!([
            {"serviceAccountToken": {"expirationSeconds": 3607, "path": "token"}},
            {"configMap": {"name": "kube-root-ca.crt", "items": [{"key": "ca.crt", "path": "ca.crt"}]}},
            {"downwardAPI": {"items": [{"path": "namespace", "fieldRef": namespace}]}},
        ]);
        push(spec, "volumes", json!({"name": TOKEN_VOLUME, "projected": {"sources": sources, "defaultMode": 0o644}}));
    }
}

pub(super) fn each<'a>(owner: &'a mut Value, list: &str) -> impl Iterator<Item = &'a mut Value> {
    owner.get_mut(list).and_then(Value::as_array_mut).into_iter().flatten()
}

pub(super) fn fill_in(owner: &mut Value, field: &str, defaults: Value) {
    if let Some(object) = owner.get_mut(field) {
        fill(object, defaults);
    }
}

pub(super) fn fill(object: &mut Value, defaults: Value) {
    let (Value::Object(fields), Value::Object(defaults)) = (object, defaults) else { return };
    for (key, value) in defaults {
        if fields.get(&key).is_none_or(Value::is_null) {
            fields.insert(key, value);
        }
    }
}

fn push(owner: &mut Value, list: &str, item: Value) {
    fill(owner, json!({list: []}));
    if let Some(Value::Array(items)) = owner.get_mut(list) {
        items.push(item);
    }
}
