//! One installation, from `helm install` to `helm uninstall`.

use serde_json::{Value, json};

use crate::{site::*, support::*};

const CHART: &str = "manifests/chart";

fn values(max_replicas: u64) -> Value {
    let seccomp = json!({"spec": {"securityContext": {"seccompProfile": {"type": "RuntimeDefault"}}}});
    let plugins = json!([
        {"name": "defaults", "args": {"pod": seccomp}},
        {"name": "isolation", "args": {"serviceAccountToken": false}},
        {"name": "pool-spec", "args": {"maxReplicas": max_replicas}},
        {"name": "pod-security"},
        {"name": "preflight"},
    ]);
    json!({"ports": {"webhook": 9443, "ops": 9091}, "config": {"plugins": plugins}})
}

#[test]
fn the_chart_works_in_real_pods_from_install_to_uninstall() {
    let site = Site::empty();
    site.install(CHART, &site.values(values(100)));
    replicas_listen_on_both_address_families(&site);
    a_jsonnet_worker_runs_in_the_pod(&site);
    preflight_works_under_the_guard(&site);
    a_new_config_is_loaded_with_no_restart(&site);
    let pool = site.run_pool();
    a_sandbox_has_no_token_and_is_under_seccomp(&site);
    an_image_is_swapped_in_place(&site, &pool);
    a_rolling_restart_fails_no_call(&site);
    a_move_to_the_host_network_fails_no_call(&site);

    let sandboxes = site.pods(TEAM);
    site.helm(&["uninstall", "poolgate", "-n", HOME]).ok();
    site.await_unregistered();
    within(SLOW, || equal(site.pods(HOME).len(), 0));
    site.dry_run(&pod("default", "p", privileged())).unwrap();
    assert_eq!(uids(&site.pods(TEAM)), uids(&sandboxes));
}

/// The kubelet's probes and the API server come by IPv4.
fn replicas_listen_on_both_address_families(site: &Site) {
    for port in [9443, 9091] {
        site.exec(&site.pods(HOME)[0], &format!("bash -c :</dev/tcp/::1/{port}")).ok();
    }
}

fn a_jsonnet_worker_runs_in_the_pod(site: &Site) {
    site.create(&admission(TEAM, "no", false, "a.denied('not ' + a.admissionRequest().object.metadata.name)")).unwrap();
    within(SLOW, || site.refusal(&object("v1", "ConfigMap", TEAM, "this")).is("Forbidden", "not this"));
    let processes: String = site
        .pods(HOME)
        .iter()
        .map(|pod| site.exec(pod, "find /proc -maxdepth 2 -name cmdline -exec cat {} +").out)
        .collect();
    holds(processes, "jsonnet-worker").unwrap();
}

fn preflight_works_under_the_guard(site: &Site) {
    site.namespace("strict", json!({"pod-security.kubernetes.io/enforce": "restricted"}));
    site.refusal(&pool("strict", "p", 1, json!({}))).is("InvalidSpec", "violates PodSecurity").unwrap();
    site.dry_run(&pool(TEAM, "p", 1, json!({}))).unwrap();

    // With the token that the kubelet has given the pod.
    let token = site.exec(&site.pods(HOME)[0], "cat /var/run/secrets/kubernetes.io/serviceaccount/token").ok();
    let real_pod = site.file(pod("default", "p", json!({})));
    let created = site.kubectl(&format!("create -f {real_pod} --token={token}"));
    holds(created.failed(1), "poolgate may create a pod only as a dry run").unwrap();
}

fn a_new_config_is_loaded_with_no_restart(site: &Site) {
    let replicas = site.pods(HOME);
    let large = pool(TEAM, "p", 50, json!({}));
    site.dry_run(&large).unwrap();
    site.install(CHART, &site.values(values(10)));
    within(SLOW, || site.refusal(&large).is("InvalidSpec", "must be at most 10"));
    assert_eq!(uids(&site.pods(HOME)), uids(&replicas));
}

fn a_sandbox_has_no_token_and_is_under_seccomp(site: &Site) {
    let has_token = |pod| site.exec(pod, "/busybox find /var/run/secrets -name token").out.contains("token");
    let seccomp = |pod| site.exec(pod, "/busybox grep Seccomp: /proc/1/status").ok();
    let sandbox = &site.pods(TEAM)[0];
    assert_eq!((has_token(sandbox), seccomp(sandbox).as_str()), (false, "Seccomp:\t2\n"));

    let unjudged =
        site.create(&with(object("v1", "Pod", "default", "plain"), json!({"spec": pod_spec(json!({}))}))).unwrap();
    within(SLOW, || equal(&site.get(&unjudged).unwrap()["status"]["phase"], "Running"));
    assert_eq!((has_token(&unjudged), seccomp(&unjudged).as_str()), (true, "Seccomp:\t0\n"));
    site.delete(&unjudged).unwrap();
}

fn an_image_is_swapped_in_place(site: &Site, pool: &Value) {
    let before = site.pods(TEAM);
    let spec = pod_spec(with(cpu("10m"), json!({"image": "registry.example/agents/a:2"})));
    site.patch(pool, "", json!({"spec": {"template": {"spec": spec}}})).unwrap();
    for pod in &before {
        within(SLOW, || equal(site.exec(pod, "/busybox cat /version").out, "2\n"));
    }
    within(SLOW, || {
        let status = site.get(pool).unwrap()["status"].take();
        equal(&status["phase"], "Ready").and(equal(&status["currentRevision"], &status["updateRevision"]))
    });
    assert_eq!(uids(&site.pods(TEAM)), uids(&before));
}

fn a_rolling_restart_fails_no_call(site: &Site) {
    let before = site.pods(HOME);
    let traffic = Traffic::start(&site.0, PAUSE, &[good_pod, bad_pod]);
    site.kubectl(&format!("rollout restart deployment/poolgate -n {HOME}")).ok();
    site.await_rollout();
    println!("{} calls through a rolling restart", traffic.assert_flawless(20));
    assert!(uids(&site.pods(HOME)).iter().all(|uid| !uids(&before).contains(uid)));
}

/// The ports change too. The one node has room for one replica.
fn a_move_to_the_host_network_fails_no_call(site: &Site) {
    site.kubectl(&format!("label namespace {HOME} pod-security.kubernetes.io/enforce=privileged --overwrite")).ok();
    let moved = json!({"replicas": 1, "hostNetwork": true, "ports": {"webhook": 10260, "ops": 10261}});
    let traffic = Traffic::start(&site.0, PAUSE, &[good_pod, bad_pod]);
    site.install(CHART, &site.values(with(values(10), moved)));
    println!("{} calls through a move to the host's network", traffic.assert_flawless(10));
    let status = site.pods(HOME).remove(0)["status"].take();
    assert_eq!(status["podIP"], status["hostIP"]);
}
