//! Every kind that tenants write: at kubectl, under the real controller manager, and under stand-in controllers.

mod controller_manager;
mod kinds;
mod mixed_run;
mod operators;
mod quota;
mod stand_ins;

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

/// A CRD with no schema. `scaled` are the versions that have a `/scale`.
fn crd(group: &str, kind: &str, versions: &[&str], scaled: &[&str]) -> Value {
    let path = collection(&object(&format!("{group}/v1"), kind, "", ""));
    let plural = path.rsplit('/').next().unwrap();
    let version = |(index, name): (usize, &&str)| {
        let scale = json!({"specReplicasPath": ".spec.replicas", "statusReplicasPath": ".status.replicas"});
        json!({
            "name": name,
            "served": true,
            "storage": index == 0,
            "schema": {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}},
            "subresources": {"status": {}, "scale": scaled.contains(name).then_some(scale)},
        })
    };
    let is_cluster_scoped = (group, kind) == ("agents.navix.sh", "SandboxTemplate");
    let spec = json!({
        "group": group,
        "names": {"kind": kind, "plural": plural},
        "scope": if is_cluster_scoped { "Cluster" } else { "Namespaced" },
        "versions": versions.iter().enumerate().map(version).collect::<Value>(),
    });
    with(
        object("apiextensions.k8s.io/v1", "CustomResourceDefinition", "", &format!("{plural}.{group}")),
        json!({"spec": spec}),
    )
}

/// Those of every built-in family, with agent-sandbox in these versions, and that of Argo's Rollout.
fn install_crds(cluster: &Cluster, versions: &[&str]) {
    let extensions = "extensions.agents.x-k8s.io";
    let kruise = ["v1beta1", "v1alpha1"];
    for crd in [
        crd("agents.x-k8s.io", "Sandbox", versions, &["v1alpha1"]),
        crd(extensions, "SandboxTemplate", versions, &[]),
        crd(extensions, "SandboxWarmPool", versions, versions),
        crd(extensions, "SandboxClaim", versions, &[]),
        crd("agents.navix.sh", "SandboxEnv", &["v1alpha1"], &[]),
        crd("agents.navix.sh", "SandboxTemplate", &["v1alpha1"], &[]),
        crd("apps.kruise.io", "CloneSet", &kruise, &kruise),
        crd("argoproj.io", "Rollout", &["v1alpha1"], &["v1alpha1"]),
    ] {
        cluster.create(&crd).unwrap();
    }
    cluster.kubectl("wait --for=condition=Established crd --all").ok();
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
    site.kubectl(&format!("label namespace {TEAM} poolgate.dev/enforce=true")).ok();
    let canary = app("Deployment", "canary", template("canary", privileged()));
    eventually(|| site.dry_run(&canary).err().unwrap_or_default().is("InvalidSpec", FAULT));
}

fn pods_of(cluster: &Cluster, app: &str) -> Vec<Value> {
    let pods = cluster.list(&object("v1", "Pod", TEAM, ""));
    pods.into_iter().filter(|pod| pod["metadata"]["labels"]["app"] == app).collect()
}
