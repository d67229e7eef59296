//! From the last release to this one and back, under traffic. It builds that release, so CI leaves it out.

use std::{path::Path, time::Duration};

use serde_json::json;

use crate::support::*;

fn large_pool(site: &Cluster) -> Result<(), String> {
    site.refusal(&pool("default", "large", 11, json!({}))).is("InsufficientResources", "10 of 11 replicas fit")
}

fn bad_config_map(site: &Cluster) -> Result<(), String> {
    site.refusal(&object("v1", "ConfigMap", "default", "c")).is("Forbidden", "not here")
}

/// As a Deployment does it. The leader goes first, so that the Lease is free while both releases run.
fn roll_out(site: &mut Install, program: &Path) {
    site.program = program.into();
    let leader = site.leader();
    for old in [leader, 0] {
        site.add_replicas(1);
        site.stop(old);
    }
}

#[test]
#[ignore = "builds the last release"]
fn an_upgrade_and_a_rollback_fail_no_call() {
    let calls: [Call; 4] = [good_pod, bad_pod, large_pool, bad_config_map];
    let mut site = Install::helm(Cluster::reuse(&[]), json!({}));
    site.program = last_release().into();
    let mut site = site.with_replicas(2);
    site.create(&own("SandboxQuota", "", "q", json!({"hard": {"replicas": 10}}))).unwrap();
    site.create(&admission("default", "no", false, "a.denied('not here')")).unwrap();
    eventually(|| calls.iter().try_for_each(|call| call(&site)));
    let traffic = Traffic::start(&site.cluster, Duration::from_millis(20), &calls);

    roll_out(&mut site, BINARY.as_ref());
    within(120, || equal(site.post(0, "/validate", &json!({})).code, 403));

    let steps = commands("docs/upgrade.md", "## Roll back");
    let (before, rest) = steps[0].split_once("helm rollback").unwrap();
    let run = |site: &Install, script| Ran::of(shell(script).env("KUBECONFIG", site.kubeconfig())).ok();
    run(&site, before);
    roll_out(&mut site, last_release());
    run(&site, rest.split_once('\n').unwrap().1);
    eventually(|| {
        equal(site.get(&Install::configuration("Validating")).unwrap().to_string().contains("warned-pods"), false)
    });
    traffic.assert_flawless(100);
}
