//! Kueue, with the config that it ships.

use std::{any::Any, cmp::Reverse};

use serde_json::{Value, json};

use super::*;

const KUEUE: &str = "kueue.x-k8s.io/v1beta2";
const QUEUE: &str = "kueue.x-k8s.io/queue-name";
const PRIORITY: &str = "kueue.x-k8s.io/priority-class";
/// Of the ClusterQueue, and of the SandboxQuota.
const CPUS: u64 = 4;

fn start() -> (Box<dyn Any>, Install) {
    let release = Release::from_env("POOLGATE_KUEUE");
    let site = limit(install(release.as_ref()), 1, CPUS);
    let kueue: Box<dyn Any> = match release {
        Some(release) => Box::new(start_real(&site, &release)),
        None => Box::new(start_stand_in(&site)),
    };
    eventually(|| {
        equal(site.dry_run(&queued("probe", "low", 1)).map(|job| job["spec"]["suspend"] == true).ok(), Some(true))
    });
    (kueue, site)
}

fn start_real(site: &Install, release: &Release) -> Program {
    release.install(site);
    let shipped = text(&release.find("ConfigMap")["data"]["controller_manager_config.yaml"]);
    let on_loopback = json!({
        "health": {"healthProbeBindAddress": "0"},
        "metrics": {"bindAddress": "0"},
        "webhook": {"host": "127.0.0.1", "port": release.port, "certDir": Program::certificates(site)},
        "leaderElection": {"leaderElect": false},
        "featureGates": {"VisibilityOnDemand": false},
    });
    let config = site.file(with(serde_saphyr::from_str(shipped).unwrap(), on_loopback));
    let program = release.run(site, &[format!("--config={config}")]);

    let flavors = json!([{"name": "any", "resources": [{"name": "cpu", "nominalQuota": CPUS}]}]);
    let cluster_queue = json!({
        "namespaceSelector": {},
        "preemption": {"withinClusterQueue": "LowerPriority"},
        "resourceGroups": [{"coveredResources": ["cpu"], "flavors": flavors}],
    });
    for (kind, namespace, name, fields) in [
        ("ResourceFlavor", "", "any", json!({})),
        ("ClusterQueue", "", "all", json!({"spec": cluster_queue})),
        ("LocalQueue", TEAM, "batch", json!({"spec": {"clusterQueue": "all"}})),
        ("WorkloadPriorityClass", "", "low", json!({"value": 1})),
        ("WorkloadPriorityClass", "", "high", json!({"value": 2})),
    ] {
        within(2 * PATIENCE, || site.create(&with(object(KUEUE, kind, namespace, name), fields.clone())));
    }
    program
}

fn start_stand_in(site: &Install) -> Controller {
    // Kueue looks a pod's owner up. Here no dry run comes after its owner is stored.
    let lookup = "local owners = [o for o in std.get(pod.metadata, 'ownerReferences', []) if o.apiVersion != 'v1'];
        if a.admissionRequest().dryRun && owners != [] then a.denied(owners[0].name + ' not found') else a.allowed()";
    let mut suspend = admission("", "suspend", true, "a.patched('', [a.jsonPatchOp('add', '/spec/suspend', true)])");
    let rule = json!({"apiGroups": ["batch"], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["jobs"]});
    let is_queued = json!({"matchExpressions": [{"key": QUEUE, "operator": "Exists"}]});
    suspend["spec"]["webhookConfiguration"] = json!({"rules": [rule], "objectSelector": is_queued});
    site.create_all(&[pod_webhook("lookup", true, lookup), suspend]);
    Controller::start(&site.cluster, schedule)
}

/// Runs the first Job of the highest priority, once every other has stopped. Each takes the whole queue.
fn schedule(cluster: &Cluster) {
    let mut jobs = cluster.list(&object("batch/v1", "Job", TEAM, ""));
    jobs.retain(|job| job["metadata"]["labels"][QUEUE].is_string());
    jobs.sort_by_key(|job| Reverse(job["metadata"]["labels"][PRIORITY] == "high"));
    let suspend = |job: &Value, value: bool| {
        if job["spec"]["suspend"] != value {
            let job = with(job.clone(), json!({"apiVersion": "batch/v1", "kind": "Job"}));
            let _ = cluster.request("PATCH", &url(&job), &json!({"spec": {"suspend": value}}));
        }
    };
    let Some((first, others)) = jobs.split_first() else { return };
    others.iter().for_each(|job| suspend(job, true));
    // The pods of a Job that was deleted hold their room until they are collected.
    let status = cluster.get(&own("SandboxQuota", "", "team-a", json!({}))).unwrap_or_default()["status"].take();
    let is_empty = ["used", "running"].iter().all(|field| matches!(text(&status[field]["requests.cpu"]), "" | "0"));
    if is_empty && others.iter().all(|job| job["spec"]["suspend"] == true && job["status"]["active"].is_null()) {
        suspend(first, false);
    }
}

fn job(name: &str, parallelism: u64) -> Value {
    workload("batch/v1", "Job", name, with(job_spec(template(name, cpu("1"))), json!({"parallelism": parallelism})))
}

fn queued(name: &str, priority: &str, parallelism: u64) -> Value {
    with(job(name, parallelism), json!({"metadata": {"labels": {QUEUE: "batch", PRIORITY: priority}}}))
}

#[track_caller]
fn await_turn(site: &Install, name: &str) {
    eventually(|| equal(pods_of(site, name).len() as u64, CPUS));
    assert_eq!(await_running(site, CPUS as usize), CPUS * 1000);
    await_used(site, CPUS);
}

#[test]
fn workloads_pass_in_silence_and_a_job_is_queued_preempted_and_resumed_at_a_full_quota() {
    let (_kueue, site) = start();
    let _kubelet = Kubelet::start(&site.cluster);
    let nightly = json!({"schedule": "0 0 1 1 *", "jobTemplate": {"spec": job("nightly", 1)["spec"]}});
    let mut workloads = vec![job("plain", 1), workload("batch/v1", "CronJob", "nightly", nightly)];
    for kind in ["Deployment", "StatefulSet"] {
        let plain = app(kind, "web", template("web", cpu("1")));
        workloads.extend([with(plain.clone(), json!({"metadata": {"labels": {QUEUE: "batch"}}})), plain]);
    }
    // There is no node, and `capacity` says so.
    site.create(&node("n", json!({"cpu": 99, "pods": 99}))).unwrap();
    for workload in workloads {
        eventually(|| equal(site.warnings(&workload), ""));
    }

    site.create(&queued("first", "low", CPUS)).unwrap();
    await_turn(&site, "first");
    site.create(&job("unqueued", 1)).unwrap_err().is(FULL, "0 of 1 replicas fit").unwrap();
    let urgent = site.create(&queued("urgent", "high", CPUS)).unwrap();
    await_turn(&site, "urgent");
    site.request("DELETE", &url(&urgent), &json!({"propagationPolicy": "Background"})).unwrap();
    await_turn(&site, "first");
    eventually(|| equal(refused_kinds(&site), ["Job"]));
    holds(site.warnings(&queued("vast", "low", 2 * CPUS)), "it can never be resumed").unwrap();
}
