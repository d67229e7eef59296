//! Seeded changes to every family at once. No state that the cluster has been in has pods past the limit.

use std::{
    collections::BTreeMap,
    sync::atomic::{AtomicBool, AtomicUsize, Ordering},
    thread,
    time::Duration,
};

use fastrand::Rng;
use serde_json::{Value, json};

use super::{
    quota::*,
    stand_ins::*,
    team::{held_by, price},
    *,
};

const LIMIT: u64 = 30;

fn owner_uid(object: &Value) -> &Value {
    &object["metadata"]["ownerReferences"][0]["uid"]
}

/// What the workloads book, once all pods are of their latest templates.
fn booked(objects: &BTreeMap<String, Value>) -> u64 {
    let referred = |kind: &str, reference: &Value| {
        objects.values().find(|own| own["kind"] == kind && reference["name"] == name(own))
    };
    let price_in = |pool: &Value| {
        let template = referred("SandboxTemplate", &pool["spec"]["sandboxTemplateRef"]);
        template.map_or(0, |template| price(&template["spec"]["podTemplate"]["spec"]))
    };
    let of_sandbox = |sandbox: &Value| price(&sandbox["spec"]["podTemplate"]["spec"]);
    let asked_by = |object: &Value| {
        let spec = &object["spec"];
        let replicas = spec["replicas"].as_u64().or(spec["parallelism"].as_u64()).unwrap_or(1);
        match text(&object["kind"]) {
            _ if spec["suspend"] == true || spec["operatingMode"] == "Suspended" => 0,
            "SandboxPool" => replicas * price(&spec["template"]["spec"]),
            _ if !owner_uid(object).is_null() => 0,
            "Sandbox" => of_sandbox(object),
            "SandboxWarmPool" => replicas * price_in(object),
            "SandboxClaim" => match objects.values().find(|own| is_owned_by(own, object)) {
                Some(sandbox) => of_sandbox(sandbox),
                None => referred("SandboxWarmPool", &spec["warmPoolRef"]).map_or(0, price_in),
            },
            _ => replicas * price(&spec["template"]["spec"]),
        }
    };
    objects.values().map(asked_by).sum()
}

/// Any version of one of a few workloads.
fn wish(rng: &mut Rng) -> Value {
    let [one, other] = [rng.u8(..2), rng.u8(..2)];
    let many = rng.u8(..6);
    let replicas = rng.u64(..5);
    let cpus = rng.u64(1..4);
    match rng.u8(..16) {
        0 | 1 => sandbox_template(&format!("t{one}"), cpus),
        2 | 3 => warm_pool(&format!("w{one}"), replicas, &format!("t{other}")),
        4..7 => claim(&format!("c{many}"), &format!("w{one}")),
        7 | 8 => {
            let mode = if rng.bool() { "Running" } else { "Suspended" };
            with(sandbox(&format!("s{one}"), 2), json!({"spec": {"operatingMode": mode}}))
        }
        9 => pool(TEAM, "direct", replicas, cpu(&cpus.to_string())),
        10 => {
            let config = json!({"inlineResources": {"requests": {"cpu": "1"}}});
            let member = json!({"name": "member", "config": config, "spec": {"replicas": replicas}});
            let clusters = json!([{"clusterID": "east", "members": [member]}]);
            workload(NAVIX, "SandboxEnv", "env", json!({"templateRef": {"name": "base"}, "clusters": clusters}))
        }
        11 => {
            with(replicated("Deployment", "web", replicas, cpus), json!({"spec": {"strategy": {"type": "Recreate"}}}))
        }
        12 => with(replicated("StatefulSet", "db", replicas, 2), json!({"spec": {"podManagementPolicy": "Parallel"}})),
        13 => {
            let spec = json!({"parallelism": replicas, "suspend": rng.bool()});
            workload("batch/v1", "Job", "batch", with(job_spec(costing("batch", 1)), spec))
        }
        14 => replicated("CloneSet", "clones", replicas, cpus),
        _ => replicated("Rollout", "canary", replicas, cpus),
    }
}

fn step(cluster: &Cluster, seed: u64) -> Result<Value, Refusal> {
    let mut rng = Rng::with_seed(seed);
    thread::sleep(Duration::from_millis(rng.u64(..400)));
    let wish = wish(&mut rng);
    match (cluster.get(&wish), wish["spec"]["replicas"].as_u64(), rng.u8(..8)) {
        (Err(_), ..) => cluster.create(&wish),
        (Ok(_), _, 0 | 1) => cluster.request("DELETE", &url(&wish), &json!({"propagationPolicy": "Background"})),
        (Ok(_), Some(replicas), 2..5) => cluster.scale(&wish, replicas),
        (Ok(_), ..) => cluster.patch(&wish, "", wish.clone()),
    }
}

fn refusals(results: &[Result<Value, Refusal>]) -> u64 {
    results.iter().filter(|result| result.as_ref().is_err_and(|own| own.reason == FULL)).count() as u64
}

fn kinds() -> Vec<Value> {
    let mut kinds = vec![sandbox_template("", 0), warm_pool("", 0, ""), claim("", ""), sandbox("", 0)];
    kinds.extend([pool(TEAM, "", 0, json!({})), object("batch/v1", "Job", TEAM, ""), object("v1", "Pod", TEAM, "")]);
    kinds.extend(["Deployment", "StatefulSet", "CloneSet", "Rollout"].map(|kind| replicated(kind, "", 0, 0)));
    kinds
}

#[test]
fn no_mix_of_changes_passes_the_limit_and_the_last_count_is_that_from_scratch() {
    let values = json!({"extraArgs": ["--lease-duration=4s", "--reservation-ttl=10s"]});
    let mut site = limit(install(values), 3, LIMIT);
    let base = json!({"spec": {"template": template("member", json!({}))}});
    site.create(&with(object(NAVIX, "SandboxTemplate", "", "base"), base)).unwrap();
    let cluster = &site.cluster.clone();
    let _kubelet = Kubelet::start(cluster);
    let quota =
        site.patch(&own("SandboxQuota", "", "team-a", json!({})), "", json!({"spec": {"surge": "0%"}})).unwrap();
    eventually(|| equal(&site.get(&quota).unwrap()["status"]["observedGeneration"], &quota["metadata"]["generation"]));
    let history = History::record(cluster, &kinds());
    let total = amount(120, 2000);
    let is_over = &AtomicBool::new(false);
    let steps = &AtomicUsize::new(0);

    let results = thread::scope(|scope| {
        let _stop = SetOnDrop(is_over);
        scope.spawn(|| {
            within(600, || {
                try_reconcile(cluster);
                equal(is_over.load(Ordering::Relaxed), true)
            });
        });
        let tenants = scope.spawn(|| {
            let run = |seeds| {
                in_parallel(8, seeds, |seed| {
                    steps.fetch_add(1, Ordering::Relaxed);
                    step(cluster, seed)
                })
            };
            let mut results = run(0..total);
            // How often they meet the limit depends on how their requests interleave.
            for first in (total..4 * total).step_by(40) {
                if refusals(&results) <= total / 30 {
                    results.extend(run(first..first + 40));
                }
            }
            results
        });
        within(300, || equal(steps.load(Ordering::Relaxed) > total as usize / 3, true));
        site.kill(site.leader());
        site.add_replicas(1);
        let results = tenants.join().unwrap();
        within(2 * PATIENCE, || is_used(cluster, *history.replay(booked).last().unwrap() / 1000));
        results
    });

    let held = history.replay(|objects| held_by(objects.values().filter(|own| own["kind"] == "Pod")) / 1000);
    assert!((5..=LIMIT).contains(held.iter().max().unwrap()), "{held:?}");
    let refused = refusals(&results);
    let stored = results.iter().filter(|result| result.is_ok()).count();
    assert!(refused > total / 30 && stored as u64 > total / 3, "{refused} were refused and {stored} stored");
}
