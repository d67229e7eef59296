//! Only the API server's reviews count, and none of its calls fails as the secret in its paths changes.

use std::{collections::BTreeSet, thread, time::Duration};

use serde_json::{Value, json};

use crate::support::*;

const TEAM: &str = "team";
const PAUSE: Duration = Duration::from_millis(20);

fn stamped_config_map(site: &Cluster) -> Result<(), String> {
    let stored = site.dry_run(&object("v1", "ConfigMap", TEAM, "c")).map_err(|refusal| refusal.message)?;
    equal(&stored["data"], &json!({"stamped": "true"}))
}

fn by_controller(object: &Value) -> Value {
    let user = json!({"username": "system:serviceaccount:kube-system:replicaset-controller"});
    let resource = json!({"resource": "pods", "version": "v1"});
    with(creation(object), json!({"request": {"userInfo": user, "namespace": TEAM, "resource": resource}}))
}

fn is_refused(site: &Install, path: &str) -> Result<(), String> {
    equal(site.post(0, path, &creation(&pod(TEAM, "p", json!({})))).code, 403)
}

#[test]
fn forged_reviews_change_nothing_while_the_secret_changes_and_replicas_restart() {
    let args = ["--lease-duration=4s", "--webhook-path-lifetime=2s", "--log-level=debug", "--shutdown-delay=2s"];
    let mut site = Install::helm(Cluster::reuse(&[]), json!({"extraArgs": args}));
    site.args.retain(|arg| arg != "--shutdown-delay=5s");
    // The replicas' watches learn of each new secret long after the API server has.
    let slow = site.relay_api();
    slow.delay_watches(Duration::from_millis(800));
    site.namespace(TEAM, json!({}));
    let quota = site.create(&own("SandboxQuota", "", "budget", json!({"hard": {"replicas": 10}}))).unwrap();
    site.create(&admission(TEAM, "stamp", true, "a.patched('', [a.jsonPatchOp('add', '/data', {stamped: 'true'})])"))
        .unwrap();
    let owner = site.create(&pool(TEAM, "pool", 0, json!({}))).unwrap();
    site.create(&pool("default", "pool", 0, json!({}))).unwrap();
    let mut site = site.with_replicas(3);
    eventually(|| stamped_config_map(&site));
    let traffic = Traffic::start(&site.cluster, PAUSE, &[good_pod, bad_pod, stamped_config_map]);

    let owned = with(pod(TEAM, "p", privileged()), json!({"metadata": {"ownerReferences": owned_by(&owner)}}));
    let mut tokens = BTreeSet::new();
    let mut forge = |site: &Install, replica| {
        let real = site.secret_path("Mutating");
        let token = real.rsplit('/').next().unwrap().to_owned();
        for (path, review) in [
            ("/validate".into(), creation(&pool(TEAM, "all", 10, json!({})))),
            ("/validate?timeout=10s".into(), creation(&pool(TEAM, "more", 11, json!({})))),
            (format!("/validate/{}", "0".repeat(32)), by_controller(&owned)),
            (format!("/validate/{token}"), by_controller(&owned)),
            (format!("{real}/../../validate"), by_controller(&owned)),
            ("/dynamic/team/stamp".into(), creation(&object("v1", "ConfigMap", TEAM, "c"))),
        ] {
            // It answers 503 if the API server is too slow to say which paths are real.
            let reply =
                eventually(|| Some(site.post(replica, &path, &review)).filter(|reply| reply.code != 503).ok_or(503));
            assert!(reply.code == 403 && !reply.body.contains("budget"), "{path}: {reply:?}");
        }
        tokens.insert(token);
        tokens.len()
    };
    let mut logs = String::new();
    for _ in 0..amount(1, 10) {
        (0..3).for_each(|replica| _ = forge(&site, replica));
        let leader = site.leader();
        logs += &(site.replicas[leader].log() + &site.replicas[leader].ops("/metrics").body);
        site.add_replicas(1);
        site.stop(leader);
    }
    within(120, || equal(forge(&site, 2) > amount(5, 40), true));
    traffic.assert_flawless(20);

    assert_eq!(site.get(&quota).unwrap()["status"]["summary"], "replicas: 0/10");
    assert_eq!(site.events("InvalidSpec"), "");
    site.create(&pool(TEAM, "all", 10, json!({}))).unwrap();
    assert!(site.replicas[2].metric("poolgate_requests_total{endpoint=\"unverified\"") >= 6.0);
    logs.extend(site.replicas.iter().map(|server| server.log() + &server.ops("/metrics").body));
    assert!(tokens.iter().all(|token| !logs.contains(token)));
}

#[test]
fn a_path_that_an_outage_has_shown_to_a_tenant_stops_working() {
    let mut site = Install::helm(Cluster::reuse(&[]), json!({})).with_replicas(1);
    let leaked = site.secret_path("Mutating");
    site.kill(0);
    site.refusal(&pod("default", "p", json!({}))).is("InternalError", &leaked).unwrap();
    let site = site.with_replicas(1);
    within(30, || equal(site.secret_path("Mutating") != leaked, true));
    within(90, || good_pod(&site).and(is_refused(&site, &leaked)));
}

#[test]
fn a_call_that_is_cut_off_brings_a_new_path() {
    let mut site =
        Install::helm(Cluster::reuse(&[]), json!({"extraArgs": [], "config": {"plugins": [{"name": "puppet"}]}}));
    site.program = puppet().into();
    let site = site.with_replicas(1);
    let leaked = site.secret_path("Mutating");
    let hanging = with(pod("default", "p", json!({})), json!({"metadata": {"annotations": {"hang": ""}}}));
    thread::scope(|scope| {
        let call = scope.spawn(|| site.cluster.refusal(&hanging));
        eventually(|| holds(site.replicas[0].log(), "the puppet hangs"));
        site.balancer.cut();
        call.join().unwrap().is("InternalError", &leaked).unwrap();
    });
    within(30, || equal(site.secret_path("Mutating") != leaked, true));
}

#[test]
fn plain_paths_are_served_until_no_one_else_takes_the_lease() {
    let mut site = Install::helm(Cluster::reuse(&[]), json!({}));
    let lease =
        with(object("coordination.k8s.io/v1", "Lease", HOME, "poolgate"), json!({"spec": {"holderIdentity": ""}}));
    site.create(&lease).unwrap();
    let service = format!("--webhook-service=poolgate:{}", site.balancer.port);
    site.kubectl(&format!("create -f {}", site.file(poolgate(&["print", "webhooks", &service]).ok()))).ok();
    site.add_replicas(1);
    throughout(3, || equal(site.replicas[0].metric("poolgate_leader"), 0.0));
    assert_eq!(site.post(0, "/validate", &creation(&pool(TEAM, "p", 1, json!({})))).code, 200);
    eventually(|| equal(site.secret_path("Validating") != "/validate", true));
    eventually(|| good_pod(&site));
}

#[test]
fn the_manuals_curl_line_gets_a_verdict_from_an_installed_server() {
    let site = Install::start(json!({}));
    let [_forward, script] =
        <[String; 2]>::try_from(commands("docs/operations.md", "## Send a review with curl")).unwrap();
    let port = site.replicas[0].address().rsplit(':').next().unwrap();
    let ran = Ran::of(shell(&script.replace("8443", port)).env("KUBECONFIG", site.kubeconfig()).env("no_proxy", "*"));
    holds(ran.ok(), "privileged: must not be true").unwrap();
}
