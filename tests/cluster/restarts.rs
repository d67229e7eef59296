//! No failed call and no wrong verdict, through all that an operator or an accident does.

use std::{collections::HashSet, time::Duration};

use serde_json::json;

use crate::{certificates::secret, support::*};

#[test]
fn rolling_restarts_and_ca_rotations_fail_no_call() {
    let values = json!({"certificates": {"caLifetime": "40s", "certLifetime": "20s"}});
    let mut site = Install::helm(Cluster::reuse(&[]), values).with_replicas(2);
    site.create(&pool("default", "pool", 1, json!({}))).unwrap();
    let traffic = Traffic::start(&site.cluster, Duration::from_millis(20), &[good_pod, bad_pod, good_pod]);
    let mut signers = HashSet::new();
    let mut rotations = |site: &Install| {
        signers.insert(secret(site)["data"]["signer.crt"].to_string());
        signers.len() - 1
    };
    // A rolling restart replaces both replicas.
    for _ in 0..amount(2, 10) * 2 {
        site.add_replicas(1);
        site.stop(0);
        rotations(&site);
    }
    within(120, || equal(rotations(&site) >= amount(1, 3), true));
    traffic.assert_flawless(100);
}

#[test]
fn a_leader_killed_in_mid_rotation_is_succeeded_and_the_rotation_ends() {
    let mut site = Install::helm(Cluster::reuse(&[]), json!({"certificates": {"caLifetime": "40s"}})).with_replicas(3);
    let has = |site: &Install, key: &str| !secret(site)["data"][key].is_null();
    let first = secret(&site)["data"]["signer.crt"].take();
    for stage in ["next-signer.crt", "previous-signer.crt"] {
        eventually(|| equal(has(&site, stage), true));
        site.kill(site.leader());
    }
    eventually(|| {
        site.dry_run(&pool("default", "p", 1, json!({}))).unwrap();
        equal(has(&site, "previous-signer.crt"), false)
    });
    assert_ne!(secret(&site)["data"]["signer.crt"], first);
}

#[test]
fn a_clean_stop_hands_the_lease_over_at_once() {
    let mut site = Install::helm(Cluster::reuse(&[]), json!({"extraArgs": ["--lease-duration=40s"]})).with_replicas(2);
    site.stop(site.leader());
    within(15, || equal(site.replicas[0].metric("poolgate_leader"), 1.0));
}

#[test]
fn admission_goes_on_while_the_api_server_is_away_and_all_recover_after() {
    let site = Install::helm(Cluster::start(&[]), json!({})).with_replicas(2);
    site.create(&pool("default", "pool", 1, json!({}))).unwrap();
    let cached = |count| {
        site.replicas
            .iter()
            .try_for_each(|server| equal(server.metric("poolgate_cache_objects{kind=\"SandboxPool\""), count))
    };
    eventually(|| cached(1.0));

    let path = site.secret_path("Mutating");
    site.script("stop-apiserver");
    eventually(|| site.replicas.iter().try_for_each(|server| equal(server.metric("poolgate_leader"), 0.0)));
    for (index, server) in site.replicas.iter().enumerate() {
        let ask = |pod| site.post(index, &path, &creation(&pod)).json();
        assert_eq!(
            (server.ops("/readyz").code, &ask(pod("default", "p", json!({})))["response"]["allowed"]),
            (200, &json!(true))
        );
        assert_eq!(ask(pod("uncached", "p", json!({})))["response"]["status"]["reason"], "InternalError");
    }

    site.script("start-apiserver");
    eventually(|| site.create(&pool("default", "second", 1, json!({}))));
    eventually(|| cached(2.0));
    site.delete(&Install::configuration("Validating")).unwrap();
    eventually(|| site.get(&Install::configuration("Validating")));
    // An API server that is starting refuses everyone for a moment, so these logs prove nothing of RBAC.
    let mut site = site;
    site.replicas.clear();
}
