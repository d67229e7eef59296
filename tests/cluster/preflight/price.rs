//! The price that a dry run shows, from the request that is charged it to the leader's count.

use serde_json::json;

use super::*;

const SURCHARGE: &str = "poolgate.dev/surcharge";
const FULL: &str = "InsufficientResources";

fn await_used(site: &Install, quota: &Value, cpu: &str) {
    eventually(|| {
        let status = site.get(quota).unwrap()["status"].take();
        equal(text(&status["used"]["requests.cpu"]), cpu).and(equal(&status["reservations"], &Value::Null))
    });
}

#[test]
fn what_was_charged_is_counted_across_a_restart_and_a_tenant_cannot_lower_it() {
    let mut site = start(json!([{"name": "preflight", "mode": "warn"}, {"name": "quota"}]));
    inject_sidecar(&site);
    let quota = site.create(&own("SandboxQuota", "", "q", json!({"hard": {"requests.cpu": 10}}))).unwrap();
    let said = warnings(&site, &pool(TEAM, "before", 1, cpu("400m")));
    holds(said, "the cluster would store each pod with requests.cpu 500m, not 400m").unwrap();
    await_used(&site, &quota, "400m");
    site.refusal(&pool(TEAM, "agents", 10, cpu("900m"))).is(FULL, "9 of 10 replicas fit").unwrap();

    site.reconfigure(json!([{"name": "preflight"}, {"name": "quota"}]));
    let forged = json!({"metadata": {"annotations": {SURCHARGE: "{}"}}});
    let subject = |replicas| with(pool(TEAM, "agents", replicas, cpu("900m")), forged.clone());
    site.create(&subject(10)).unwrap_err().is(FULL, "9 of 10 replicas fit").unwrap();
    let stored = site.create(&subject(5)).unwrap();
    await_used(&site, &quota, "5400m");
    let edited = site.patch(&stored, "", forged).unwrap();
    assert_eq!(edited["metadata"]["annotations"], stored["metadata"]["annotations"]);
    site.scale(&stored, 10).unwrap_err().is(FULL, "9 of 10 replicas fit").unwrap();

    // Neither the webhook nor the replica that saw it is left.
    site.delete(&pod_webhook("mesh", true, "")).unwrap();
    site.stop(0);
    site.add_replicas(1);
    site.await_in_force();
    site.scale(&stored, 4).unwrap();
    await_used(&site, &quota, "4400m");

    let body = "a.patched('', [a.jsonPatchOp('replace', '/metadata/annotations', {})])";
    let mut stripper = admission(TEAM, "stripper", true, body);
    let rule = json!({"apiGroups": ["agents.navix.sh"], "apiVersions": ["*"], "operations": ["UPDATE"], "resources": ["sandboxpools"]});
    stripper["spec"]["webhookConfiguration"] = json!({"rules": [rule], "reinvocationPolicy": "IfNeeded"});
    site.create(&stripper).unwrap();
    let touch = || site.patch(&stored, "", json!({"metadata": {"annotations": {"note": "x"}}}));
    eventually(|| touch().err().unwrap_or_default().is(INVALID, "/mutate would have set it"));
    await_used(&site, &quota, "4400m");
}

#[test]
fn a_claim_has_its_templates_price_with_no_call() {
    const EXTENSIONS: &str = "extensions.agents.x-k8s.io/v1beta1";
    let site = start(json!([{"name": "preflight"}, {"name": "quota"}]));
    install_crds(&site, &["v1beta1"]);
    inject_sidecar(&site);
    let spec = json!({"workloads": ["agent-sandbox"], "hard": {"requests.cpu": 3}});
    let quota = site.create(&own("SandboxQuota", "", "q", spec)).unwrap();
    await_used(&site, &quota, "0");
    let of = |kind, name: &str, spec| with(object(EXTENSIONS, kind, TEAM, name), json!({"spec": spec}));
    site.create(&of("SandboxTemplate", "t", json!({"podTemplate": {"spec": pod_spec(cpu("900m"))}}))).unwrap();
    site.create(&of("SandboxWarmPool", "warm", json!({"replicas": 1, "sandboxTemplateRef": {"name": "t"}}))).unwrap();

    let before = dry_runs(&site);
    let claim = |name| site.create(&of("SandboxClaim", name, json!({"warmPoolRef": {"name": "warm"}})));
    claim("a").and(claim("b")).unwrap();
    claim("c").unwrap_err().is(FULL, "each replica needs 1").unwrap();
    assert_eq!(dry_runs(&site), before);
    await_used(&site, &quota, "3");
}

#[test]
fn resource_quota_and_capacity_take_the_returned_pod() {
    let site = start(json!([{"name": "preflight"}, {"name": "resource-quota"}, {"name": "capacity"}]));
    inject_sidecar(&site);
    site.create(&node("n", json!({"cpu": 10, "memory": "10Gi", "pods": 100}))).unwrap();
    site.kubectl("taint node n node.kubernetes.io/not-ready-");
    let short = |said: &str| {
        eventually(|| site.dry_run(&pool(TEAM, "p", 11, cpu("900m"))).err().unwrap_or_default().is(FULL, said));
    };
    short("capacity: 10 of 11 replicas fit");
    let hard = json!({"requests.cpu": "4500m"});
    let quota = site.create(&with(object("v1", "ResourceQuota", TEAM, "r"), json!({"spec": {"hard": hard}}))).unwrap();
    site.patch(&quota, "/status", json!({"status": {"hard": hard, "used": {"requests.cpu": 0}}})).unwrap();
    short("resource-quota: 4 of 11 replicas fit");
}
