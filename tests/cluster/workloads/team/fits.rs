//! Work that fits a quota, and so must not be refused or left hanging. The limit is 10 CPUs.

use std::{
    sync::atomic::{AtomicBool, Ordering},
    thread,
};

use serde_json::{Value, json};

use super::*;
use crate::workloads::stand_ins::*;

#[test]
fn rollouts_adoptions_and_retries_that_fit_are_admitted_and_finish() {
    let site = three_replicas(json!({"extraArgs": []}));
    let _kubelet = Kubelet::start(&site.cluster);
    run_cases(
        &site,
        &[
            ("retries", scales_beside_writes_of_the_status),
            ("reshape", fewer_and_dearer),
            ("spread", more_and_cheaper),
            ("frozen", scale_during_a_rollout),
            ("readopt", orphans_are_adopted),
            ("restore", restore_with_no_owners),
            ("lowered", over_its_limit),
        ],
    );
}

#[test]
fn what_has_finished_holds_no_room_and_what_cannot_run_is_told() {
    let mut site = three_replicas(json!({}));
    run_cases(
        &site,
        &[
            ("resize", one_pod_is_resized),
            ("tail", tail_of_a_job),
            ("finished", finished_claims),
            ("extend", an_expired_claim_is_extended),
            ("autoscaler", autoscaler),
            ("elastic", elastic_indexed_job),
            ("advice", what_can_never_run),
            ("namesake", name_of_a_finished_pod),
        ],
    );

    // No replica remembers that these claims have had their Sandboxes.
    site.add_replicas(1);
    (0..3).for_each(|_| site.kill(0));
    let quota =
        site.patch(&own("SandboxQuota", "", "finished", json!({})), "", json!({"spec": {"surge": "0%"}})).unwrap();
    eventually(|| equal(&site.get(&quota).unwrap()["status"]["observedGeneration"], &quota["metadata"]["generation"]));
    assert_eq!(site.get(&quota).unwrap()["status"]["used"]["requests.cpu"], "0");
}

fn new_template(name: &str, replicas: u64, cpus: &str) -> Value {
    json!({"spec": {"replicas": replicas, "template": template(name, cpu(cpus))}})
}

fn scales_beside_writes_of_the_status(team: &Team) {
    let parked = json!({"spec": {"template": {"spec": {"serviceAccountName": "absent"}}}});
    let deployment = team.create(&with(team.app("Deployment", "web", 0, "1"), parked.clone())).unwrap();
    let job = team.create(&with(team.job("batch", json!({"parallelism": 10, "suspend": true})), parked)).unwrap();
    let is_over = AtomicBool::new(false);
    thread::scope(|scope| {
        let _stop = SetOnDrop(&is_over);
        scope.spawn(|| {
            for count in (0..).take_while(|_| !is_over.load(Ordering::Relaxed)) {
                for object in [&deployment, &job] {
                    let _ = team.admin.patch(
                        object,
                        "",
                        json!({"metadata": {"finalizers": [format!("example.com/f{count}")]}}),
                    );
                }
                thread::sleep(std::time::Duration::from_millis(400));
            }
        });
        let steps = [
            (&deployment, json!({"replicas": 10}), 10_000),
            (&deployment, json!({"replicas": 0}), 0),
            (&job, json!({"suspend": false}), 10_000),
            (&job, json!({"suspend": true}), 0),
        ];
        for (object, spec, used) in steps.iter().cycle().take(4 * amount(3, 15)) {
            team.patch(object, "", json!({"spec": spec})).unwrap();
            team.await_status("used", *used);
        }
    });
}

fn fewer_and_dearer(team: &Team) {
    let deployment = team.create(&team.app("Deployment", "web", 10, "1")).unwrap();
    for (replicas, cpus) in [(9, "1100m"), (5, "2")] {
        team.await_rollout(&deployment);
        team.patch(&deployment, "", new_template("web", replicas, cpus)).unwrap();
    }
    team.await_rollout(&deployment);
}

fn more_and_cheaper(team: &Team) {
    let deployment = team.create(&team.app("Deployment", "web", 5, "2")).unwrap();
    team.await_rollout(&deployment);
    let refusal = team.patch(&deployment, "", new_template("web", 10, "1")).unwrap_err();
    refusal.is(FULL, "change the template first, and then the count").unwrap();
    team.patch(&deployment, "", new_template("web", 5, "1")).unwrap();
    team.await_rollout(&deployment);
    team.await_status("used", 5000);
    team.scale(&deployment, 10).unwrap();
    team.await_rollout(&deployment);

    // This rollout may take every old pod away, so it can finish.
    let strategy = json!({"spec": {"strategy": {"rollingUpdate": {"maxUnavailable": "100%"}}}});
    team.patch(&deployment, "", with(new_template("web", 12, "800m"), strategy)).unwrap();
    team.await_rollout(&deployment);
}

fn scale_during_a_rollout(team: &Team) {
    let strategy = json!({"spec": {"strategy": {"rollingUpdate": {"maxUnavailable": 0}}}});
    let deployment = team.create(&with(team.app("Deployment", "web", 4, "2"), strategy)).unwrap();
    team.await_rollout(&deployment);
    let image = |tag| json!({"spec": {"template": template("web", with(cpu("2"), json!({"image": format!("registry.example/b:{tag}")})))}});
    assert_eq!(team.warnings_of_patch(&deployment, image(2)), "");
    team.scale(&deployment, 5).unwrap();
    team.await_rollout(&deployment);

    team.await_settled(10_000);
    team.await_status("running", 10_000);
    team.edit_quota(json!({"surge": "0%"}));
    eventually(|| {
        let reply = team.send("PATCH", &format!("{}?dryRun=All", url(&deployment)), &image(3));
        equal(reply.code, 200).and(holds(reply.warnings.join("\n"), "its rollout cannot move"))
    });
}

fn orphans_are_adopted(team: &Team) {
    let orphan = |object: &Value| {
        team.admin.request("DELETE", &url(object), &json!({"propagationPolicy": "Orphan"})).unwrap();
        within(2 * PATIENCE, || team.admin.is_gone(object));
    };
    let manifest = team.app("Deployment", "web", 3, "2");
    team.await_rollout(&team.create(&manifest).unwrap());
    team.admin.create(&team.own(sandbox_template("t", 2))).unwrap();
    let warm = team.own(warm_pool("w", 2, "t"));
    let stored = team.admin.create(&warm).unwrap();
    for name in ["a", "b"] {
        let metadata = json!({"labels": {WARM: hash("w")}, "ownerReferences": owned_by(&stored)});
        team.admin.create(&team.own(with(sandbox(name, 2), json!({"metadata": metadata})))).unwrap();
    }

    for manifest in [&manifest, &warm] {
        orphan(manifest);
        team.await_status("used", 10_000);
        eventually(|| team.refusal(&team.app("Deployment", "other", 1, "1")).is(FULL, "0 of 1 replicas fit"));
        let adopter = eventually(|| team.admin.create(manifest));
        for sandbox in team.all(SANDBOXES, "Sandbox").iter().filter(|_| *manifest == warm) {
            team.admin.patch(sandbox, "", json!({"metadata": {"ownerReferences": owned_by(&adopter)}})).unwrap();
        }
        eventually(|| equal(team.all("apps/v1", "ReplicaSet")[0]["metadata"]["ownerReferences"].is_null(), false));
        team.await_status("used", 10_000);
    }
}

fn restore_with_no_owners(team: &Team) {
    for index in 0..5 {
        team.create(&with(team.pod(&format!("p{index}"), "2"), json!({"metadata": {"labels": {"app": "web"}}})))
            .unwrap();
    }
    team.await_status("used", 10_000);
    team.create(&with(team.app("ReplicaSet", "web", 5, "2"), json!({"metadata": {"labels": {"app": "web"}}}))).unwrap();
    let deployment = eventually(|| team.create(&team.app("Deployment", "web", 5, "2")));
    team.await_rollout(&deployment);
    team.await_status("used", 10_000);
}

fn over_its_limit(team: &Team) {
    let deployment = team.create(&team.app("Deployment", "web", 4, "2")).unwrap();
    let operator = team.create(&object("v1", "ConfigMap", &team.name, "operator")).unwrap();
    let unknown = |name| with(team.pod(name, "2"), json!({"metadata": {"ownerReferences": owned_by(&operator)}}));
    team.create(&unknown("first")).unwrap();
    team.await_rollout(&deployment);
    team.await_status("running", 10_000);
    team.await_settled(10_000);
    team.edit_quota(json!({"hard": {"requests.cpu": 4}}));
    assert_eq!(team.status("ceiling"), 12_000);

    team.delete(&unknown("first")).unwrap();
    team.await_status("used", 8000);
    team.create(&team.pod("bare", "1")).unwrap_err().is(FULL, "8 of 4 used").unwrap();
    team.create(&unknown("second")).unwrap();
    team.patch(&deployment, "", json!({"spec": {"template": {"metadata": {"annotations": {"a": "b"}}}}})).unwrap();
    team.await_rollout(&deployment);

    team.scale(&deployment, 2).unwrap();
    team.await_status("ceiling", 8000);
    team.scale(&deployment, 3).unwrap_err().is(FULL, "2 of 3 replicas fit").unwrap();
}

fn one_pod_is_resized(team: &Team) {
    team.create(&team.app("Deployment", "web", 10, "500m")).unwrap();
    let pod = &team.await_pods(10)[0];
    let resize = |cpus| {
        let mut resized = team.get(pod).unwrap();
        resized["spec"]["containers"][0]["resources"]["requests"]["cpu"] = json!(cpus);
        team.admin.request("PUT", &format!("{}/resize", url(pod)), &resized)
    };
    eventually(|| resize("2"));
    team.await_status("used", 6500);
    resize("9").unwrap_err().is(FULL, "exceeded quota:").unwrap();
}

fn tail_of_a_job(team: &Team) {
    team.create(&team.job("shards", json!({"parallelism": 4, "completions": 4, "completionMode": "Indexed"}))).unwrap();
    for pod in &team.await_pods(4)[..3] {
        team.admin.patch(pod, "/status", json!({"status": {"phase": "Succeeded"}})).unwrap();
    }
    team.await_status("used", 1000);
}

fn name_of_a_finished_pod(team: &Team) {
    let pod = team.pod("p", "10");
    team.admin.patch(&team.create(&pod).unwrap(), "/status", json!({"status": {"phase": "Succeeded"}})).unwrap();
    eventually(|| equal(team.create(&pod).unwrap_err().reason, "AlreadyExists"));
    within(20, || team.create(&team.pod("next", "10")));
}

fn expire(team: &Team, claim: &Value) {
    let generation = &team.admin.get(claim).unwrap()["metadata"]["generation"];
    let ready = json!({"type": "Ready", "status": "False", "reason": "ClaimExpired", "observedGeneration": generation});
    team.admin.patch(claim, "/status", json!({"status": {"conditions": [ready]}})).unwrap();
}

fn claim_of_all(team: &Team, name: &str, lifecycle: Value) -> Result<Value, Refusal> {
    for object in [sandbox_template("t", 10), warm_pool("w", 0, "t")] {
        let _ = team.admin.create(&team.own(object));
    }
    team.admin.create(&team.own(with(claim(name, "w"), json!({"spec": {"lifecycle": lifecycle}}))))
}

fn finished_claims(team: &Team) {
    for name in ["first", "second"] {
        let claim = claim_of_all(team, name, json!({"ttlSecondsAfterFinished": 2})).unwrap();
        team.await_status("used", 10_000);
        expire(team, &claim);
        team.await_status("used", 0);
    }
}

fn an_expired_claim_is_extended(team: &Team) {
    let expired = claim_of_all(team, "expired", json!({"shutdownTime": "2001-01-01T00:00:00Z"})).unwrap();
    expire(team, &expired);
    team.await_settled(0);
    let other = claim_of_all(team, "other", json!({})).unwrap();
    let extend =
        || team.admin.patch(&expired, "", json!({"spec": {"lifecycle": {"shutdownTime": "2099-01-01T00:00:00Z"}}}));
    extend().unwrap_err().is(FULL, "0 of 1 replicas fit").unwrap();
    team.admin.delete(&other).unwrap();
    team.await_status("used", 0);
    extend().unwrap();
    team.await_status("used", 10_000);
}

fn autoscaler(team: &Team) {
    let deployment = team.create(&team.app("Deployment", "api", 2, "2")).unwrap();
    let target = json!({"apiVersion": "apps/v1", "kind": "Deployment", "name": "api"});
    let spec = json!({"scaleTargetRef": target, "minReplicas": 12, "maxReplicas": 20});
    team.create(&team.own(workload("autoscaling/v2", "HorizontalPodAutoscaler", "api", spec))).unwrap();
    team.await_pods(5);
    let note =
        "asked for more replicas than fit: spec.replicas was set to 5 in place of 12. quota: 5 of 12 replicas fit";
    team.await_event(&deployment, note);
    team.scale(&deployment, 12).unwrap_err().is(FULL, "5 of 12 replicas fit").unwrap();
}

fn elastic_indexed_job(team: &Team) {
    let size = |count: u32| json!({"parallelism": count, "completions": count, "completionMode": "Indexed"});
    let job = with(team.job("elastic", size(2)), json!({"metadata": {"annotations": {"poolgate.dev/fit": "true"}}}));
    let job = team.create(&job).unwrap();
    team.await_pods(2);
    team.await_settled(2000);
    let grown = team.patch(&job, "", json!({"spec": size(50)})).unwrap();
    assert_eq!([&grown["spec"]["parallelism"], &grown["spec"]["completions"]], [10, 10]);
}

fn what_can_never_run(team: &Team) {
    team.admin.create(&team.own(sandbox_template("t", 2))).unwrap();
    holds(team.admin.warnings(&team.own(warm_pool("w", 5, "t"))), "every claim will be refused").unwrap();
    assert!(!team.admin.warnings(&team.own(warm_pool("w", 4, "t"))).contains("quota"));
    let suspended =
        |parallelism| team.warnings(&team.job("batch", json!({"parallelism": parallelism, "suspend": true})));
    holds(suspended(11), "it can never be resumed: 10 of 11 replicas fit").unwrap();
    assert!(!suspended(10).contains("quota"));
}
