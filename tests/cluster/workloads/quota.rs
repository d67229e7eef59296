//! One SandboxQuota over every family.

use k8s_openapi::jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use super::{stand_ins::*, *};

pub const FULL: &str = "InsufficientResources";
const FAMILIES: [&str; 5] = ["scitix", "agent-sandbox", "kubernetes", "kruise", "rollouts"];

/// With the controller manager and the built-in chain, and no replica yet.
pub fn install(values: Value) -> Install {
    let cluster = Cluster::reuse(&["--controllers"]);
    let built_in: Value = serde_saphyr::from_str(&poolgate(&["print", "config"]).ok()).unwrap();
    let config = json!({"workloads": [rollouts()], "plugins": built_in["plugins"]});
    let site = Install::helm(cluster, with(json!({"config": config}), values));
    site.namespace(TEAM, json!({"team": "a"}));
    site
}

/// Starts the replicas, and gives the team a quota of so many CPUs.
pub fn limit(site: Install, replicas: usize, cpus: u64) -> Install {
    let site = site.with_replicas(replicas);
    enforce(&site);
    let selector = json!({"matchLabels": {"team": "a"}});
    let spec = json!({"namespaceSelector": selector, "workloads": FAMILIES, "hard": {"requests.cpu": cpus}});
    site.create(&with(quota(), json!({"spec": spec}))).unwrap();
    await_used(&site, 0);
    site
}

fn start(cpus: u64) -> Install {
    limit(install(json!({"extraArgs": []})), 1, cpus)
}

fn quota() -> Value {
    own("SandboxQuota", "", "team-a", json!({}))
}

/// Whether the quota has counted so many CPUs, with nothing reserved.
pub fn is_used(cluster: &Cluster, cpus: u64) -> Result<(), String> {
    let status = cluster.get(&quota()).unwrap()["status"].take();
    equal(text(&status["used"]["requests.cpu"]), cpus.to_string()).and(equal(&status["reservations"], &Value::Null))
}

#[track_caller]
pub fn await_used(cluster: &Cluster, cpus: u64) {
    eventually(|| is_used(cluster, cpus));
}

pub fn costing(name: &str, cpus: u64) -> Value {
    template(name, cpu(&cpus.to_string()))
}

pub fn sandbox_template(name: &str, cpus: u64) -> Value {
    workload(EXTENSIONS, "SandboxTemplate", name, json!({"podTemplate": costing("agent", cpus)}))
}

pub fn warm_pool(name: &str, replicas: u64, template: &str) -> Value {
    let spec = json!({"replicas": replicas, "sandboxTemplateRef": {"name": template}});
    workload(EXTENSIONS, "SandboxWarmPool", name, spec)
}

pub fn claim(name: &str, pool: &str) -> Value {
    workload(EXTENSIONS, "SandboxClaim", name, json!({"warmPoolRef": {"name": pool}}))
}

pub fn sandbox(name: &str, cpus: u64) -> Value {
    workload(SANDBOXES, "Sandbox", name, json!({"podTemplate": costing("agent", cpus)}))
}

pub fn replicated(kind: &str, name: &str, replicas: u64, cpus: u64) -> Value {
    let api_version = match kind {
        "CloneSet" => "apps.kruise.io/v1alpha1",
        "Rollout" => "argoproj.io/v1alpha1",
        _ => "apps/v1",
    };
    with(app(kind, name, costing(name, cpus)), json!({"apiVersion": api_version, "spec": {"replicas": replicas}}))
}

fn denials(site: &Install) -> f64 {
    let series = "poolgate_requests_total{endpoint=\"validate\",result=\"denied\"";
    site.replicas.iter().map(|server| server.metric(series)).sum()
}

#[test]
fn a_full_quota_blocks_no_rollout_and_a_forged_owner_gets_nothing() {
    // A controller's pod waits only half a second for a watch that lags, and is then refused and tried again.
    take_machine(Share::Whole);
    let site = start(8);
    let _kubelet = Kubelet::start(&site.cluster);
    // A larger surge would fill the ceiling, and then a pod that is slow to go rightly holds the next one up.
    let strategy = json!({"spec": {"strategy": {"rollingUpdate": {"maxSurge": 1, "maxUnavailable": 0}}}});
    let deployment = site.create(&with(replicated("Deployment", "web", 5, 1), strategy)).unwrap();
    site.create(&replicated("StatefulSet", "db", 3, 1)).unwrap();
    let before = denials(&site);
    for target in ["deployment/web", "statefulset/db"] {
        site.kubectl(&format!("rollout status {target} -n {TEAM} --timeout=60s")).ok();
        site.kubectl(&format!("set image {target} main=registry.example/b:2 -n {TEAM}")).ok();
        site.kubectl(&format!("rollout status {target} -n {TEAM} --timeout=60s")).ok();
    }
    assert_eq!(denials(&site), before, "{}", site.events("FailedCreate"));
    await_used(&site, 8);

    site.scale(&deployment, 6).unwrap_err().is(FULL, "5 of 6 replicas fit").unwrap();
    let forged = with(sandbox("forged", 1), json!({"metadata": {"ownerReferences": owned_by(&deployment)}}));
    site.create(&forged).unwrap_err().is(FULL, "0 of 1 replicas fit").unwrap();
}

#[test]
fn what_is_suspended_expired_or_finished_gives_its_room_back() {
    let site = start(4);
    let mode = |mode: &str| json!({"spec": {"operatingMode": mode}});
    let paused = site.create(&sandbox("paused", 3)).unwrap();
    reconcile(&site);
    site.patch(&paused, "", mode("Suspended")).unwrap();
    reconcile(&site);
    await_used(&site, 0);

    let ending_in = |seconds| json!({"spec": {"shutdownTime": Timestamp::now() + SignedDuration::from_secs(seconds)}});
    let brief = site.create(&with(sandbox("brief", 2), ending_in(3600))).unwrap();
    site.patch(&paused, "", mode("Running")).unwrap_err().is(FULL, "0 of 1 replicas fit").unwrap();
    await_used(&site, 2);
    site.patch(&brief, "", ending_in(3)).unwrap();
    await_used(&site, 0);

    let job =
        with(workload("batch/v1", "Job", "batch", job_spec(costing("batch", 1))), json!({"spec": {"parallelism": 5}}));
    site.create(&job).unwrap_err().is(FULL, "4 of 5 replicas fit").unwrap();
    site.create(&with(job.clone(), json!({"spec": {"completions": 3}}))).unwrap();
    for (suspend, cpus) in [(false, 3), (true, 0), (false, 3)] {
        site.patch(&job, "", json!({"spec": {"suspend": suspend}})).unwrap();
        eventually(|| equal(pods_of(&site, "batch").len() as u64, cpus));
        await_used(&site, cpus);
    }
    for pod in pods_of(&site, "batch") {
        site.patch(&object("v1", "Pod", TEAM, name(&pod)), "/status", json!({"status": {"phase": "Succeeded"}}))
            .unwrap();
    }
    await_used(&site, 0);
    site.patch(&paused, "", mode("Running")).unwrap();
}

#[test]
fn lifetime_gives_each_kind_its_default_and_holds_an_extension_to_the_maximum() {
    let plugins = json!([{"name": "lifetime", "args": {"default": "2s", "max": "1h"}}]);
    let site = install(json!({"config": {"plugins": plugins}})).with_replicas(1);
    site.kubectl(&format!("label namespace {TEAM} poolgate.dev/enforce=true")).ok();
    let bare = workload("v1", "Pod", "bare", pod_spec(json!({})));
    eventually(|| equal(site.dry_run(&bare).unwrap_or_default()["spec"]["activeDeadlineSeconds"].take(), 2));
    let job = site.create(&workload("batch/v1", "Job", "j", job_spec(costing("j", 1)))).unwrap();

    for (object, field) in [(sandbox("s", 1), "/spec"), (claim("c", "w"), "/spec/lifecycle")] {
        let stored = site.create(&object).unwrap();
        assert!(stored.pointer(field).unwrap()["shutdownTime"].is_string());
        let created: Timestamp = text(&stored["metadata"]["creationTimestamp"]).parse().unwrap();
        let extend = |seconds| {
            let mut longer = site.get(&stored).unwrap();
            longer.pointer_mut(field).unwrap()["shutdownTime"] = json!(created + SignedDuration::from_secs(seconds));
            site.request("PUT", &url(&stored), &longer)
        };
        extend(3600).unwrap();
        extend(3601).unwrap_err().is("InvalidSpec", "must be at most 1h after the object's creation").unwrap();
    }
    eventually(|| holds(site.get(&job).unwrap()["status"].to_string(), "DeadlineExceeded"));
}

#[test]
fn a_cron_job_counts_by_its_jobs_and_a_daemon_set_by_its_nodes() {
    let site = start(4);
    let spec = json!({"schedule": "0 0 1 1 *", "jobTemplate": {"spec": job_spec(costing("nightly", 2))}});
    site.create(&workload("batch/v1", "CronJob", "nightly", spec)).unwrap();
    for name in ["a", "b"] {
        site.create(&node(name, json!({"cpu": 8, "pods": 110}))).unwrap();
    }
    let tolerant = with(costing("agent", 1), json!({"spec": {"tolerations": [{"operator": "Exists"}]}}));
    let on_delete = json!({"spec": {"updateStrategy": {"type": "OnDelete"}}});
    let daemons = site.create(&with(app("DaemonSet", "agent", tolerant), on_delete)).unwrap();
    await_used(&site, 2);

    // Its pods stay as they are, and may be replaced at any time.
    eventually(|| equal(site.get(&daemons).unwrap()["status"]["currentNumberScheduled"].take(), json!(2)));
    let reprice = |cpus| site.patch(&daemons, "", json!({"spec": {"template": costing("agent", cpus)}}));
    reprice(2).unwrap();
    await_used(&site, 4);
    reprice(3).unwrap_err().is(FULL, "replicas fit").unwrap();
    reprice(1).unwrap();
    await_used(&site, 2);

    let run = |name| site.kubectl(&format!("create job {name} --from=cronjob/nightly -n {TEAM}"));
    run("first").ok();
    holds(run("second").failed(1), "0 of 1 replicas fit").unwrap();
    await_used(&site, 4);
}

#[test]
fn a_template_reprices_its_pools_and_claims_all_or_nothing() {
    let site = limit(install(json!({"extraArgs": ["--lease-duration=4s", "--reservation-ttl=5s"]})), 3, 10);
    let pools = ["a", "b"].map(|name| site.create(&warm_pool(name, 2, "t")).unwrap());
    let short = "3 of 4 replicas fit, of the pools and claims that use this template";
    eventually(|| site.refusal(&sandbox_template("t", 3)).is(FULL, short));
    let template = site.create(&sandbox_template("t", 1)).unwrap();

    site.create(&claim("c", "b")).unwrap();
    await_used(&site, 5);
    site.patch(&template, "", sandbox_template("t", 3)).unwrap_err().is(FULL, "3 of 5 replicas fit").unwrap();
    site.patch(&template, "", sandbox_template("t", 2)).unwrap();
    site.scale(&pools[0], 3).unwrap_err().is(FULL, "replicas fit").unwrap();
    await_used(&site, 10);
    assert_eq!(site.get(&pools[1]).unwrap()["metadata"]["resourceVersion"], pools[1]["metadata"]["resourceVersion"]);
}

#[test]
fn every_kind_with_a_count_is_probed_and_fitted_and_its_manifest_applies_again() {
    let site = start(6);
    site.create(&sandbox_template("t", 2)).unwrap();
    let job = workload("batch/v1", "Job", "w", with(job_spec(costing("w", 2)), json!({"parallelism": 50})));
    let mut workloads = vec![pool(TEAM, "w", 50, cpu("2")), warm_pool("w", 50, "t"), job];
    workloads.extend(
        ["Deployment", "ReplicaSet", "StatefulSet", "CloneSet", "Rollout"].map(|kind| replicated(kind, "w", 50, 2)),
    );
    for workload in workloads {
        let kind = text(&workload["kind"]);
        let count = if kind == "Job" { "parallelism" } else { "replicas" };
        let file =
            site.file(with(workload.clone(), json!({"metadata": {"annotations": {"poolgate.dev/fit": "true"}}})));
        let probe =
            ["probe", &site.file(&workload), "--config", &site.path("config.yaml"), "--kubeconfig", &site.kubeconfig()];
        holds(poolgate(&probe).out, "3 of 50 replicas fit").unwrap();

        let apply = || {
            site.kubectl(&format!("apply -f {file}")).ok();
            let live = site.get(&workload).unwrap();
            (live["spec"][count].clone(), live["metadata"]["generation"].clone())
        };
        assert_eq!([apply(), apply()], [(json!(3), json!(1)), (json!(3), json!(1))], "{kind}");
        holds(poolgate(&probe).out, "3 of 50 replicas fit").unwrap();
        if kind != "Job" {
            // As an autoscaler does it.
            site.scale(&workload, 1).unwrap();
            await_used(&site, 2);
            assert_eq!(site.scale(&workload, 9).unwrap()["spec"]["replicas"], 3, "{kind}");
            assert_eq!(site.scale(&workload, 9).unwrap()["spec"]["replicas"], 3, "{kind}");
        }
        site.kubectl(&format!("delete -f {file}")).ok();
        eventually(|| is_used(&site, 0).and(equal(site.list(&object("v1", "Pod", TEAM, "")).len(), 0)));
        eventually(|| equal(text(&site.get(&quota()).unwrap()["status"]["running"]["requests.cpu"]), "0"));
    }
}

#[test]
fn a_quota_says_when_it_is_no_hard_limit() {
    let mut site = install(json!({"extraArgs": []}));
    let relay = site.relay_api();
    let mut site = limit(site, 1, 4);
    let await_ready = |reason: &str, part: &str| {
        eventually(|| {
            let ready = site.get(&quota()).unwrap()["status"]["conditions"][0].take();
            equal(text(&ready["reason"]), reason).and(holds(text(&ready["message"]), part))
        });
        let is_flagged = site.kubectl("get sandboxquotas").ok().contains("not a hard limit");
        assert_eq!(is_flagged, reason != "Enforced");
    };
    await_ready("Enforced", "");

    site.create(&replicated("Deployment", "web", 3, 1)).unwrap();
    site.patch(&quota(), "", json!({"spec": {"workloads": ["scitix", "kubernets"]}})).unwrap();
    await_ready("UnknownWorkload", "\"kubernets\"");

    site.patch(&quota(), "", json!({"spec": {"workloads": null}})).unwrap();
    await_ready("Enforced", "");
    await_used(&site, 3);

    let role = site.get(&object("rbac.authorization.k8s.io/v1", "ClusterRole", "", "poolgate")).unwrap();
    let take_away = |word: &str, right: &str| {
        let rules = role["rules"].to_string().replace(&format!("{word:?}"), "\"none\"");
        site.patch(&role, "", json!({"rules": serde_json::from_str::<Value>(&rules).unwrap()})).unwrap();
        let question = format!("auth can-i {right} -A --as=system:serviceaccount:{HOME}:poolgate");
        eventually(|| equal(site.kubectl(&question).out.trim().to_owned(), "no"));
    };

    // A limit on storage needs one more webhook.
    take_away("patch", "patch validatingwebhookconfigurations/poolgate");
    site.patch(&quota(), "", json!({"spec": {"hard": {"requests.storage": "1Gi"}}})).unwrap();
    await_ready("NotRouted", "webhooks");
    site.patch(&role, "", json!({"rules": role["rules"]})).unwrap();
    await_ready("Enforced", "");

    // A right that is taken away shows once the watch is next opened.
    take_away("deployments", "watch deployments.apps");
    relay.cut();
    await_ready("Forbidden", "Deployment.apps");
    site.patch(&role, "", json!({"rules": role["rules"]})).unwrap();
    await_ready("Enforced", "");
    await_used(&site, 3);
    // Its log has refusals, which `Install` would take for a gap in the chart's RBAC.
    site.replicas.clear();
}

#[test]
fn adoption_passes_once_a_sidecar_is_injected_and_reloads_strand_no_reservation() {
    let site = limit(install(json!({"extraArgs": []})), 3, 4);
    site.create(&sandbox_template("t", 1)).unwrap();
    site.create(&warm_pool("w", 2, "t")).unwrap();
    reconcile(&site);
    let config: Value = serde_saphyr::from_str(&std::fs::read_to_string(site.path("config.yaml")).unwrap()).unwrap();
    std::thread::scope(|scope| {
        let reloads = scope.spawn(|| {
            for round in 0..amount(3, 12) {
                let images =
                    json!({"name": "images", "mode": "audit", "args": {"allow": [format!("r{round}.example/*")]}});
                site.reconfigure(items(&config["plugins"]).iter().cloned().chain([images]).collect());
            }
        });
        while !reloads.is_finished() {
            site.delete(&within(15, || site.create(&replicated("CloneSet", "brief", 2, 1)))).unwrap();
        }
    });
    within(15, || is_used(&site, 2));

    let mesh = with(json!({"name": "mesh", "image": IMAGE}), cpu("500m"));
    let body = format!("a.patched('ok', [{{op: 'add', path: '/spec/containers/-', value: {mesh}}}])");
    site.create(&pod_webhook(
        "mesh",
        true,
        &format!("if std.length(pod.spec.containers) > 1 then a.allowed() else {body}"),
    ))
    .unwrap();
    let canary = workload("v1", "Pod", "canary", pod_spec(cpu("1")));
    eventually(|| equal(items(&site.dry_run(&canary).unwrap()["spec"]["containers"]).len(), 2));
    let claims = ["a", "b"].map(|name| site.create(&claim(name, "w")).unwrap());
    try_reconcile(&site);
    let sandboxes = site.list(&sandbox("", 0));
    assert!(
        claims.iter().all(|claim| sandboxes.iter().any(|own| is_owned_by(own, claim) && name(own).starts_with("w-")))
    );
}
