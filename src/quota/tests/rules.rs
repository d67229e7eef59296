//! What each kind is counted at, and what a change to it is charged.

use serde_json::{Value, json};

use super::*;
use crate::{
    framework::Registry,
    objects::{API_VERSION, Kind},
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
    ["pools", "replicas", "cpu"].map(|key| quota.status.as_ref().unwrap().used.amount(key).fits(1.into()))
}

fn pod(owner: &Value, name: &str, cpu: u32) -> Value {
    owned_by(owner, bare_pod(name, cpu))
}

fn job(name: &str, parallelism: u32) -> Value {
    object("batch/v1", "Job", name, json!({"parallelism": parallelism, "template": pod_template(1)}))
}

#[test]
fn a_quota_counts_the_families_that_it_names_and_without_any_every_pod() {
    let native = pool(1, &pod_template(1)["spec"].to_string());
    let objects = [&native, &app("Deployment", "d", 2, 1), &sandbox("s", 4), &bare_pod("p", 1)];
    let counting =
        |families| with(&quota("{pools: 9, replicas: 9, cpu: 9}"), &format!("spec: {{workloads: {families}}}"));
    assert_eq!(used_by(counting("null"), &objects), [2, 5, 8]);
    assert_eq!(used_by(counting("[kubernetes]"), &objects), [1, 3, 3]);
    assert_eq!(used_by(counting("[scitix, agent-sandbox, unknown]"), &objects), [1, 2, 5]);
    gate_of(counting("null"), &[]).create(&app("Deployment", "d", 50, 1)).short("9 of 50");
    gate_of(counting("null"), &[])
        .create(&bare_pod("p", 10))
        .short("0 of 1 replicas fit. exceeded quota: SandboxQuota q");
    gate_of(counting("[scitix]"), &[]).create(&bare_pod("p", 10)).admitted();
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
fn what_names_an_owner_that_cannot_own_it_books_for_itself() {
    let deployment = app("Deployment", "d", 1, 1);
    let full = gate("cpu: 1", &[&deployment]);
    full.create(&owned_by(&deployment, app("ReplicaSet", "link", 9, 1))).admitted();
    full.create(&owned_by(&deployment, sandbox("forged", 1)))
        .short("0 of 1 replicas fit. SandboxQuota q, cpu: 1 of 1 used");
    let operator = object("example.com/v1", "Herd", "h", json!({}));
    full.create(&owned_by(&operator, app("ReplicaSet", "s", 1, 1))).short("0 of 1");
    full.create(&pod(&operator, "p", 1)).short("exceeded quota:");
}

#[test]
fn a_configured_kind_books_for_replica_sets_only_if_it_makes_them() {
    let forged = |api_version: &str, kind: &str, more: Value| {
        let mut entry = json!({"name": "own", "apiVersion": api_version, "kind": kind, "resource": "owns"});
        json_patch::merge(&mut entry, &json!({"template": "spec.template", "replicas": "spec.replicas"}));
        json_patch::merge(&mut entry, &more);
        let config = json!({"workloads": [entry], "plugins": [{"name": "quota"}]});
        let owner = object(api_version, kind, "o", app("", "", 2, 1)["spec"].take());
        let set = owned_by(&owner, app("ReplicaSet", "s", 2, 1));
        Gate::build(&Registry::builtin(), &config.to_string(), [owner, quota("replicas: 2")]).create(&set)
    };
    forged("example.com/v1", "Pool", json!({})).short("0 of 2");
    forged("example.com/v1", "Pool", json!({"ownsReplicaSets": true})).admitted();
    forged("argoproj.io/v1alpha1", "Rollout", json!({})).admitted();
}

#[test]
fn a_fault_that_its_owner_excuses_takes_no_child_past_the_limit() {
    let cron = object("batch/v1", "CronJob", "c", json!({"jobTemplate": {"spec": job("", 1)["spec"]}}));
    let run = |replicas| with(&owned_by(&cron, job("j", replicas)), "spec: {template: {spec: {hostPID: true}}}");
    let gate = gate("replicas: 1", &[&cron]);
    assert!(gate.create(&run(1)).warnings.contains("admitted as its owner is what is judged"));
    gate.create(&run(2)).short("1 of 2 replicas fit");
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
fn the_dearest_pods_take_the_places_each_at_no_less_than_the_price_of_a_place() {
    let set = app("StatefulSet", "s", 3, 2);
    let pods = [pod(&set, "a", 1), pod(&set, "b", 5), pod(&set, "c", 3), pod(&set, "d", 4)];
    assert_eq!(used(&[&set, &pods[0]]), [1, 3, 6]);
    assert_eq!(used(&[&set, &pods[0], &pods[1]]), [1, 3, 9]);
    assert_eq!(used(&[&set, &pods[0], &pods[1], &pods[2], &pods[3]]), [1, 3, 12]);
    let terminating = with(&pods[1], &format!("metadata: {{deletionTimestamp: {PAST}}}"));
    assert_eq!(used(&[&set, &terminating]), [1, 3, 6]);
    let cheaper = app("StatefulSet", "s", 8, 1);
    gate("cpu: 10", &[&set, &pods[1]]).update(&set, &cheaper).short("6 of 8 replicas fit");
}

#[test]
fn a_container_that_every_pod_has_been_given_raises_the_price_of_the_vacant_places() {
    let set = app("StatefulSet", "s", 3, 2);
    let mut injected = pod(&set, "a", 2);
    let sidecar = with(&injected["spec"]["containers"][0], "{name: mesh, resources: {requests: {cpu: 1}}}");
    injected["spec"]["containers"].as_array_mut().unwrap().push(sidecar);
    assert_eq!(used(&[&set, &injected]), [1, 3, 9]);
    assert_eq!(used(&[&set, &injected, &pod(&set, "b", 2)]), [1, 3, 7]);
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
fn jobs_count_while_they_run() {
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
fn a_pool_selector_takes_a_root_with_all_that_it_owns_and_a_claim_with_its_warm_pool() {
    let selecting = |hard| with(&quota(hard), "spec: {poolSelector: {matchLabels: {team: a}}}");
    let label = |object: &Value| with(object, "metadata: {labels: {team: a}}");
    let all = || selecting("{pools: 9, replicas: 9, cpu: 9}");
    let plain = app("Deployment", "d", 2, 1);
    let set = owned_by(&plain, app("ReplicaSet", "s", 3, 1));
    assert_eq!(used_by(all(), &[&label(&plain), &set, &pod(&set, "p", 3)]), [1, 2, 4]);
    assert_eq!(used_by(all(), &[&plain, &label(&set), &label(&pod(&set, "p", 3))]), [0, 0, 0]);
    gate_of(selecting("replicas: 1"), &[&plain]).update(&plain, &label(&plain)).short("1 of 2");

    let objects = [&template("t", 1), &label(&warm_pool("w", 1, "t")), &warm_pool("other", 5, "t"), &claim("c", "w")];
    assert_eq!(used_by(all(), &objects), [1, 2, 2]);
    gate_of(selecting("cpu: 2"), &objects).create(&claim("next", "w")).short("0 of 1");
    gate_of(selecting("cpu: 2"), &objects).create(&claim("next", "other")).admitted();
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
fn no_workload_is_fitted_below_its_own_minimum() {
    let asking = |least: u32| {
        let spec = json!({"capacitySpec": {"poolMin": least, "poolMax": 9}, "template": pod_template(1)});
        let pool = object("sandbox.opensandbox.io/v1alpha1", "Pool", "p", spec);
        with(&pool, "metadata: {annotations: {poolgate.dev/fit: 'true'}}")
    };
    assert_eq!(gate("replicas: 4", &[]).create(&asking(4)).admitted()["spec"]["capacitySpec"]["poolMax"], 4);
    gate("replicas: 4", &[]).create(&asking(5)).short("4 of 9");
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

#[test]
fn the_pools_of_an_env_have_the_label_that_its_operator_gives_them() {
    let member = json!({"name": "m", "spec": {"replicas": 10, "template": pod_template(1)}});
    let env = |name| {
        object(
            "agents.navix.sh/v1alpha1",
            "SandboxEnv",
            name,
            json!({"clusters": [{"clusterID": "here", "members": [member]}]}),
        )
    };
    let gate =
        gate_of(with(&quota("replicas: 2"), "spec: {poolSelector: {matchLabels: {agentbox.navix.sh/env: e}}}"), &[]);
    gate.create(&env("e")).short("2 of 10 replicas fit");
    gate.create(&env("other")).admitted();
}

#[test]
fn a_quota_that_an_earlier_release_counted_with_no_list_means_sandbox_pools() {
    let stored = with(&quota("cpu: 1"), "{metadata: {generation: 1}, status: {observedGeneration: 1, used: {cpu: 0}}}");
    let deployment = app("Deployment", "d", 5, 1);
    gate_of(stored.clone(), &[]).create(&deployment).admitted();
    gate_of(stored.clone(), &[]).create(&pool(5, &pod_template(1)["spec"].to_string())).short("1 of 5");
    gate_of(with(&stored, "status: {ceiling: {cpu: 2}}"), &[]).create(&deployment).short("1 of 5");
}

fn ray_cluster(workers: u32) -> Value {
    let group = json!({"replicas": workers, "template": pod_template(1)});
    json!({"headGroupSpec": {"template": pod_template(1)}, "workerGroupSpecs": [group]})
}

#[test]
fn an_owner_books_the_children_that_have_outgrown_it() {
    let rollout = object("argoproj.io/v1alpha1", "Rollout", "r", json!({"replicas": 5, "workloadRef": {"name": "d"}}));
    let set = owned_by(&rollout, app("ReplicaSet", "r-1", 5, 2));
    assert_eq!(used(&[&rollout, &set, &pod(&set, "p", 2)]), [1, 5, 10]);
    gate("cpu: 9", &[&rollout]).create(&set).short("cpu");

    let cluster = |owner, workers| owned_by(owner, object("ray.io/v1", "RayCluster", "c", ray_cluster(workers)));
    let service = object("ray.io/v1", "RayService", "s", json!({"rayClusterConfig": ray_cluster(2)}));
    assert_eq!(used(&[&service, &cluster(&service, 0)]), [0, 3, 3]);
    assert_eq!(used(&[&service, &cluster(&service, 7)]), [0, 8, 8]);
    gate("cpu: 7", &[&service, &cluster(&service, 2)])
        .update(&cluster(&service, 2), &cluster(&service, 7))
        .short("cpu");

    let spec = json!({"rayClusterSpec": ray_cluster(2), "deletionStrategy": {"onSuccess": {"policy": "DeleteNone"}}});
    let finished = with(&object("ray.io/v1", "RayJob", "j", spec), "status: {jobDeploymentStatus: Complete}");
    assert_eq!(used(&[&finished]), [0, 0, 0]);
    assert_eq!(used(&[&finished, &cluster(&finished, 2)]), [0, 3, 3]);
}

#[test]
fn what_uses_the_pods_of_another_books_nothing() {
    let guest = json!({"clusterSelector": {"ray.io/cluster": "c"}, "submissionMode": "HTTPMode"});
    let pooled =
        object("sandbox.opensandbox.io/v1alpha1", "BatchSandbox", "b", json!({"replicas": 200, "poolRef": "p"}));
    assert_eq!(used(&[&object("ray.io/v1", "RayJob", "j", guest), &pooled]), [0, 0, 0]);
    let verdict = gate("{pools: 0, replicas: 1}", &[]).create(&pooled);
    verdict.admitted();
    assert_eq!(verdict.warnings, "");
}

#[test]
fn the_family_kubernetes_counts_the_kinds_of_the_catalogue() {
    let cluster = object("ray.io/v1", "RayCluster", "c", ray_cluster(2));
    for (families, expected) in [("[kubernetes]", [0, 3, 3]), ("[ray]", [0, 3, 3]), ("[lws]", [0, 0, 0])] {
        let quota = with(&quota("{pools: 9, replicas: 9, cpu: 9}"), &format!("spec: {{workloads: {families}}}"));
        assert_eq!(used_by(quota, &[&cluster, &pod(&cluster, "head", 1)]), expected);
    }
}

#[test]
fn a_refusal_names_the_largest_workloads_of_its_own_namespace_under_the_key_that_binds() {
    let elsewhere = with(&app("Deployment", "secret", 1, 50), "metadata: {namespace: other}");
    let own = app("Deployment", "own", 1, 9);
    let others = [("a", 4, 1), ("b", 1, 7), ("c", 1, 2), ("d", 1, 5)];
    let others = others.map(|(name, replicas, cpu)| app("StatefulSet", name, replicas, cpu));
    let objects: Vec<_> = others.iter().chain([&elsewhere, &own]).collect();
    let refusal = |hard| gate(hard, &objects).update(&own, &app("Deployment", "own", 2, 9)).denial.unwrap();
    let named = ". Largest in this namespace: StatefulSet b (7), StatefulSet d (5), StatefulSet a (4)";
    assert!(refusal("{cpu: 80, pods: 99}").ends_with(named));
    assert!(refusal("{cpu: 99, pods: 9}").contains("namespace: StatefulSet a (4), StatefulSet b (1), "));
}

#[test]
fn a_key_that_nothing_counts_is_refused_and_a_quota_that_has_one_keeps_working() {
    let misspelt = quota("{requests.cpus: 1, pods: 2}");
    let gate = gate_of(misspelt.clone(), &[]);
    gate.create(&misspelt)
        .invalid("nothing is counted under \"requests.cpus\"; the nearest key is requests.cpu [unknown-key]");
    gate.update(&misspelt, &with(&misspelt, "spec: {hard: {pods: 3}}")).admitted();
    let refused = gate.create(&app("Deployment", "d", 3, 1));
    refused.short("2 of 3 replicas fit");
    assert!(refused.warnings.contains("SandboxQuota q: nothing is counted under"));
}

#[test]
fn a_rollout_is_called_stuck_only_by_what_is_counted() {
    let web = with(&app("Deployment", "web", 2, 2), "spec: {strategy: {rollingUpdate: {maxUnavailable: 0}}}");
    let set = owned_by(&web, app("ReplicaSet", "web-1", 2, 2));
    let warnings = |hard: u32| {
        // Its own creation is counted, and still reserved.
        let status =
            format!("{{used: {{cpu: 4}}, ceiling: {{cpu: {hard}}}, reservations: [{{id: r, committed: {{cpu: 4}}}}]}}");
        let quota = with(&quota(&format!("cpu: {hard}")), &format!("{{spec: {{surge: 0%}}, status: {status}}}"));
        let gate = gate_of(quota.clone(), &[&web, &set, &pod(&set, "a", 2), &pod(&set, "b", 2)]);
        gate.0.handle().cache().insert(API_VERSION, Kind::QUOTA.name, Stored::from_value(&quota).unwrap()).unwrap();
        gate.update(&web, &with(&web, "spec: {template: {metadata: {annotations: {round: '2'}}}}")).warnings
    };
    assert!(warnings(5).contains("its rollout cannot move"));
    assert_eq!(warnings(6), "");
}
