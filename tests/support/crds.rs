//! The CRDs of other projects' workloads.

use serde_json::{Value, json};

use super::{Cluster, collection, object, with};

/// A CRD with no schema. `scaled` are the versions that have a `/scale`.
pub fn crd(group: &str, kind: &str, versions: &[&str], scaled: &[&str]) -> Value {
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
pub fn install_crds(cluster: &Cluster, versions: &[&str]) {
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
    cluster.await_crds();
}
