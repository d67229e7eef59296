//! Stands in for the kubelet: it writes the status that running pods would have.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    thread::{self, JoinHandle},
    time::Duration,
};

use serde_json::{Value, json};

use super::{Cluster, items, object, text, with};

/// Runs until it is dropped.
pub struct Kubelet(Arc<AtomicBool>, Option<JoinHandle<()>>);

impl Kubelet {
    pub fn start(cluster: &Arc<Cluster>) -> Self {
        let stop = Arc::<AtomicBool>::default();
        let cluster = cluster.clone();
        let stopped = stop.clone();
        let thread = thread::spawn(move || {
            while !stopped.load(Ordering::Relaxed) {
                for pod in cluster.list(&object("v1", "Pod", "", "")) {
                    if let Some(status) = next_status(&pod) {
                        let patch = json!({"metadata": {"resourceVersion": pod["metadata"]["resourceVersion"]}, "status": status});
                        let _ = cluster.patch(&with(pod, json!({"apiVersion": "v1", "kind": "Pod"})), "/status", patch);
                    }
                }
                thread::sleep(Duration::from_millis(100));
            }
        });
        Self(stop, Some(thread))
    }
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
        self.1.take().map(JoinHandle::join);
    }
}
