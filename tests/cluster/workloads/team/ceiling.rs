//! The ways in which a tenant could get more pods than a quota allows. The limit is 10 CPUs.

use serde_json::{Value, json};

use super::*;
use crate::workloads::stand_ins::reconcile;

const EXCEEDED: &str = "0 of 1 replicas fit. exceeded quota: SandboxQuota";

#[test]
fn real_pods_stay_under_the_ceiling_whatever_makes_them() {
    let site = three_replicas(json!({"extraArgs": []}));
    let _kubelet = Kubelet::start(&site.cluster);
    run_cases(
        &site,
        &[
            ("partition", partition),
            ("clone-set", clone_set_partition),
            ("by-hand", replication_controller_and_bare_pods),
            ("daemons", daemon_sets),
            ("replica-sets", replica_sets_by_hand),
            ("stalled", stalled_surge),
            ("grace", long_grace_period),
            ("relabel", relabelled_pods),
            ("orphans", orphaned_pods),
            ("unlabelled", namespaces_that_are_not_enforced),
            ("selector", claims_of_a_selected_warm_pool),
        ],
    );
}

fn partition(team: &Team) {
    let set = with(team.app("StatefulSet", "db", 1, "9"), json!({"spec": {"podManagementPolicy": "Parallel"}}));
    let set = team.create(&set).unwrap();
    team.await_rollout(&set);
    let strategy = json!({"rollingUpdate": {"partition": 60}});
    team.patch(
        &set,
        "",
        json!({"spec": {"replicas": 60, "template": template("db", cpu("10m")), "updateStrategy": strategy}}),
    )
    .unwrap();
    team.await_event(&set, EXCEEDED);
    team.await_status("running", 18_000);
    assert_eq!(team.status("ceiling"), 19_000);
}

/// The test plays Kruise, which makes the pods below the partition from the old revision.
fn clone_set_partition(team: &Team) {
    let set = team.admin.create(&team.own(replicated("CloneSet", "clones", 1, 9))).unwrap();
    let old_pod =
        |index| with(team.pod(&format!("p{index}"), "9"), json!({"metadata": {"ownerReferences": owned_by(&set)}}));
    team.admin.create(&old_pod(0)).unwrap();
    team.await_status("running", 9000);
    let cheaper = |replicas| {
        team.admin.patch(&set, "", json!({"spec": {"replicas": replicas, "template": costing("clones", 1)}}))
    };
    cheaper(9).unwrap_err().is(FULL, "2 of 9 replicas fit").unwrap();
    cheaper(2).unwrap();
    assert_eq!((1..9).filter(|index| team.admin.create(&old_pod(*index)).is_ok()).count(), 1);
}

fn replication_controller_and_bare_pods(team: &Team) {
    let controller = |replicas| {
        let spec = json!({"replicas": replicas, "template": template("old", cpu("4"))});
        team.own(workload("v1", "ReplicationController", "old", spec))
    };
    team.create(&controller(50)).unwrap_err().is(FULL, "2 of 50 replicas fit").unwrap();
    let stored = team.create(&controller(1)).unwrap();
    team.scale(&stored, 3).unwrap_err().is(FULL, "2 of 3 replicas fit").unwrap();

    let refusal = team.create(&team.pod("large", "60")).unwrap_err();
    assert_eq!((refusal.code, refusal.is(FULL, EXCEEDED)), (403, Ok(())));
    let results = in_parallel(12, 0..12, |index| team.create(&team.pod(&format!("p{index}"), "1")));
    let refusals: Vec<_> = results.iter().filter_map(|result| result.as_ref().err()).collect();
    assert_eq!(refusals.len(), 6, "{refusals:?}");
    let resize = json!({"spec": pod_spec(cpu("2"))});
    team.admin
        .patch(results.iter().flatten().next().unwrap(), "/resize", resize)
        .unwrap_err()
        .is(FULL, EXCEEDED)
        .unwrap();
    let free = with(team.pod("free", "0"), json!({"spec": pod_spec(json!({}))}));
    team.create(&free).unwrap_err().is("InvalidSpec", "must be set, because SandboxQuota by-hand").unwrap();
    ["used", "running"].iter().for_each(|field| team.await_status(field, 10_000));
}

fn daemon_sets(team: &Team) {
    for index in 0..4 {
        let labels = json!({"metadata": {"labels": {"zone": "a"}}});
        team.admin.create(&with(node(&format!("a{index}"), json!({"cpu": 99, "pods": 99})), labels)).unwrap();
    }
    let in_zone = |zone| json!({"spec": {"template": {"spec": {"nodeSelector": {"zone": zone}, "tolerations": [{"operator": "Exists"}]}}}});
    let daemons =
        |name: &str, cpus, zone| with(team.own(app("DaemonSet", name, template(name, cpu(cpus)))), in_zone(zone));
    eventually(|| {
        team.dry_run(&daemons("large", "3", "a"))
            .err()
            .unwrap_or_default()
            .is(FULL, "quota: 3 of 4 replicas fit, of one for each node")
    });

    let parked = ["x", "y", "z"].map(|name| team.create(&daemons(name, "2", "nowhere")).unwrap());
    let results = in_parallel(3, &parked, |set| team.patch(set, "", in_zone("a")));
    assert_eq!(results.iter().flatten().count(), 1);
    ["used", "running"].iter().for_each(|field| team.await_status(field, 8000));
}

fn replica_sets_by_hand(team: &Team) {
    // Even when paused, a Deployment scales its other ReplicaSets down if it rolls, or once its own pods are available.
    let hands_off = json!({"spec": {"strategy": {"type": "Recreate"}, "minReadySeconds": 590}});
    let deployment = team.create(&with(team.app("Deployment", "web", 8, "1"), hands_off)).unwrap();
    team.await_rollout(&deployment);
    team.patch(&deployment, "", json!({"spec": {"paused": true}})).unwrap();
    team.await_rollout(&deployment);
    for index in 0..3 {
        let labels = json!({"app": "web", "by-hand": index.to_string()});
        let spec = json!({"selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}}});
        let metadata = json!({"labels": labels, "ownerReferences": owned_by(&deployment)});
        let set =
            with(team.app("ReplicaSet", &format!("s{index}"), 20, "1"), json!({"metadata": metadata, "spec": spec}));
        team.create(&set).unwrap();
    }
    team.await_event(&deployment, "booked replicas and extra pods already hold");
    team.await_status("excess", 4000);
    assert_eq!(team.status("used"), 8000);
}

/// The test plays the controller of a rollout that has stalled.
fn stalled_surge(team: &Team) {
    let other = team.create(&team.app("Deployment", "other", 2, "1")).unwrap();
    let set = team.admin.create(&team.own(replicated("CloneSet", "clones", 6, 1))).unwrap();
    team.await_status("used", 8000);
    let mut surge = (0..).map(|index| {
        eventually(|| equal(team.quota()["status"]["reservations"].take(), Value::Null));
        team.create(&with(
            team.pod(&format!("p{index}"), "1"),
            json!({"metadata": {"ownerReferences": owned_by(&set)}}),
        ))
    });
    surge.find_map(Result::err).unwrap().is(FULL, "extra pods already hold 12 of the ceiling of 12500m").unwrap();
    assert_eq!([team.status("used"), team.status("excess")], [8000, 4000]);

    // What is left of the limit is not safe to book, but what is booked keeps its place.
    team.scale(&other, 4).unwrap_err().is(FULL, "2 of 4 replicas fit").unwrap();
    team.request("DELETE", &format!("{}?labelSelector=app=other", collection(&team.pod("", "0"))), &json!({})).unwrap();
    team.await_pods(12);
}

fn long_grace_period(team: &Team) {
    let strategy = json!({"rollingUpdate": {"maxUnavailable": "100%"}});
    let deployment =
        with(team.app("Deployment", "web", 5, "2"), json!({"spec": {"template": lingering(), "strategy": strategy}}));
    let deployment = team.create(&deployment).unwrap();
    team.await_rollout(&deployment);
    let restart = |round: u32| {
        team.warnings_of_patch(
            &deployment,
            json!({"spec": {"template": {"metadata": {"annotations": {"round": round.to_string()}}}}}),
        )
    };
    restart(0);
    team.await_event(&deployment, "exceeded quota:");
    eventually(|| equal((team.status("running"), team.status("terminating")), (12_000, 10_000)));
    for round in 1..4 {
        holds(restart(round), "its new pods have to wait for terminating ones").unwrap();
    }

    let template = team.admin.create(&team.own(sandbox_template("t", 1))).unwrap();
    team.admin.create(&team.own(warm_pool("cold", 0, name_of(&template)))).unwrap();
    team.scale(&deployment, 0).unwrap();
    // Until then, a pod that a ReplicaSet is still trying to create would take the room that is freed below.
    let is_at_rest = |set: &Value| {
        set["spec"]["replicas"] == 0 && set["status"]["observedGeneration"] == set["metadata"]["generation"]
    };
    eventually(|| equal(team.all("apps/v1", "ReplicaSet").iter().all(is_at_rest), true));
    team.await_status("terminating", 12_000);
    team.admin
        .create(&team.own(claim("c", "cold")))
        .unwrap_err()
        .is(FULL, "12 of that is in terminating pods")
        .unwrap();
    team.request("DELETE", &url(&team.pods()[0]), &json!({"gracePeriodSeconds": 1})).unwrap();
    team.await_status("running", 10_000);
    // The replica that is asked may have yet to see that count.
    within(10, || team.admin.create(&team.own(claim("c", "cold"))));
    team.request("DELETE", &collection(&team.pods()[0]), &json!({"gracePeriodSeconds": 0})).unwrap();
}

fn name_of(object: &Value) -> &str {
    text(&object["metadata"]["name"])
}

fn relabelled_pods(team: &Team) {
    let deployment = team.create(&team.app("Deployment", "web", 5, "2")).unwrap();
    team.await_rollout(&deployment);
    for _ in 0..4 {
        team.pods()
            .iter()
            .for_each(|pod| drop(team.patch(pod, "", json!({"metadata": {"labels": {"app": null}}})).unwrap()));
    }
    team.await_event(&deployment, "exceeded quota:");
    team.await_status("running", 12_000);
    assert_eq!(team.status("ceiling"), 12_500);

    // An admin's edit does not make good what the tenant has forced over the limit.
    eventually(|| {
        equal((team.status("used") >= 20_000, team.quota()["status"]["reservations"].is_null()), (true, true))
    });
    team.edit_quota(json!({"hard": {"pools": 9}}));
    assert_eq!(team.status("ceiling"), 12_500);
}

fn orphaned_pods(team: &Team) {
    let first = team.create(&team.job("first", json!({"parallelism": 10}))).unwrap();
    team.await_pods(10);
    team.request("DELETE", &url(&first), &json!({"propagationPolicy": "Orphan"})).unwrap();
    eventually(|| team.is_gone(&first));
    team.await_status("used", 10_000);
    eventually(|| team.refusal(&team.job("second", json!({"parallelism": 10}))).is(FULL, "0 of 10 replicas fit"));
}

fn namespaces_that_are_not_enforced(team: &Team) {
    for (namespace, label) in [("plain", Value::Null), ("on-trial", json!("warn"))] {
        let labels = with(json!({"team": team.name}), json!({"poolgate.dev/enforce": label}));
        team.admin.namespace(namespace, labels);
        eventually(|| team.admin.get(&object("v1", "ServiceAccount", namespace, "default")));
        let there = |object| with(object, json!({"metadata": {"namespace": namespace}}));
        let large = there(team.app("Deployment", "web", 50, "1"));
        eventually(|| team.admin.dry_run(&large).err().unwrap_or_default().is(FULL, "10 of 50 replicas fit"));
        eventually(|| team.admin.dry_run(&there(team.pod("large", "11"))).err().unwrap_or_default().is(FULL, EXCEEDED));

        // The quota brings no other plugin, and a pod that takes all of it is not refused by itself.
        let pod = there(with(team.pod("p", "10"), json!({"spec": pod_spec(with(cpu("10"), privileged()))})));
        let stored = team.admin.create(&pod).unwrap();
        assert_eq!(stored["spec"]["automountServiceAccountToken"], Value::Null);
        team.admin.create(&there(team.pod("next", "1"))).unwrap_err().is(FULL, EXCEEDED).unwrap();
        team.admin.delete(&pod).unwrap();
        team.await_status("used", 0);
    }
    assert_eq!(team.quota()["status"]["conditions"][0]["status"], "True");
}

fn claims_of_a_selected_warm_pool(team: &Team) {
    team.edit_quota(json!({"poolSelector": {"matchLabels": {"tier": "gpu"}}}));
    team.admin.create(&team.own(sandbox_template("t", 3))).unwrap();
    team.admin
        .create(&team.own(with(warm_pool("w", 1, "t"), json!({"metadata": {"labels": {"tier": "gpu"}}}))))
        .unwrap();
    team.await_status("used", 3000);
    let claim = |name| team.admin.create(&team.own(claim(name, "w")));
    claim("a").and(claim("b")).unwrap();
    claim("c").unwrap_err().is(FULL, "0 of 1 replicas fit").unwrap();
}

#[test]
fn pods_that_another_webhook_refuses_starve_no_other_workload() {
    let site = three_replicas(json!({"extraArgs": []}));
    let picky = "if std.startsWith(pod.metadata.name, 'refused') then a.denied('not this one') else a.allowed()";
    site.create(&pod_webhook("picky", false, picky)).unwrap();
    let team = Team::new(&site, "a", json!({"hard": {"requests.cpu": 40}}));
    eventually(|| team.dry_run(&team.pod("refused", "1")).err().unwrap_or_default().is("Forbidden", "not this one"));
    let set = team.create(&with(team.app("StatefulSet", "refused", 0, "1"), json!({}))).unwrap();
    let retry = |index| {
        with(team.pod(&format!("refused-{index}"), "1"), json!({"metadata": {"ownerReferences": owned_by(&set)}}))
    };
    let other = team.create(&team.app("Deployment", "other", 0, "1")).unwrap();
    team.scale(&other, 30).unwrap();
    team.await_pods(30);

    assert!(in_parallel(6, 0..60, |index| team.create(&retry(index))).iter().all(Result::is_err));
    team.request("DELETE", &collection(&team.pods()[0]), &Value::Null).unwrap();
    within(20, || equal(team.pods().len(), 30));
    let reserved = team.quota()["status"]["reservations"].take();
    assert!(
        items(&reserved).iter().map(|held| millis(&held["running"]["requests.cpu"])).sum::<u64>() > 0,
        "{reserved}"
    );
    team.create(&team.app("Deployment", "more", 2, "1")).unwrap();
    team.await_pods(32);
}

#[test]
fn of_two_hundred_claims_at_once_exactly_the_ten_that_fit_are_stored_and_served() {
    take_machine(Share::Whole);
    let site = limit(install(json!({})), 3, 14);
    site.create(&sandbox_template("t", 1)).unwrap();
    site.create(&warm_pool("warm", 4, "t")).unwrap();
    reconcile(&site);
    for round in 0..amount(1, 3) {
        await_used(&site, 4);
        let results = in_parallel(200, 0..200, |index| site.create(&claim(&format!("c{round}-{index}"), "warm")));
        for refusal in results.iter().filter_map(|result| result.as_ref().err()) {
            assert_eq!(refusal.code, 403, "{refusal:?}");
            refusal.is(FULL, "0 of 1 replicas fit. SandboxQuota team-a, requests.cpu: 14 of 14 used").unwrap();
        }
        let stored = site.list(&claim("", ""));
        assert_eq!(stored.len(), 10);

        // With the quota full, four adopt, six start cold, and the pool refills.
        reconcile(&site);
        assert_eq!(pods_of(&site, "agent").len(), 14);
        await_used(&site, 14);
        stored.iter().for_each(|claim| drop(site.delete(claim).unwrap()));
        within(2 * PATIENCE, || is_used(&site, 4));
    }
}
