//! What each kind is counted at, and what a change to it is charged.

use serde_json::{Value, json};

use super::*;
use crate::{
    framework::Registry,
    objects::Kind,
    quota::resource::SandboxQuota,
    testing::{Gate, pool},
};

const CHAIN: &str = "[{name: pod-security}, {name: quota}]";
const PAST: &str = "'2001-01-01T00:00:00Z'";

fn gate(hard: &str, objects: &[&Value]) -> Gate {
    gate_of(quota(hard), objects)
}

fn gate_of(quota: Value, objects: &[&Value]) -> Gate {
    Gate::over(CHAIN, objects.iter().copied().cloned().chain([quota]))
}

/// Pools, replicas and CPUs.
fn used(objects: &[&Value]) -> [u32; 3] {
    used_by(quota("{pools: 99, replicas: 99, cpu: 999}"), objects)
}

fn used_by(quota: Value, objects: &[&Value]) -> [u32; 3] {
    let stored = gate_of(quota, objects).0.handle().cache().get(Kind::QUOTA, "", "q").unwrap();
    let quota: SandboxQuota = stored.parse().unwrap();
    ["pools", "replicas", "cpu"].map(|key| quota.used(key).fits(1.into()))
}

fn pod(owner: &Value, name: &str, cpu: u32) -> Value {
    owned_by(owner, object("v1", "Pod", name, pod_template(cpu)["spec"].take()))
}

fn job(name: &str, parallelism: u32) -> Value {
    object("batch/v1", "Job", name, json!({"parallelism": parallelism, "template": pod_template(1)}))
}

#[test]
fn a_quota_counts_the_families_that_it_names_and_without_any_only_sandbox_pools() {
    let native = pool(1, &pod_template(1)["spec"].to_string());
    let objects = [&native, &app("Deployment", "d", 2, 1), &sandbox("s", 4)];
    let counting =
        |families| with(&quota("{pools: 9, replicas: 9, cpu: 9}"), &format!("spec: {{workloads: {families}}}"));
    assert_eq!(used_by(counting("null"), &objects), [1, 1, 1]);
    assert_eq!(used_by(counting("[kubernetes]"), &objects), [1, 2, 2]);
    assert_eq!(used_by(counting("[scitix, agent-sandbox, unknown]"), &objects), [1, 2, 5]);
    gate_of(counting("null"), &[]).create(&app("Deployment", "d", 50, 1)).admitted();
    gate_of(counting("[kubernetes]"), &[]).create(&with(&native, "spec: {replicas: 50}")).admitted();
}

#[test]
fn each_pod_is_counted_once_at_the_top_of_its_owners() {
    let deployment = app("Deployment", "d", 3, 2);
    let set = owned_by(&deployment, app("ReplicaSet", "d-1", 3, 2));
    assert_eq!(used(&[&deployment, &set, &pod(&set, "p", 2)]), [1, 3, 6]);

    let warm = warm_pool("w", 2, "t");
    let idle = owned_by(&warm, sandbox("idle", 3));
    let bound = claim("bound", "w");
    let taken = owned_by(&bound, sandbox("taken", 3));
    let objects = [&template("t", 3), &warm, &idle, &bound, &taken, &pod(&taken, "p", 3), &claim("waiting", "w")];
    assert_eq!(used(&objects), [1, 4, 12]);
}

#[test]
fn a_forged_or_dangling_owner_lowers_no_charge() {
    let warm = warm_pool("w", 1, "t");
    let idle = owned_by(&warm, sandbox("idle", 1));
    let deployment = app("Deployment", "d", 1, 1);
    let empty = warm_pool("empty", 1, "t");
    let objects = [&template("t", 1), &warm, &idle, &deployment, &empty];
    let full = gate("cpu: 3", &objects);
    let owners = [&warm, &with(&empty, "metadata: {uid: other}"), &warm_pool("gone", 9, "t"), &deployment, &idle];
    for owner in owners {
        let forged = owned_by(owner, sandbox("forged", 1));
        full.create(&forged).short("0 of 1 replicas fit. SandboxQuota q, cpu: 3 of 3 used");
        assert_eq!(used(&[&objects[..], &[&forged]].concat()), [3, 4, 4]);
    }
    full.create(&owned_by(&empty, sandbox("dear", 2))).short("0 of 1");
    full.create(&owned_by(&empty, sandbox("real", 1))).admitted();
    full.create(&owned_by(&deployment, app("ReplicaSet", "large", 9, 1))).short("1 of 9 replicas fit");
}

#[test]
fn a_configured_kind_pays_for_replica_sets_only_if_it_makes_them() {
    let forged = |api_version: &str, kind: &str, more: Value| {
        let mut entry = json!({"name": "own", "apiVersion": api_version, "kind": kind, "resource": "owns"});
        json_patch::merge(&mut entry, &json!({"template": "spec.template", "replicas": "spec.replicas"}));
        json_patch::merge(&mut entry, &more);
        let config = json!({"workloads": [entry], "plugins": [{"name": "quota"}]});
        let owner = object(api_version, kind, "o", app("", "", 2, 1)["spec"].take());
        let set = owned_by(&owner, app("ReplicaSet", "s", 2, 1));
        let quota = with(&quota("replicas: 2"), "spec: {workloads: [own, kubernetes]}");
        Gate::build(&Registry::builtin(), &config.to_string(), [owner, quota]).create(&set)
    };
    forged("example.com/v1", "Pool", json!({})).short("0 of 2");
    forged("example.com/v1", "Pool", json!({"ownsReplicaSets": true})).admitted();
    forged("argoproj.io/v1alpha1", "Rollout", json!({})).admitted();
}

#[test]
fn a_fault_that_its_owner_excuses_takes_no_child_past_the_limit() {
    let deployment = app("Deployment", "d", 1, 1);
    let set = |replicas| {
        with(&owned_by(&deployment, app("ReplicaSet", "s", replicas, 1)), "spec: {template: {spec: {hostPID: true}}}")
    };
    let full = gate("replicas: 1", &[&deployment]);
    assert!(full.create(&set(1)).warnings.contains("admitted as its owner is what is judged"));
    full.create(&set(2)).short("1 of 2 replicas fit");
}

#[test]
fn only_a_copy_of_its_owner_may_leave_a_limited_resource_unset() {
    let unset = |object| with(&object, "spec: {template: {spec: {containers: [{name: a, image: 'a:1'}]}}}");
    let old = unset(app("Deployment", "old", 1, 0));
    let new = app("Deployment", "new", 1, 1);
    let gate = gate("cpu: 1", &[&old, &new]);
    gate.create(&owned_by(&old, unset(app("ReplicaSet", "s", 1, 0)))).admitted();
    gate.create(&owned_by(&new, unset(app("ReplicaSet", "s", 1, 0)))).invalid("must be set, because SandboxQuota q");
    let free = "spec: {podTemplate: {spec: {containers: [{name: a, image: 'a:1'}]}}}";
    gate.update(&template("t", 1), &with(&template("t", 1), free)).invalid("must be set");
}

#[test]
fn surge_is_free_for_a_rollout_and_for_nothing_else() {
    let deployment = app("Deployment", "d", 4, 2);
    let old = owned_by(&deployment, app("ReplicaSet", "old", 4, 1));
    let new = |replicas| owned_by(&deployment, app("ReplicaSet", "new", replicas, 2));
    assert_eq!(used(&[&deployment, &old, &new(1)]), [1, 4, 8]);
    let rolling = gate("{pools: 1, replicas: 4, cpu: 8}", &[&deployment, &old]);
    rolling.create(&new(1)).admitted();
    rolling.create(&new(2)).short("1 of 2 replicas fit");

    let settled = gate("replicas: 4", &[&deployment, &new(4)]);
    for cpu in [1, 2] {
        settled.create(&owned_by(&deployment, app("ReplicaSet", "forged", 1, cpu))).short("0 of 1");
    }
    let wide = with(&deployment, "spec: {strategy: {rollingUpdate: {maxSurge: 3}}}");
    gate("replicas: 4", &[&wide, &old]).create(&new(3)).admitted();
    let recreated = with(&deployment, "spec: {strategy: {type: Recreate}}");
    gate("replicas: 4", &[&recreated, &old]).create(&new(1)).short("0 of 1");
}

#[test]
fn pods_keep_their_price_until_they_are_replaced() {
    let deployment = app("Deployment", "d", 2, 4);
    let set = owned_by(&deployment, app("ReplicaSet", "s", 2, 4));
    let cheaper = app("Deployment", "d", 2, 1);
    assert_eq!(used(&[&cheaper, &set]), [1, 2, 8]);
    gate("cpu: 8", &[&cheaper, &set]).update(&cheaper, &deployment).admitted();
    gate("cpu: 9", &[&deployment, &set]).update(&deployment, &app("Deployment", "d", 8, 1)).short("3 of 8");
    let stateful = app("StatefulSet", "d", 2, 4);
    gate("cpu: 9", &[&stateful]).update(&stateful, &app("StatefulSet", "d", 8, 1)).short("3 of 8");
    let edited = sandbox("s", 1);
    assert_eq!(used(&[&edited, &pod(&edited, "s", 5)]), [0, 1, 5]);
}

#[test]
fn a_daemon_set_pays_for_a_dearer_template_before_its_pods_are_replaced() {
    let daemons = app("DaemonSet", "d", 0, 3);
    assert_eq!(used(&[&daemons, &pod(&daemons, "cheap", 1), &pod(&daemons, "dear", 4)]), [0, 2, 7]);
}

#[test]
fn an_adoption_costs_nothing_even_of_a_sandbox_from_a_dearer_template() {
    let warm = warm_pool("w", 1, "t");
    let idle = owned_by(&warm, sandbox("s", 4));
    let waiting = claim("c", "w");
    let full = gate("{replicas: 2, cpu: 5}", &[&template("t", 1), &warm, &idle, &waiting]);
    full.update(&idle, &owned_by(&waiting, sandbox("s", 4))).admitted();
    full.update(&idle, &sandbox("s", 4)).short("0 of 1");
    full.create(&claim("next", "w")).short("0 of 1 replicas fit. SandboxQuota q");
}

#[test]
fn the_garbage_collector_can_orphan_children_at_a_full_quota() {
    let deployment = with(&app("Deployment", "d", 2, 1), &format!("metadata: {{deletionTimestamp: {PAST}}}"));
    let sets = [app("ReplicaSet", "new", 2, 1), app("ReplicaSet", "old", 0, 1)];
    let owned = sets.clone().map(|set| owned_by(&deployment, set));
    let full = gate("{pools: 1, replicas: 2, cpu: 2}", &[&deployment, &owned[0], &owned[1]]);
    for (owned, orphan) in owned.iter().zip(&sets) {
        full.update(owned, orphan).admitted();
    }
}

#[test]
fn suspended_and_expired_ones_give_their_room_back_and_pay_to_resume() {
    let bound = claim("c", "w");
    let running = owned_by(&bound, sandbox("s", 1));
    let expired = with(&running, &format!("spec: {{shutdownTime: {PAST}}}"));
    let surroundings = [&template("t", 1), &warm_pool("w", 0, "t"), &sandbox("other", 1)];
    for resting in [suspended(&running), expired] {
        let objects = [&surroundings[..], &[&bound, &resting]].concat();
        assert_eq!(used(&objects), [1, 1, 1]);
        gate("replicas: 1", &objects).update(&resting, &running).short("0 of 1");
        gate("replicas: 2", &objects).update(&resting, &running).admitted();
    }
    let lapsed = with(&bound, &format!("spec: {{lifecycle: {{shutdownTime: {PAST}}}}}"));
    assert_eq!(used(&[&surroundings[..], &[&lapsed]].concat()), [1, 1, 1]);
}

#[test]
fn a_template_is_charged_for_every_pool_and_waiting_claim_that_it_prices() {
    let bound = claim("bound", "a");
    let taken = owned_by(&bound, sandbox("s", 1));
    let users = [&warm_pool("a", 2, "t"), &warm_pool("b", 1, "t"), &claim("waiting", "a"), &bound, &taken];
    let stored = template("t", 1);
    let edit = gate("cpu: 10", &[&users[..], &[&stored]].concat());
    edit.update(&stored, &template("t", 2)).admitted();
    let refusal = "quota: 3 of 4 replicas fit, of the pools and claims that use this template. SandboxQuota q, cpu";
    edit.update(&stored, &template("t", 3)).short(refusal);
    gate("cpu: 10", &users).create(&template("t", 2)).admitted();
    gate("cpu: 10", &users).create(&template("t", 3)).short(refusal);

    let empty = warm_pool("w", 0, "t");
    let objects = [&stored, &template("dear", 9), &empty, &claim("waiting", "w")];
    gate("cpu: 8", &objects).update(&empty, &warm_pool("w", 0, "dear")).short("SandboxQuota q, cpu: 1 of 8 used");
}

#[test]
fn jobs_count_while_they_run_and_a_daemon_set_by_its_pods() {
    let finished = with(&job("finished", 9), "status: {conditions: [{type: Complete, status: 'True'}]}");
    let resting = with(&job("resting", 9), "spec: {suspend: true}");
    let cron = object("batch/v1", "CronJob", "c", json!({"jobTemplate": {"spec": job("", 2)["spec"]}}));
    let daemons = app("DaemonSet", "d", 0, 1);
    let objects = [&finished, &resting, &cron, &owned_by(&cron, job("c-1", 2)), &daemons, &pod(&daemons, "p", 1)];
    assert_eq!(used(&objects), [0, 3, 3]);

    let gate = gate("replicas: 4", &objects);
    gate.update(&resting, &job("resting", 9)).short("1 of 9 replicas fit");
    gate.create(&owned_by(&cron, job("c-2", 2))).short("1 of 2 replicas fit");
    let second = gate.create(&with(&cron, "metadata: {name: second, uid: second}"));
    second.admitted();
    assert!(second.warnings.contains("its Jobs are charged as they come, and now 1 of 2 replicas fit"));
}

#[test]
fn a_pool_selector_takes_an_object_with_all_that_it_owns() {
    let selecting = |hard| with(&quota(hard), "spec: {poolSelector: {matchLabels: {team: a}}}");
    let plain = app("Deployment", "d", 2, 1);
    let labelled = with(&plain, "metadata: {labels: {team: a}}");
    let set = owned_by(&plain, app("ReplicaSet", "s", 3, 1));
    assert_eq!(used_by(selecting("{pools: 9, replicas: 9, cpu: 9}"), &[&labelled, &set]), [1, 3, 3]);
    assert_eq!(used_by(selecting("{pools: 9, replicas: 9, cpu: 9}"), &[&plain, &set]), [0, 0, 0]);
    gate_of(selecting("replicas: 2"), &[&labelled]).create(&set).short("2 of 3");
    gate_of(selecting("replicas: 2"), &[&plain]).create(&set).admitted();
    gate_of(selecting("replicas: 1"), &[&plain]).update(&plain, &labelled).short("1 of 2");
}

#[test]
fn an_owner_that_is_not_selected_takes_as_many_children_out_as_it_has_places() {
    let selector = "spec: {poolSelector: {matchExpressions: [{key: free, operator: DoesNotExist}]}}";
    let selecting = |hard| with(&quota(hard), selector);
    let free = |owner| with(&owner, "metadata: {labels: {free: 'true'}}");
    let deployment = free(app("Deployment", "d", 2, 2));
    let old = owned_by(&deployment, app("ReplicaSet", "old", 2, 1));
    let new = |replicas| owned_by(&deployment, app("ReplicaSet", "new", replicas, 2));
    let bound = free(claim("c", "w"));
    let objects = [&deployment, &old, &new(1), &bound, &owned_by(&bound, sandbox("s", 1))];
    assert_eq!(used_by(selecting("{pools: 9, replicas: 9, cpu: 9}"), &objects), [0, 0, 0]);

    let full = || selecting("{pools: 0, replicas: 0, cpu: 0}");
    gate_of(full(), &[&deployment]).create(&new(2)).admitted();
    gate_of(full(), &[&deployment, &old]).create(&new(1)).admitted();
    gate_of(full(), &[&deployment]).create(&new(9)).short("2 of 9");
    assert_eq!(used_by(selecting("{pools: 9, replicas: 9, cpu: 99}"), &[&deployment, &new(9)]), [0, 7, 14]);

    let warm = free(warm_pool("w", 1, "t"));
    let idle = owned_by(&warm, sandbox("s", 1));
    let waiting = claim("c", "w");
    let paid = gate_of(selecting("cpu: 1"), &[&template("t", 1), &warm, &idle, &waiting]);
    paid.update(&idle, &owned_by(&waiting, sandbox("s", 1))).admitted();
    paid.update(&idle, &sandbox("s", 1)).short("0 of 1");
}

#[test]
fn pools_are_the_objects_with_a_replica_count() {
    let gate = gate("pools: 0", &[&template("t", 1)]);
    for pool in [warm_pool("w", 0, "t"), app("Deployment", "d", 1, 1), app("ReplicaSet", "s", 1, 1)] {
        gate.create(&pool).short("pools: 0 of 0 used");
    }
    for single in [claim("c", "w"), sandbox("s", 1), job("j", 2)] {
        gate.create(&single).admitted();
    }
}

#[test]
fn fit_lowers_each_kind_with_a_count_and_then_leaves_it_as_it_is() {
    let stored = template("t", 2);
    let kinds = [
        ("replicas", warm_pool("w", 9, "t")),
        ("replicas", app("Deployment", "d", 9, 2)),
        ("parallelism", job("j", 9)),
    ];
    for (count, object) in kinds {
        let manifest = with(&object, "metadata: {annotations: {poolgate.dev/fit: 'true'}}");
        let fitted = gate("{replicas: 4, cpu: 8}", &[&stored]).create(&manifest).admitted().clone();
        assert_eq!(fitted["spec"][count], 4);
        assert_eq!(gate("{replicas: 4, cpu: 8}", &[&stored, &fitted]).update(&fitted, &manifest).admitted(), &fitted);
    }

    let asking =
        |replicas| with(&app("Deployment", "d", replicas, 1), "metadata: {annotations: {poolgate.dev/fit: 'true'}}");
    assert_eq!(gate("replicas: 0", &[&asking(0)]).update(&asking(0), &asking(3)).admitted(), &asking(0));
    gate("replicas: 0", &[]).create(&asking(3)).short("0 of 3");
}

#[test]
fn the_members_of_an_env_must_fit_together() {
    let member = |name, replicas| json!({"name": name, "spec": {"replicas": replicas, "template": pod_template(1)}});
    let env = |first: u32, second: u32| {
        let clusters = json!([{"clusterID": "here", "members": [member("a", first), member("b", second)]}]);
        object("agents.navix.sh/v1alpha1", "SandboxEnv", "e", json!({"clusters": clusters}))
    };
    gate("replicas: 10", &[]).create(&env(6, 4)).admitted();
    gate("replicas: 10", &[]).create(&env(6, 6)).short(r#"member "b": 4 of 6 replicas fit"#);

    let stored =
        |name, replicas| object("agents.navix.sh/v1alpha1", "SandboxPool", name, member(name, replicas)["spec"].take());
    let moved = gate("replicas: 10", &[&stored("a", 6), &stored("b", 4)]).update(&env(6, 4), &env(4, 6));
    moved.admitted();
    assert!(moved.warnings.contains("4 of 6 replicas fit"), "{}", moved.warnings);
}
