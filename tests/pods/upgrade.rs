//! From the last release to this one and back, by the manual's own lines.

use std::fs;

use serde_json::{Value, json};

use crate::{manual::beside_the_manifests, site::*, support::*};

/// A namespace whose quota counts Kubernetes' own kinds.
const APPS: &str = "research";
const CALLS: [Call; 8] =
    [good_pod, bad_pod, small_pool, large_pool, good_deployment, second_deployment, good_config_map, bad_config_map];

/// A real create, so that it goes through the ledger.
fn small_pool(site: &Cluster) -> Result<(), String> {
    let stored = site.create(&pool(TEAM, &format!("p{}", fastrand::u64(..)), 1, cpu("1m")));
    stored.and_then(|stored| site.delete(&stored)).map(drop).map_err(|refusal| refusal.message)
}

fn large_pool(site: &Cluster) -> Result<(), String> {
    site.refusal(&pool(TEAM, "large", 50, cpu("1"))).is("InsufficientResources", "9 of 50 replicas fit")
}

fn good_deployment(site: &Cluster) -> Result<(), String> {
    site.dry_run(&deployment(TEAM, "web", 1, json!({}))).map(drop).map_err(|refusal| refusal.message)
}

fn good_config_map(site: &Cluster) -> Result<(), String> {
    let stored = site.dry_run(&object("v1", "ConfigMap", TEAM, "good")).map_err(|refusal| refusal.message)?;
    equal(&stored["data"], &json!({"stamped": "true"}))
}

fn bad_config_map(site: &Cluster) -> Result<(), String> {
    site.refusal(&object("v1", "ConfigMap", TEAM, "bad")).is("Forbidden", "that name is reserved")
}

/// Stores one of each thing that an upgrade must keep.
fn furnish(site: &Site) -> Vec<Value> {
    let quota = json!({"namespaceSelector": {"matchLabels": {"team": "a"}}, "hard": {"requests.cpu": 10}});
    let refuse = "if a.admissionRequest().object.metadata.name == import 'names/reserved.json' \
        then a.denied('that name is reserved') else a.allowed()";
    let stamp = "a.patched('stamped', [a.jsonPatchOp('add', '/data', {stamped: 'true'})])";
    let only_team = json!({"spec": {"webhookConfiguration": {"namespaceSelector": {"matchLabels": {"team": "a"}}}}});
    // On an emulated CPU, a worker is slow to start.
    let patient = json!({"spec": {"timeoutSeconds": 30}});
    let objects = [
        own("SandboxQuota", "", "team-a", quota),
        own("JsonnetLibrary", TEAM, "names", json!({"data": {"reserved.json": "\"bad\""}})),
        with(admission(TEAM, "names", false, refuse), patient.clone()),
        with(with(admission("", "stamp", true, stamp), only_team), patient),
    ];
    let mut stored = objects.map(|object| within(SLOW, || site.create(&object))).to_vec();
    stored.push(site.run_pool());
    stored.extend(fill_a_quota_with_apps(site));
    stored.push(object("v1", "Secret", HOME, "poolgate-tls"));
    stored
}

/// A Deployment that fills its quota, and a bare pod, which 0.2.0 does not count.
fn fill_a_quota_with_apps(site: &Site) -> Vec<Value> {
    site.namespace(APPS, json!({"poolgate.dev/enforce": "true", "team": APPS}));
    let selector = json!({"matchLabels": {"team": APPS}});
    let limit = json!({"namespaceSelector": selector, "workloads": ["kubernetes"], "hard": {"replicas": 1}});
    let objects = [
        own("SandboxQuota", "", APPS, limit),
        deployment(APPS, "web", 1, json!({})),
        with(object("v1", "Pod", APPS, "bare"), json!({"spec": pod_spec(json!({}))})),
    ];
    let stored = objects.map(|object| within(SLOW, || site.create(&object))).to_vec();
    within(SLOW, || equal(site.pods(APPS).iter().filter(|pod| pod["status"]["phase"] == "Running").count(), 2));
    stored
}

fn second_deployment(site: &Cluster) -> Result<(), String> {
    site.refusal(&deployment(APPS, "second", 1, json!({}))).is("InsufficientResources", "0 of 1 replicas fit")
}

/// All of `stored` that must not change, once the quota has settled.
fn snapshot(site: &Site, stored: &[Value]) -> Vec<Value> {
    within(SLOW, || {
        let status = site.get(&stored[0]).unwrap()["status"].take();
        equal(&status["used"], &json!({"requests.cpu": "20m"})).and(equal(items(&status["reservations"]).len(), 0))
    });
    let objects = stored.iter().map(|object| site.get(object).unwrap());
    let children =
        [site.pods(TEAM), site.pods(APPS), site.list(&object("apps/v1", "ControllerRevision", TEAM, ""))].concat();
    let lasting = |object: Value| {
        json!([
            object["metadata"]["uid"],
            object["spec"],
            object["data"],
            object["status"]["containerStatuses"][0]["containerID"]
        ])
    };
    objects.chain(children).map(lasting).collect()
}

fn follow_the_manual(heading: &str, values: &str) {
    let folder = beside_the_manifests();
    fs::copy(values, folder.path("my-values.yaml")).unwrap();
    Ran::of(shell(&commands("docs/upgrade.md", heading)[0]).current_dir(folder.path(""))).ok();
}

#[track_caller]
fn assert_runs(site: &Site, version: &str) {
    let replicas = site.pods(HOME);
    assert_eq!(replicas.len(), 2);
    for replica in replicas {
        holds(site.exec(&replica, "poolgate --version").ok(), version).unwrap();
    }
}

#[test]
fn an_upgrade_and_a_rollback_fail_no_call_and_lose_nothing() {
    let site = Site::empty();
    let values = site.values(json!({}));
    site.install(concat!(env!("CARGO_TARGET_TMPDIR"), "/last-release/manifests/chart"), &values);
    assert_runs(&site, "0.2.0");
    let stored = furnish(&site);
    within(SLOW, || CALLS.iter().try_for_each(|call| call(&site)));
    let mut before = snapshot(&site, &stored);
    // The migration writes down what the quota meant.
    before[0][1]["workloads"] = json!(["scitix"]);

    holds(poolgate(&["scan"]).err, "research is over its limit, replicas: 2 of 1 used").unwrap();

    let traffic = Traffic::start(&site.0, 2 * PAUSE, &CALLS);
    follow_the_manual("## Upgrade", &values);
    site.await_rollout();
    within(SLOW, || equal(&site.get(&stored[0]).unwrap()["status"]["running"], &json!({"requests.cpu": "20m"})));
    println!("{} calls through the upgrade", traffic.assert_flawless(10));
    assert_runs(&site, env!("CARGO_PKG_VERSION"));
    assert_eq!(snapshot(&site, &stored), before);

    let traffic = Traffic::start(&site.0, 2 * PAUSE, &CALLS);
    follow_the_manual("## Roll back", &values);
    site.await_rollout();
    within(SLOW, || equal(site.get(&stored[0]).unwrap()["status"]["running"].take(), Value::Null));
    println!("{} calls through the rollback", traffic.assert_flawless(10));
    assert_runs(&site, "0.2.0");
    assert_eq!(snapshot(&site, &stored), before);
}
