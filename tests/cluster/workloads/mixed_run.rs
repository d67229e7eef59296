//! Seeded changes to every family at once. Each state that the cluster has been in is counted from scratch.

use std::{
    collections::{BTreeMap, HashSet},
    sync::{
        Mutex,
        atomic::{AtomicBool, AtomicUsize, Ordering},
    },
    thread,
    time::Duration,
};

use fastrand::Rng;
use serde_json::{Value, json};

use super::{quota::*, stand_ins::*, *};

const LIMIT: u64 = 30;
const STEPS: u64 = 600;

/// The workloads at one moment.
#[derive(Default)]
struct State {
    by_uid: BTreeMap<String, Value>,
    /// The owners that have had a child. A claim pays for only one.
    bound: HashSet<String>,
}

fn owner_uid(object: &Value) -> &str {
    text(&object["metadata"]["ownerReferences"][0]["uid"])
}

fn cpus_of(template: &Value) -> u64 {
    text(&template["spec"]["containers"][0]["resources"]["requests"]["cpu"]).parse().unwrap()
}

impl State {
    fn apply(&mut self, event: &Value) {
        let object = &event["object"];
        let uid = text(&object["metadata"]["uid"]);
        self.bound.insert(owner_uid(object).into());
        if event["type"] == "DELETED" {
            self.by_uid.remove(uid);
        } else {
            self.by_uid.insert(uid.into(), object.clone());
        }
    }

    /// Each object with no owner costs the larger of what it asks for and what its children do.
    fn cpus(&self) -> u64 {
        let with_children = |(uid, root): (&String, &Value)| {
            let children = self.by_uid.values().filter(|child| owner_uid(child) == uid);
            self.asked_by(root).max(children.map(|child| self.asked_by(child)).sum())
        };
        self.by_uid.iter().filter(|(_, own)| !self.by_uid.contains_key(owner_uid(own))).map(with_children).sum()
    }

    fn asked_by(&self, object: &Value) -> u64 {
        let spec = &object["spec"];
        let replicas = spec["replicas"].as_u64().or(spec["parallelism"].as_u64()).unwrap_or(1);
        let referred = |kind: &str, reference: &Value| {
            self.by_uid.values().find(|own| own["kind"] == kind && reference["name"] == name(own))
        };
        let price_in = |pool: &Value| {
            let template = referred("SandboxTemplate", &pool["spec"]["sandboxTemplateRef"]);
            template.map_or(0, |template| cpus_of(&template["spec"]["podTemplate"]))
        };
        match text(&object["kind"]) {
            _ if spec["suspend"] == true || spec["operatingMode"] == "Suspended" => 0,
            "SandboxTemplate" => 0,
            "Sandbox" => cpus_of(&spec["podTemplate"]),
            "SandboxWarmPool" => replicas * price_in(object),
            "SandboxClaim" if self.bound.contains(text(&object["metadata"]["uid"])) => 0,
            "SandboxClaim" => referred("SandboxWarmPool", &spec["warmPoolRef"]).map_or(0, price_in),
            _ => replicas * cpus_of(&spec["template"]),
        }
    }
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
        // Surge is free, and this count does not know that.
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

/// Every write to the kinds that are counted.
#[derive(Default)]
struct History {
    events: Mutex<BTreeMap<u64, Value>>,
}

impl History {
    fn kinds() -> Vec<Value> {
        let mut kinds = vec![sandbox_template("", 0), warm_pool("", 0, ""), claim("", ""), sandbox("", 0)];
        kinds.extend([pool(TEAM, "", 0, json!({})), object("batch/v1", "Job", TEAM, "")]);
        let replicated_kinds = ["Deployment", "ReplicaSet", "StatefulSet", "CloneSet", "Rollout"];
        kinds.extend(replicated_kinds.map(|kind| replicated(kind, "", 0, 0)));
        kinds
    }

    fn record(&self, cluster: &Cluster, kind: &Value, is_over: &AtomicBool) {
        let list = cluster.request("GET", &collection(kind), &Value::Null).unwrap();
        let mut version: u64 = text(&list["metadata"]["resourceVersion"]).parse().unwrap();
        while !is_over.load(Ordering::Relaxed) {
            let watch = format!("{}?watch=1&timeoutSeconds=1&resourceVersion={version}", collection(kind));
            for line in cluster.send("GET", &watch, &Value::Null).body.lines() {
                let event: Value = serde_json::from_str(line).unwrap();
                version =
                    text(&event["object"]["metadata"]["resourceVersion"]).parse().unwrap_or_else(|_| panic!("{line}"));
                self.events.lock().unwrap().insert(version, event);
            }
        }
    }

    /// The CPUs that were asked for after each write.
    fn replay(&self) -> Vec<u64> {
        let mut state = State::default();
        let after = |event| {
            state.apply(event);
            state.cpus()
        };
        self.events.lock().unwrap().values().map(after).collect()
    }
}

/// Ends the threads that watch the flag, also when the test fails.
struct SetOnDrop<'a>(&'a AtomicBool);

impl Drop for SetOnDrop<'_> {
    fn drop(&mut self) {
        self.0.store(true, Ordering::Relaxed);
    }
}

#[test]
fn no_mix_of_changes_passes_the_limit_and_the_last_count_is_that_from_scratch() {
    let values = json!({"extraArgs": ["--lease-duration=4s", "--reservation-ttl=10s"]});
    let mut site = limit(install(values), 3, LIMIT);
    let base = json!({"spec": {"template": template("member", json!({}))}});
    site.create(&with(object(NAVIX, "SandboxTemplate", "", "base"), base)).unwrap();
    let cluster = &site.cluster.clone();
    let _kubelet = Kubelet::start(cluster);
    let history = &History::default();
    let is_over = &AtomicBool::new(false);
    let steps = &AtomicUsize::new(0);

    let results = thread::scope(|scope| {
        let _stop = SetOnDrop(is_over);
        for kind in History::kinds() {
            scope.spawn(move || history.record(cluster, &kind, is_over));
        }
        scope.spawn(|| {
            within(600, || {
                try_reconcile(cluster);
                equal(is_over.load(Ordering::Relaxed), true)
            });
        });
        let tenants = scope.spawn(|| {
            in_parallel(8, 0..STEPS, |seed| {
                steps.fetch_add(1, Ordering::Relaxed);
                step(cluster, seed)
            })
        });
        within(300, || equal(steps.load(Ordering::Relaxed) > STEPS as usize / 3, true));
        site.kill(site.leader());
        site.add_replicas(1);
        let results = tenants.join().unwrap();
        within(2 * PATIENCE, || is_used(cluster, *history.replay().last().unwrap()));
        results
    });

    let counts = history.replay();
    let fullest = *counts.iter().max().unwrap();
    assert!((LIMIT - 3..=LIMIT).contains(&fullest), "{counts:?}");
    let refused = results.iter().filter(|result| result.as_ref().is_err_and(|own| own.reason == FULL)).count();
    let stored = results.iter().filter(|result| result.is_ok()).count();
    assert!(refused > 20 && stored > 200, "{refused} were refused and {stored} stored");
}
