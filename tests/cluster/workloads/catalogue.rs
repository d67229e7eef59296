//! The kinds of the catalogue, on a cluster that gets their CRDs while poolgate runs.

use serde_json::{Value, json};

use super::{quota::*, *};

const RAY: &str = "ray.io/v1";
const LWS: &str = "leaderworkerset.x-k8s.io/v1";
const JOB_SET: &str = "jobset.x-k8s.io/v1alpha2";

/// A workload of the kind, and the path of the one template that it takes from `pod`.
fn kinds(name: &str, pod: &Value) -> Vec<(Value, String)> {
    let other = costing(name, 1);
    let job = |pod: &Value| json!({"template": {"spec": job_spec(pod.clone())}});
    let group = |pod| json!({"replicas": 1, "template": pod});
    let ray = json!({"headGroupSpec": {"template": other}, "workerGroupSpecs": [group(&other), group(pod)]});
    let (kruise, open_sandbox) = ("agents.kruise.io/v1alpha1", "sandbox.opensandbox.io/v1alpha1");
    let lws = json!({"size": 2, "leaderTemplate": pod, "workerTemplate": other});
    let roles = |first: &str| json!({first: group(&other), "Worker": group(pod)});
    let cases = [
        (
            JOB_SET,
            "JobSet",
            json!({"replicatedJobs": [job(&other), job(pod)]}),
            "replicatedJobs[1].template.spec.template",
        ),
        (
            LWS,
            "LeaderWorkerSet",
            json!({"replicas": 1, "leaderWorkerTemplate": lws}),
            "leaderWorkerTemplate.leaderTemplate",
        ),
        (RAY, "RayCluster", ray.clone(), "workerGroupSpecs[1].template"),
        (RAY, "RayJob", json!({"rayClusterSpec": ray}), "rayClusterSpec.workerGroupSpecs[1].template"),
        (RAY, "RayService", json!({"rayClusterConfig": ray}), "rayClusterConfig.workerGroupSpecs[1].template"),
        (
            "kubeflow.org/v1",
            "PyTorchJob",
            json!({"pytorchReplicaSpecs": roles("Master")}),
            "pytorchReplicaSpecs.Worker.template",
        ),
        (
            "kubeflow.org/v2beta1",
            "MPIJob",
            json!({"mpiReplicaSpecs": roles("Launcher")}),
            "mpiReplicaSpecs.Worker.template",
        ),
        ("kubeflow.org/v1", "Notebook", json!({"template": pod}), "template"),
        ("batch.volcano.sh/v1alpha1", "Job", json!({"tasks": [group(&other), group(pod)]}), "tasks[1].template"),
        ("keda.sh/v1alpha1", "ScaledJob", json!({"jobTargetRef": job_spec(pod.clone())}), "jobTargetRef.template"),
        ("argoproj.io/v1alpha1", "Rollout", group(pod), "template"),
        ("apps.kruise.io/v1beta1", "StatefulSet", group(pod), "template"),
        (kruise, "SandboxSet", group(pod), "template"),
        (kruise, "Sandbox", json!({"template": pod}), "template"),
        (open_sandbox, "Pool", json!({"capacitySpec": {"poolMax": 1}, "template": pod}), "template"),
        (open_sandbox, "BatchSandbox", group(pod), "template"),
    ];
    cases
        .map(|(api_version, kind, spec, path)| (workload(api_version, kind, name, spec), format!("spec.{path}")))
        .into()
}

fn install_catalogue(site: &Install) {
    for (object, _) in kinds("any", &costing("any", 1)) {
        let (group, version) = text(&object["apiVersion"]).split_once('/').unwrap();
        site.create(&crd(group, text(&object["kind"]), &[version], &[version])).unwrap();
    }
    site.await_crds();
}

/// With the built-in config, and a quota that has this `spec` too.
fn start(options: &[&str], spec: Value) -> Install {
    let site = Install::helm(Cluster::start(options), json!({"extraArgs": []})).with_replicas(1);
    site.namespace(TEAM, json!({"team": "a"}));
    enforce(&site);
    let selector = json!({"namespaceSelector": {"matchLabels": {"team": "a"}}});
    site.create(&own("SandboxQuota", "", "team-a", with(selector, spec))).unwrap();
    await_used(&site, 0);
    site
}

fn status(site: &Install) -> Value {
    site.get(&own("SandboxQuota", "", "team-a", json!({}))).unwrap()["status"].take()
}

#[test]
fn absent_kinds_cost_nothing_and_every_kind_is_judged_once_it_is_installed() {
    let site = start(&[], json!({"hard": {"requests.cpu": 50}}));
    // Polling for two dozen kinds would make that many requests in each round. Those that are left renew the Lease.
    let requests = || site.metric("apiserver_flowcontrol_dispatched_requests_total", &["\"service-accounts\""]);
    eventually(|| {
        let before = requests();
        assert!(before > 0.0);
        std::thread::sleep(std::time::Duration::from_secs(4));
        Some(requests() - before).filter(|made| *made > 6.0).map_or(Ok(()), Err)
    });
    assert!(!site.replicas[0].log().contains("ray.io"), "{}", site.replicas[0].log());

    install_catalogue(&site);
    let quota = site.get(&own("SandboxQuota", "", "team-a", json!({}))).unwrap();
    let objects = site.file(documents([&site.get(&object("v1", "Namespace", "", TEAM)).unwrap(), &quota]));
    let kubeconfig = site.kubeconfig();
    let agree = |cases: &[(Value, String)], expected: &dyn Fn(&Value, &str) -> String| {
        let file = site.file(documents(cases.iter().map(|(object, _)| object)));
        let checked = poolgate(&["check", "--objects", &objects, &file]).out;
        let probed = poolgate(&["probe", "--kubeconfig", &kubeconfig, &file]);
        for (object, path) in cases {
            let (expected, title) = (expected(object, path), format!("{} {TEAM}/", text(&object["kind"])));
            for out in [&checked, &probed.out] {
                let answer = out
                    .split_inclusive('\n')
                    .skip_while(|line| !line.contains(&format!(" {title}")) && !line.starts_with(&title));
                let own: String = answer
                    .enumerate()
                    .take_while(|(index, line)| *index == 0 || line.starts_with(' '))
                    .map(|(_, line)| line)
                    .collect();
                holds(own, &expected).unwrap_or_else(|_| panic!("no {expected:?} for {title} in {out}{}", probed.err));
            }
        }
    };

    let bad = kinds("bad", &template("bad", with(privileged(), cpu("1"))));
    for (object, path) in &bad {
        site.create(object).unwrap_err().is("InvalidSpec", &format!("{path}.{FAULT}")).unwrap();
    }
    agree(&bad, &|_, path| format!("{path}.{FAULT}"));

    // A ScaledJob is stored as a CronJob is, since each Job is booked as it comes.
    let (scheduled, large): (Vec<_>, Vec<_>) =
        kinds("large", &costing("large", 51)).into_iter().partition(|(object, _)| object["kind"] == "ScaledJob");
    holds(site.warnings(&scheduled[0].0), "team-a").unwrap();
    for (object, _) in &large {
        eventually(|| site.dry_run(object).err().unwrap_or_default().is(FULL, "team-a"));
    }
    agree(&large, &|_, _| "requests.cpu".into());
    let (ray, _) = &large[2];
    site.refusal(ray).is(FULL, "spec.workerGroupSpecs[1].template").unwrap();

    let good = kinds("good", &costing("good", 1));
    agree(&good, &|_, _| String::new());
    let file = site.file(documents(good.iter().map(|(object, _)| object)));
    holds(poolgate(&["check", "--objects", &objects, &file]).ok(), "16 admitted").unwrap();
    poolgate(&["probe", "--kubeconfig", &kubeconfig, &file]).ok();
    for (object, _) in &good {
        assert_eq!(site.create(object).unwrap()["spec"], object["spec"]);
    }
    eventually(|| equal(text(&status(&site)["used"]["requests.cpu"]), "26500m"));

    // Its /scale counts groups, of two CPUs each.
    let (lws, _) = &good[1];
    site.scale(lws, 13).unwrap_err().is(FULL, "12 of 13 replicas fit").unwrap();
    site.scale(lws, 12).unwrap();
}

/// Plays the three controllers. Kubernetes' own make the pods of the Jobs and the StatefulSets.
#[test]
fn a_workload_that_exactly_fills_its_quota_gets_all_its_pods() {
    let site =
        start(&["--controllers"], json!({"hard": {"requests.cpu": 10}, "surge": "0%", "workloads": ["kubernetes"]}));
    install_catalogue(&site);
    let make = |owner: &Value, child: Value| {
        site.create(&with(child, json!({"metadata": {"ownerReferences": owned_by(owner)}}))).unwrap()
    };
    let fills = |top: Value, pods: usize, controller: &dyn Fn(&Value)| {
        let top = site.create(&top).unwrap();
        await_used(&site, 10);
        controller(&top);
        eventually(|| equal(site.list(&object("v1", "Pod", TEAM, "")).len(), pods));
        eventually(|| is_used(&site, 10).and(equal(text(&status(&site)["running"]["requests.cpu"]), "10")));
        site.refusal(&workload("v1", "Pod", "more", pod_spec(cpu("1m")))).is(FULL, "team-a").unwrap();
        // The garbage collector may not know the new kinds yet.
        site.delete(&top).unwrap();
        let all = "rayclusters,jobs.batch,statefulsets.apps,pods";
        eventually(|| {
            site.kubectl(&format!("delete {all} --all --wait=false -n {TEAM}")).ok();
            is_used(&site, 0).and(equal(site.list(&object("v1", "Pod", TEAM, "")).len(), 0))
        });
    };

    let jobs = [
        (1, with(job_spec(costing("a", 4)), json!({}))),
        (2, with(job_spec(costing("b", 1)), json!({"parallelism": 3}))),
    ];
    let listed: Vec<_> =
        jobs.iter().map(|(replicas, spec)| json!({"replicas": replicas, "template": {"spec": spec}})).collect();
    fills(workload(JOB_SET, "JobSet", "set", json!({"replicatedJobs": listed})), 7, &|set| {
        for (name, job) in [("a-0", 0), ("b-0", 1), ("b-1", 1)] {
            make(set, workload("batch/v1", "Job", name, jobs[job].1.clone()));
        }
    });

    let groups = json!({"size": 3, "leaderTemplate": costing("leader", 1), "workerTemplate": costing("worker", 2)});
    fills(workload(LWS, "LeaderWorkerSet", "llm", json!({"replicas": 2, "leaderWorkerTemplate": groups})), 6, &|lws| {
        let set = |name: &str, cpus| {
            let labels = json!({"labels": {"leaderworkerset.sigs.k8s.io/name": "llm"}});
            let spec = json!({"replicas": 2, "podManagementPolicy": "Parallel"});
            with(app("StatefulSet", name, costing(name, cpus)), json!({"metadata": labels, "spec": spec}))
        };
        make(lws, set("llm", 1));
        for name in ["llm-0", "llm-1"] {
            make(&eventually(|| site.get(&object("v1", "Pod", TEAM, name))), set(name, 2));
        }
    });

    let workers = json!([{"replicas": 9, "maxReplicas": 2, "numOfHosts": 2, "template": costing("worker", 2)}]);
    let cluster = json!({"enableInTreeAutoscaling": true, "headGroupSpec": {"template": costing("head", 1)}, "workerGroupSpecs": workers});
    fills(workload(RAY, "RayJob", "train", json!({"rayClusterSpec": cluster})), 6, &|job| {
        let cluster = make(job, workload(RAY, "RayCluster", "train-x", cluster.clone()));
        let mut head = pod_spec(cpu("1"));
        let autoscaler = with(head["containers"][0].clone(), with(cpu("500m"), json!({"name": "autoscaler"})));
        head["containers"].as_array_mut().unwrap().push(autoscaler);
        make(&cluster, workload("v1", "Pod", "head", head));
        for index in 0..4 {
            make(&cluster, workload("v1", "Pod", &format!("worker-{index}"), pod_spec(cpu("2"))));
        }
        make(job, workload("batch/v1", "Job", "train", job_spec(template("submitter", cpu("500m")))));
    });
}
