//! Small workloads of one CPU-priced container, in the namespace `ns`, each with its name for a uid.

mod pricing;
mod races;
mod rules;

use serde_json::{Value, json};

use crate::testing::{with, yaml};

const EXTENSIONS: &str = "extensions.agents.x-k8s.io/v1beta1";

fn object(api_version: &str, kind: &str, name: &str, spec: Value) -> Value {
    let metadata = json!({"name": name, "namespace": "ns", "uid": name});
    json!({"apiVersion": api_version, "kind": kind, "metadata": metadata, "spec": spec})
}

fn pod_template(cpu: u32) -> Value {
    json!({"spec": {"containers": [{"name": "a", "image": "a:1", "resources": {"requests": {"cpu": cpu}}}]}})
}

fn quota(hard: &str) -> Value {
    let spec = json!({"workloads": ["scitix", "agent-sandbox", "kubernetes"], "hard": yaml(hard)});
    json!({"apiVersion": "poolgate.dev/v1alpha1", "kind": "SandboxQuota", "metadata": {"name": "q"}, "spec": spec})
}

fn template(name: &str, cpu: u32) -> Value {
    object(EXTENSIONS, "SandboxTemplate", name, json!({"podTemplate": pod_template(cpu)}))
}

fn warm_pool(name: &str, replicas: u32, template: &str) -> Value {
    object(EXTENSIONS, "SandboxWarmPool", name, json!({"replicas": replicas, "sandboxTemplateRef": {"name": template}}))
}

fn claim(name: &str, pool: &str) -> Value {
    object(EXTENSIONS, "SandboxClaim", name, json!({"warmPoolRef": {"name": pool}}))
}

fn sandbox(name: &str, cpu: u32) -> Value {
    object("agents.x-k8s.io/v1beta1", "Sandbox", name, json!({"podTemplate": pod_template(cpu)}))
}

fn suspended(sandbox: &Value) -> Value {
    with(sandbox, "spec: {operatingMode: Suspended}")
}

/// A kind of `apps/v1`.
fn app(kind: &str, name: &str, replicas: u32, cpu: u32) -> Value {
    object("apps/v1", kind, name, json!({"replicas": replicas, "template": pod_template(cpu)}))
}

fn owned_by(owner: &Value, mut child: Value) -> Value {
    let metadata = &owner["metadata"];
    child["metadata"]["ownerReferences"] = json!([{
        "apiVersion": owner["apiVersion"],
        "kind": owner["kind"],
        "name": metadata["name"],
        "uid": metadata["uid"],
        "controller": true,
    }]);
    child
}
