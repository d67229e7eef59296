//! Small objects and reviews to start from.

use base64::{Engine, engine::general_purpose::STANDARD};
use serde_json::{Value, json};

pub const POOL_LABEL: &str = "agentbox.navix.sh/sandbox-pool";
pub const IMAGE: &str = "registry.example/agents/a:1";

/// An empty `namespace` is left out.
pub fn object(api_version: &str, kind: &str, namespace: &str, name: &str) -> Value {
    let mut object = json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": name}});
    if !namespace.is_empty() {
        object["metadata"]["namespace"] = namespace.into();
    }
    object
}

/// `base` with a merge patch applied.
pub fn with(mut base: Value, patch: Value) -> Value {
    json_patch::merge(&mut base, &patch);
    base
}

/// One of poolgate's own kinds.
pub fn own(kind: &str, namespace: &str, name: &str, spec: Value) -> Value {
    let mut object = object("poolgate.dev/v1alpha1", kind, namespace, name);
    object["spec"] = spec;
    object
}

/// `fields` are added to the one container.
pub fn pod_spec(fields: Value) -> Value {
    json!({"containers": [with(json!({"name": "main", "image": IMAGE}), fields)]})
}

/// A pod that is in scope, by its pool label.
pub fn pod(namespace: &str, name: &str, fields: Value) -> Value {
    with(
        object("v1", "Pod", namespace, name),
        json!({"metadata": {"labels": {POOL_LABEL: "pool"}}, "spec": pod_spec(fields)}),
    )
}

pub fn pool(namespace: &str, name: &str, replicas: u64, fields: Value) -> Value {
    let spec = json!({"replicas": replicas, "template": {"spec": pod_spec(fields)}});
    with(object("agents.navix.sh/v1alpha1", "SandboxPool", namespace, name), json!({"spec": spec}))
}

pub fn deployment(namespace: &str, name: &str, replicas: u64, fields: Value) -> Value {
    let labels = json!({"app": name});
    let template = json!({"metadata": {"labels": labels}, "spec": pod_spec(fields)});
    let spec = json!({"replicas": replicas, "selector": {"matchLabels": labels}, "template": template});
    with(object("apps/v1", "Deployment", namespace, name), json!({"spec": spec}))
}

/// The `ownerReferences` of what a stored object controls.
pub fn owned_by(owner: &Value) -> Value {
    let uid = &owner["metadata"]["uid"];
    json!([{"apiVersion": owner["apiVersion"], "kind": owner["kind"], "name": owner["metadata"]["name"], "uid": uid, "controller": true}])
}

pub fn privileged() -> Value {
    json!({"securityContext": {"privileged": true}})
}

pub fn cpu(amount: &str) -> Value {
    json!({"resources": {"requests": {"cpu": amount}}})
}

pub fn node(name: &str, allocatable: Value) -> Value {
    let status = json!({"capacity": allocatable, "allocatable": allocatable, "conditions": [{"type": "Ready", "status": "True"}]});
    with(object("v1", "Node", "", name), json!({"status": status}))
}

/// An Admission, or with no namespace a ClusterAdmission, of ConfigMaps. `a` is the library.
pub fn admission(namespace: &str, name: &str, mutating: bool, body: &str) -> Value {
    let rules =
        json!([{"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["configmaps"]}]);
    let template = format!("local a = (import 'poolgate.libsonnet').admission;\n{body}");
    let kind = if namespace.is_empty() { "ClusterAdmission" } else { "Admission" };
    own(
        kind,
        namespace,
        name,
        json!({"mutating": mutating, "template": template, "webhookConfiguration": {"rules": rules}}),
    )
}

/// A ClusterAdmission of new pods, which stands for any other webhook. `pod` is the pod.
pub fn pod_webhook(name: &str, mutating: bool, body: &str) -> Value {
    let mut webhook = admission("", name, mutating, &format!("local pod = a.admissionRequest().object;\n{body}"));
    webhook["spec"]["webhookConfiguration"]["rules"][0]["resources"] = json!(["pods"]);
    webhook
}

/// A ValidatingAdmissionPolicy and its binding. `resource` is such as `pods` or `jobs.batch`.
pub fn cel_policy(name: &str, resource: &str, expression: &str, message: &str) -> [Value; 2] {
    let (plural, group) = resource.split_once('.').unwrap_or((resource, ""));
    let rule = json!({"apiGroups": [group], "apiVersions": ["*"], "operations": ["CREATE"], "resources": [plural]});
    let validation = json!({"expression": expression, "message": message});
    [
        (
            "ValidatingAdmissionPolicy",
            json!({"matchConstraints": {"resourceRules": [rule]}, "validations": [validation]}),
        ),
        ("ValidatingAdmissionPolicyBinding", json!({"policyName": name, "validationActions": ["Deny"]})),
    ]
    .map(|(kind, spec)| with(object("admissionregistration.k8s.io/v1", kind, "", name), json!({"spec": spec})))
}

pub fn pick(rng: &mut fastrand::Rng, options: Value) -> Value {
    rng.choice(items(&options)).unwrap().clone()
}

/// As a person would type it.
pub fn creation(object: &Value) -> Value {
    json!({"request": {"uid": "u", "operation": "CREATE", "object": object}})
}

/// The operations of a response's patch.
pub fn patch_of(response: &Value) -> Value {
    response["patch"]
        .as_str()
        .map_or(json!([]), |patch| serde_json::from_slice(&STANDARD.decode(patch).unwrap()).unwrap())
}

pub fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// Several objects as one YAML file.
pub fn documents<'a>(objects: impl IntoIterator<Item = &'a Value>) -> String {
    objects.into_iter().map(|object| format!("---\n{object}\n")).collect()
}

/// Hands a pool to the pool controller, with more fields for its spec.
pub fn managed(pool: Value, spec: Value) -> Value {
    with(with(pool, json!({"spec": {"managedBy": "poolgate.dev/pools"}})), json!({"spec": spec}))
}
