//! The `reports` controller.

use serde_json::{Value, json};

use crate::support::*;

fn install() -> Install {
    let config = json!({"plugins": [{"name": "quota"}]});
    let values = json!({"config": config, "controllers": {"reports": {"enabled": true}}, "extraArgs": []});
    Install::helm(Cluster::reuse(&[]), values)
}

fn install_crd(site: &Install) {
    site.create(&crd("openreports.io", "Report", &["v1alpha1"], &[])).unwrap();
    site.kubectl("wait --for=condition=Established crd --all").ok();
}

fn reports(site: &Install) -> Vec<Value> {
    site.list(&object("openreports.io/v1alpha1", "Report", "", ""))
}

/// A line for each result.
fn outline(site: &Install) -> Vec<String> {
    let mut lines = Vec::new();
    for report in reports(site) {
        for result in items(&report["results"]) {
            let words = [&report["scope"]["kind"], &report["scope"]["name"], &result["rule"], &result["result"]];
            lines.push(words.map(text).join(" "));
        }
    }
    lines.sort();
    lines
}

fn stricter() -> Value {
    json!([
        {"name": "pod-security"},
        {"name": "images", "mode": "audit", "args": {"allow": ["registry.example/"]}},
        {"name": "quota"},
    ])
}

#[test]
fn reports_follow_the_config_and_the_workloads_once_their_crd_is_there() {
    let site = install().with_replicas(1);
    site.namespace("team", json!({}));
    let faulty = with(privileged(), json!({"image": "elsewhere.example/a:1"}));
    let bad = site.create(&pool("team", "bad", 1, faulty.clone())).unwrap();
    site.create(&pool("team", "good", 1, json!({}))).unwrap();
    let template = json!({"metadata": {"labels": {"app": "a"}}, "spec": pod_spec(privileged())});
    let spec = json!({"selector": {"matchLabels": {"app": "a"}}, "template": template});
    let web = site.create(&with(object("apps/v1", "Deployment", "team", "web"), json!({"spec": spec}))).unwrap();
    let owner = json!({"apiVersion": "apps/v1", "kind": "Deployment", "name": "web", "uid": web["metadata"]["uid"], "controller": true});
    site.create(&with(
        object("apps/v1", "ReplicaSet", "team", "web-1"),
        json!({"metadata": {"ownerReferences": [owner]}, "spec": spec}),
    ))
    .unwrap();

    eventually(|| holds(site.replicas[0].log(), "the CRD is not installed, so none is written"));
    install_crd(&site);
    site.reconfigure(stricter());
    eventually(|| equal(outline(&site), ["SandboxPool bad allow warn", "SandboxPool bad privileged fail"]));
    let report = reports(&site).remove(0);
    assert_eq!(report["metadata"]["ownerReferences"][0]["uid"], bad["metadata"]["uid"]);
    assert_eq!(report["summary"], json!({"pass": 0, "fail": 1, "warn": 1, "error": 0, "skip": 0}));
    holds(report["results"].to_string(), "spec.template.spec.containers[0].securityContext.privileged").unwrap();

    site.kubectl("label namespace team poolgate.dev/enforce=true").ok();
    site.patch(&report, "", json!({"metadata": {"labels": null}, "results": []})).unwrap();
    eventually(|| equal(outline(&site).len(), 3));
    site.patch(&bad, "", json!({"spec": {"template": {"spec": pod_spec(json!({}))}}})).unwrap();
    eventually(|| equal(outline(&site), ["Deployment web privileged fail"]));
    site.reconfigure(json!([{"name": "pod-security", "mode": "warn"}]));
    eventually(|| equal(outline(&site), ["Deployment web privileged warn"]));
    site.patch(&web, "", json!({"metadata": {"finalizers": ["a.example/held"]}})).unwrap();
    site.delete(&web).unwrap();
    eventually(|| equal(reports(&site).len(), 0));
    assert_eq!(site.replicas[0].metric("poolgate_reconcile_errors_total{controller=\"reports\"}"), 0.0);
}

/// Every second workload has a Report, and every namespace a view. Neither time nor a new leader brings a write.
fn settles(namespaces: usize, workloads: usize) {
    let mut site = install();
    install_crd(&site);
    in_parallel(8, 0..namespaces, |index| site.namespace(&format!("n{index}"), json!({"tenant": "true"})));
    in_parallel(8, 0..workloads, |index| {
        let fields = if index % 2 == 0 { privileged() } else { json!({}) };
        site.create(&pool(&format!("n{}", index % namespaces), &format!("p{index}"), 1, fields)).unwrap();
    });
    let selector = json!({"matchLabels": {"tenant": "true"}});
    let spec = json!({"namespaceSelector": selector, "workloads": ["scitix"], "hard": {"replicas": "1M"}});
    let writes =
        |site: &Install| ["reports", "sandboxquotaviews", "sandboxquotas"].map(|resource| site.writes(&[resource]));
    // A view that was written before the webhooks are registered would say so, and be written again.
    site = site.with_replicas(1);
    let before = writes(&site);
    site.create(&own("SandboxQuota", "", "all", spec)).unwrap();
    site.reconfigure(stricter());
    within(300, || equal(&writes(&site)[..2], [before[0] + (workloads / 2) as f64, before[1] + namespaces as f64]));
    assert_eq!(reports(&site).len(), workloads / 2);

    let settled = writes(&site);
    throughout(5, || equal(writes(&site), settled));
    site.stop(0);
    site.add_replicas(1);
    let passes = |controller: &str| {
        site.replicas[0].try_metric(&format!("poolgate_reconciles_total{{controller=\"{controller}\"}}"))
    };
    eventually(|| passes("reports").and(passes("quota-views")));
    throughout(5 + workloads as u64 / 50, || equal(writes(&site), settled));
}

#[test]
fn a_settled_cluster_causes_no_writes() {
    settles(25, 100);
}

#[test]
#[ignore = "takes minutes"]
fn a_settled_cluster_of_2000_workloads_in_500_namespaces_causes_no_writes() {
    settles(500, 2000);
}
