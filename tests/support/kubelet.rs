//! Stands in for the kubelet: it writes the status that running pods would have.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    thread,
    time::Duration,
};

use serde_json::{Value, json};

use super::{Cluster, items, text, with};

const PODS: &str = "/api/v1/pods";

/// Runs until it is dropped.
pub struct Kubelet(Arc<AtomicBool>);

impl Kubelet {
    pub fn start(cluster: &Cluster) -> Self {
        let is_over = Arc::<AtomicBool>::default();
        let kubelet = Self(is_over.clone());
        let client = Cluster::at(cluster.kubeconfig());
        thread::spawn(move || {
            let is_running = || !is_over.load(Ordering::Relaxed);
            // Each round starts with all pods, so a write that has failed is tried again.
            while is_running() {
                let list = client.request("GET", PODS, &Value::Null).unwrap_or_default();
                let events = client.watch(PODS, text(&list["metadata"]["resourceVersion"]));
                let written = events.filter(|event| matches!(text(&event["type"]), "ADDED" | "MODIFIED"));
                let pods = items(&list["items"]).iter().cloned().chain(written.map(|mut event| event["object"].take()));
                pods.take_while(|_| is_running()).for_each(|pod| write_status(&client, pod));
                thread::sleep(Duration::from_millis(50));
            }
        });
        kubelet
    }
}

fn write_status(client: &Cluster, pod: Value) {
    let Some(status) = next_status(&pod) else { return };
    let patch = json!({"metadata": {"resourceVersion": pod["metadata"]["resourceVersion"]}, "status": status});
    let _ = client.patch(&with(pod, json!({"apiVersion": "v1", "kind": "Pod"})), "/status", patch);
}

/// A pod is Ready once its readiness gates are open.
fn next_status(pod: &Value) -> Option<Value> {
    let conditions = items(&pod["status"]["conditions"]);
    let status = &pod["status"];
    let is_true =
        |kind: &Value| conditions.iter().any(|condition| condition["type"] == *kind && condition["status"] == "True");
    let is_ready = items(&pod["spec"]["readinessGates"]).iter().all(|gate| is_true(&gate["conditionType"]));
    let images =
        |list: &Value| items(list).iter().map(|container| text(&container["image"]).to_owned()).collect::<Vec<_>>();
    if status["phase"] == "Failed"
        || (is_ready == is_true(&json!("Ready"))
            && images(&pod["spec"]["containers"]) == images(&status["containerStatuses"]))
    {
        return None;
    }
    let running = |container: &Value| json!({"name": container["name"], "image": container["image"], "imageID": "", "ready": true, "restartCount": 0});
    let ready = json!({"type": "Ready", "status": if is_ready { "True" } else { "False" }});
    let conditions: Vec<_> =
        conditions.iter().filter(|condition| condition["type"] != "Ready").chain([&ready]).collect();
    Some(
        json!({"phase": "Running", "podIP": "192.0.2.1", "conditions": conditions, "containerStatuses": items(&pod["spec"]["containers"]).iter().map(running).collect::<Vec<_>>()}),
    )
}

impl Drop for Kubelet {
    fn drop(&mut self) {
        self.0.store(true, Ordering::Relaxed);
    }
}
