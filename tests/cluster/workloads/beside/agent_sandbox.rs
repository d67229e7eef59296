//! The controller of kubernetes-sigs/agent-sandbox, with its extensions.

use std::any::Any;

use k8s_openapi::jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use super::*;
use crate::workloads::{
    quota::{claim, sandbox_template, warm_pool},
    stand_ins::*,
};

fn start() -> (Box<dyn Any>, Install) {
    let release = Release::from_env("POOLGATE_AGENT_SANDBOX");
    let site = install(release.as_ref());
    let Some(mut release) = release else {
        return (Box::new(Controller::start(&site.cluster, |cluster| drop(try_reconcile(cluster)))), site);
    };
    // Its conversion webhook cannot be bound to loopback, and only v1beta1 is used here.
    for crd in release.objects.iter_mut().filter(|object| object["kind"] == "CustomResourceDefinition") {
        crd["spec"]["conversion"] = Value::Null;
    }
    release.install(&site);
    let args = "--extensions --enable-webhook=false --leader-elect=false --metrics-bind-address=0 --health-probe-bind-address=0";
    (Box::new(release.run(&site, &args.split(' ').map(String::from).collect::<Vec<_>>())), site)
}

fn sandbox_of(site: &Install, claim: &Value) -> Result<Value, String> {
    let all = site.list(&object(SANDBOXES, "Sandbox", TEAM, ""));
    all.into_iter()
        .find(|sandbox| is_owned_by(sandbox, claim))
        .ok_or_else(|| site.get(claim).unwrap()["status"].to_string())
}

/// Returns its pod.
#[track_caller]
fn await_served(site: &Install, claim: &Value) -> Value {
    eventually(|| {
        site.get(&object("v1", "Pod", TEAM, name(&sandbox_of(site, claim)?))).map_err(|refusal| refusal.message)
    })
}

fn asking(name: &str, pool: &str, spec: Value) -> Value {
    with(claim(name, pool), json!({"spec": spec}))
}

#[test]
fn a_full_quota_is_filled_claimed_from_refilled_suspended_and_expired() {
    let (_controller, site) = start();
    let site = limit(site, 1, 5);
    let _kubelet = Kubelet::start(&site.cluster);
    let dns = json!({"spec": {"podTemplate": {"spec": {"dnsConfig": {"options": [{"name": "ndots", "value": "1"}]}}}}});
    let template = with(sandbox_template("t", 1), dns);
    assert_eq!(site.warnings(&template), "");
    site.create_all(&[template, warm_pool("warm", 2, "t")]);
    assert_eq!(await_running(&site, 2), 2000);
    for pod in pods(&site) {
        assert_eq!(pod["spec"]["dnsConfig"], json!({"nameservers": ["8.8.8.8", "1.1.1.1"]}));
        assert_eq!(pod["metadata"]["annotations"][SAFE_TO_EVICT], "true");
    }

    let claims = ["a", "b", "c"].map(|name| site.create(&claim(name, "warm")).unwrap());
    claims.iter().for_each(|claim| drop(await_served(&site, claim)));
    assert_eq!(await_running(&site, 5), 5000);
    site.create(&claim("late", "warm")).unwrap_err().is(FULL, "5 of 5 used").unwrap();

    let sandbox = sandbox_of(&site, &claims[0]).unwrap();
    let switch = |mode: &str| site.patch(&sandbox, "", json!({"spec": {"operatingMode": mode}}));
    switch("Suspended").unwrap();
    assert_eq!(await_running(&site, 4), 4000);
    await_used(&site, 4);
    let end = Timestamp::now() + SignedDuration::from_hours(1);
    let brief = site
        .create(&asking("brief", "warm", json!({"lifecycle": {"shutdownTime": end.strftime("%FT%TZ").to_string()}})))
        .unwrap();
    await_served(&site, &brief);
    assert_eq!(await_running(&site, 5), 5000);
    switch("Running").unwrap_err().is(FULL, "5 of 5 used").unwrap();

    let end = Timestamp::now() + SignedDuration::from_secs(2);
    site.patch(&brief, "", json!({"spec": {"lifecycle": {"shutdownTime": end.strftime("%FT%TZ").to_string()}}}))
        .unwrap();
    await_running(&site, 4);
    await_used(&site, 4);
    switch("Running").unwrap();
    assert_eq!(await_running(&site, 5), 5000);
    await_used(&site, 5);
    eventually(|| equal(refused_kinds(&site), ["SandboxClaim", "Sandbox"]));

    let expression = format!("!('{SAFE_TO_EVICT}' in object.metadata.?annotations.orValue({{}}))");
    site.create_all(&cel_policy("evictions", "pods", &expression, "no evictions"));
    site.await_policies();
    site.create(&sandbox_template("small", 0)).unwrap();
    site.create(&warm_pool("evicted", 1, "small")).unwrap_err().is(INVALID, "no evictions").unwrap();
}

#[test]
fn a_claim_is_refused_exactly_when_the_controller_would_never_serve_it() {
    let (_controller, site) = start();
    let container = |name, fields| with(with(json!({"name": name, "image": IMAGE}), cpu("10m")), fields);
    let spec = json!({
        "initContainers": [container("setup", json!({}))],
        "containers": [
            container("main", json!({"env": [{"name": "SET", "value": "old"}]})),
            container("side", json!({"envFrom": [{"configMapRef": {"name": "m"}}]})),
        ],
    });
    let volume = |name| {
        let spec = json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}});
        json!({"metadata": {"name": name}, "spec": spec})
    };
    let policies = ["Disallowed", "Allowed", "Overrides"];
    for policy in policies {
        let spec = json!({
            "podTemplate": {"metadata": {"labels": {"sandbox.users.io/tier": "a"}}, "spec": spec},
            "volumeClaimTemplates": [volume("work")],
            "envVarsInjectionPolicy": policy,
            "volumeClaimTemplatesPolicy": policy,
        });
        let name = policy.to_lowercase();
        site.create_all(&[workload(EXTENSIONS, "SandboxTemplate", &name, spec), warm_pool(&name, 0, &name)]);
    }
    let env = |name, container| json!({"env": [{"name": name, "value": "new", "containerName": container}]});
    let metadata = |map: &str, key: &str| json!({"additionalPodMetadata": {map: {key: "b"}}});
    let additions = [
        env("A", ""),
        env("A", "setup"),
        env("SET", ""),
        env("A", "side"),
        env("A", "absent"),
        json!({"volumeClaimTemplates": [volume("more")]}),
        json!({"volumeClaimTemplates": [volume("work")]}),
    ];
    let mut cases: Vec<_> = policies.iter().flat_map(|policy| additions.clone().map(|spec| (*policy, spec))).collect();
    for spec in [
        metadata("labels", "team"),
        metadata("labels", "sandbox.users.io/tier"),
        metadata("labels", "sandbox.users.io/user"),
        metadata("annotations", "example.kubernetes.io/a"),
        metadata("annotations", "example.com/a"),
    ] {
        cases.push(("Disallowed", spec));
    }

    // The controller gets them all, before poolgate runs.
    let claim_of = |prefix, index: usize| {
        asking(&format!("{prefix}{index}"), &cases[index].0.to_lowercase(), cases[index].1.clone())
    };
    let stored: Vec<_> = (0..cases.len()).map(|index| site.create(&claim_of("c", index)).unwrap()).collect();
    let is_served = |claim: &Value| {
        eventually(|| {
            let conditions = site.get(claim).unwrap()["status"]["conditions"].take();
            let is_served = sandbox_of(&site, claim).is_ok();
            (is_served || conditions[0]["status"] == "False").then_some(is_served).ok_or("not seen yet")
        })
    };
    let served: Vec<_> = stored.iter().map(is_served).collect();
    assert_eq!(served.iter().filter(|is_served| **is_served).count(), 11, "{served:?}");
    let env_of = |index: usize, list: &str| await_served(&site, &stored[index])["spec"][list][0]["env"].take();
    assert_eq!(env_of(15, "initContainers"), json!([{"name": "A", "value": "new"}]));
    assert_eq!(env_of(16, "containers"), json!([{"name": "SET", "value": "new"}]));

    let site = site.with_replicas(1);
    enforce(&site);
    for (index, is_served) in served.into_iter().enumerate() {
        match site.dry_run(&claim_of("again", index)) {
            Ok(_) => assert!(is_served, "{:?}", cases[index]),
            Err(refusal) => {
                assert_eq!((is_served, refusal.is(INVALID, "[claim]")), (false, Ok(())), "{:?}", cases[index])
            }
        }
    }
}
