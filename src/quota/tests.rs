//! Small workloads of one CPU-priced container, in the namespace `ns`, each with its name for a uid.

mod ceiling;
mod claims;
mod flavors;
mod pods;
mod pricing;
mod routing;
mod rules;
mod shares;
mod simulation;

use std::sync::LazyLock;

use serde_json::{Value, json};

use super::{
    inventory::{Id, Node, Workload},
    state::Quotas,
};
use crate::{
    json::{Object, text},
    objects::{PodSummary, Stored},
    resources::PodResources,
    store::Cache,
    testing::{with, yaml},
    workloads::Workloads,
};

const EXTENSIONS: &str = "extensions.agents.x-k8s.io/v1beta1";

fn object(api_version: &str, kind: &str, name: &str, spec: Value) -> Value {
    let metadata = json!({"name": name, "namespace": "ns", "uid": name});
    json!({"apiVersion": api_version, "kind": kind, "metadata": metadata, "spec": spec})
}

fn pod_template(cpu: u32) -> Value {
    json!({"spec": {"containers": [{"name": "a", "image": "a:1", "resources": {"requests": {"cpu": cpu}}}]}})
}

fn quota(hard: &str) -> Value {
    let spec = json!({"hard": yaml(hard)});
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

fn bare_pod(name: &str, cpu: u32) -> Value {
    object("v1", "Pod", name, pod_template(cpu)["spec"].take())
}

/// A pod or a StatefulSet, as the inventory holds it.
fn node_of(object: &Value) -> (Id, Node) {
    static WORKLOADS: LazyLock<Workloads> = LazyLock::new(Workloads::default);
    let namespace = text(&object["metadata"]["namespace"]);
    if object["kind"] == "Pod" {
        let pod = PodSummary::of(&Stored::from_value(object).unwrap()).unwrap().unwrap();
        return (Id::of_pod(namespace, pod.name()), Node::Pod(pod.into()));
    }
    let pool = WORKLOADS.by_type("apps/v1", "StatefulSet").unwrap().pool(Object::new(object.clone()));
    let price = PodResources::of(pool.template_view().get("spec")).cost();
    let workload = Workload::of(&pool, namespace, None, vec![(1, price)], &Cache::default());
    (workload.id.clone(), Node::Workload(workload.into()))
}

/// A replica whose watches have reached this version, and have found only the namespace.
fn listed_replica(id: &str, version: u64) -> Quotas {
    let quotas = Quotas::default();
    quotas.serve(id.to_owned(), "home");
    let mut state = quotas.lock();
    state.inventory.kinds.describe_as_listed(&Workloads::default());
    let keys: Vec<_> = state.inventory.kinds.iter().map(|(key, _)| key.to_owned()).collect();
    for key in keys {
        let progress = &mut state.inventory.kinds.get_mut(&key).unwrap().progress;
        progress.end_listing();
        progress.reached(version);
    }
    state.directory.progress.end_listing();
    state.set_namespace("ns", None);
    drop(state);
    quotas
}
