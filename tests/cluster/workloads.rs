//! Every kind that tenants write: at kubectl, under the real controller manager, and under stand-in controllers.

mod beside;
mod catalogue;
mod controller_manager;
mod kinds;
mod mixed_run;
mod operators;
mod quota;
mod stand_ins;
mod team;

use serde_json::{Value, json};

use crate::support::*;

const NAVIX: &str = "agents.navix.sh/v1alpha1";
const FAULT: &str = "spec.containers[0].securityContext.privileged: must not be true";
/// The one enforced namespace.
const TEAM: &str = "team";

fn workload(api_version: &str, kind: &str, name: &str, spec: Value) -> Value {
    with(object(api_version, kind, TEAM, name), json!({"spec": spec}))
}

/// A pod template with the label `app: NAME`. `fields` are added to its one container.
fn template(name: &str, fields: Value) -> Value {
    json!({"metadata": {"labels": {"app": name}}, "spec": pod_spec(fields)})
}

/// A Deployment, or another kind of `apps/v1`.
fn app(kind: &str, name: &str, template: Value) -> Value {
    workload("apps/v1", kind, name, json!({"selector": {"matchLabels": {"app": name}}, "template": template}))
}

fn job_spec(template: Value) -> Value {
    json!({"template": with(template, json!({"spec": {"restartPolicy": "Never"}}))})
}

/// An entry of the config's `workloads`.
fn rollouts() -> Value {
    json!({
        "name": "rollouts",
        "apiVersion": "argoproj.io/v1alpha1",
        "kind": "Rollout",
        "resource": "rollouts",
        "template": "spec.template",
        "replicas": "spec.replicas",
    })
}

/// Labels the namespace, and waits until the API server acts on that.
fn enforce(site: &Install) {
    let label = json!({"metadata": {"labels": {"poolgate.dev/enforce": "true"}}});
    site.patch(&object("v1", "Namespace", "", TEAM), "", label).unwrap();
    let canary = app("Deployment", "canary", template("canary", privileged()));
    eventually(|| site.dry_run(&canary).err().unwrap_or_default().is("InvalidSpec", FAULT));
}

fn pods_of(cluster: &Cluster, app: &str) -> Vec<Value> {
    let pods = cluster.list(&object("v1", "Pod", TEAM, ""));
    pods.into_iter().filter(|pod| pod["metadata"]["labels"]["app"] == app).collect()
}
