//! What a SandboxQuota costs, on a real API server.

use std::{
    fs,
    sync::atomic::{AtomicUsize, Ordering},
    thread,
    time::{Duration, Instant},
};

use base64::{Engine, engine::general_purpose::STANDARD};
use serde_json::{Value, json};

use crate::{
    cluster::register,
    load::{cpu_seconds, quantile},
    sample,
    support::*,
};

const EXTENSIONS: &str = "extensions.agents.x-k8s.io/v1beta1";
const CLIENTS: usize = 64;
const TURNS: usize = 9;
const BURST: usize = 1000;

/// With no replica yet.
fn install() -> Install {
    let cluster = Cluster::start(&["--node"]);
    install_crds(&cluster, &["v1beta1"]);
    add_namespace(&cluster, "team", json!({"team": "q"}));
    Install::helm(cluster, json!({"extraArgs": []}))
}

/// It is enforced, and has a warm pool of no Sandboxes to claim from.
fn add_namespace(cluster: &Cluster, name: &str, labels: Value) {
    cluster.enforced_namespace(name, labels);
    let template = json!({"spec": {"podTemplate": {"spec": pod_spec(cpu("1"))}}});
    cluster.create(&with(object(EXTENSIONS, "SandboxTemplate", name, "t"), template)).unwrap();
    let warm = json!({"spec": {"replicas": 0, "sandboxTemplateRef": {"name": "t"}}});
    cluster.create(&with(object(EXTENSIONS, "SandboxWarmPool", name, "warm"), warm)).unwrap();
}

fn quota(team: &str) -> Value {
    own("SandboxQuota", "", team, json!({"namespaceSelector": {"matchLabels": {"team": team}}, "hard": {"pods": "1M"}}))
}

fn claim(name: &str) -> Value {
    with(object(EXTENSIONS, "SandboxClaim", "team", name), json!({"spec": {"warmPoolRef": {"name": "warm"}}}))
}

/// The same, of a kind that poolgate does not watch.
fn foreign_claim(name: &str) -> Value {
    with(claim(name), json!({"apiVersion": "example.com/v1"}))
}

fn bare_pod(name: &str) -> Value {
    with(object("v1", "Pod", "team", name), json!({"spec": pod_spec(cpu("1"))}))
}

fn await_used(site: &Install, pods: usize) {
    within(300, || {
        let status = site.get(&quota("q")).unwrap()["status"].take();
        let used = text(&status["used"]["pods"]).replace('k', "000");
        equal(used, pods.to_string()).and(equal(&status["reservations"], &Value::Null))
    });
}

/// Makes the quota, and waits until every replica has listed its kinds.
fn add_quota(site: &Install) {
    site.create(&quota("q")).unwrap();
    await_used(site, 0);
    for replica in 0..site.replicas.len() {
        let review = with(creation(&claim("canary")), json!({"request": {"dryRun": true}}));
        assert_eq!(site.validate(replica, &review)["allowed"], true);
    }
}

/// Creates a second.
fn burst(site: &Install, namespace: &str, make: fn(&str) -> Value) -> f64 {
    let started = Instant::now();
    in_parallel(CLIENTS, 0..BURST, |_| {
        let object = with(make(&format!("o{}", fastrand::u64(..))), json!({"metadata": {"namespace": namespace}}));
        site.create(&object).unwrap();
    });
    BURST as f64 / started.elapsed().as_secs_f64()
}

/// Replicas with no plugins, for the claims of a new namespace. They are reached as the real ones are, through a
/// Service and a relay: the API server would call a URL on loopback more cheaply, over HTTP/2.
fn do_nothing_webhook(site: &Install, namespace: &str) -> ([Server; 3], Relay) {
    let secret = site.get(&object("v1", "Secret", HOME, "poolgate-tls")).unwrap();
    for name in ["tls.crt", "tls.key", "ca.crt"] {
        fs::write(site.path(name), STANDARD.decode(text(&secret["data"][name])).unwrap()).unwrap();
    }
    let servers =
        [(); 3].map(|()| Server::start(&["--config", &site.file("plugins: []"), "--cert-dir", &site.path("")]));
    let relay = Relay::start();
    servers.iter().for_each(|server| relay.add(server.address(), None));
    let ours = site.get(&Install::configuration("Validating")).unwrap()["webhooks"][0]["clientConfig"].take();
    site.namespace(namespace, json!({}));
    site.create(&crd("example.com", "SandboxClaim", &["v1"], &[])).unwrap();
    site.await_crds();
    register(site, with(ours, json!({"service": {"port": relay.port, "path": "/validate"}})), namespace, &claim(""));
    eventually(|| {
        let _ = site.dry_run(&with(foreign_claim("canary"), json!({"metadata": {"namespace": namespace}})));
        let calls = |server: &Server| server.try_metric("poolgate_requests_total{endpoint=\"validate\"").ok();
        servers.iter().find_map(calls).ok_or("it has not been called")
    });
    (servers, relay)
}

pub fn ledger() {
    let site = install().with_replicas(3);
    let _idle = do_nothing_webhook(&site, "idle");
    site.enforced_namespace("native", json!({}));
    let hard = json!({"pods": "1M"});
    let native =
        site.create(&with(object("v1", "ResourceQuota", "native", "q"), json!({"spec": {"hard": hard}}))).unwrap();
    site.patch(&native, "/status", json!({"status": {"hard": hard, "used": {"pods": 0}}})).unwrap();
    add_namespace(&site, "free", json!({}));
    add_quota(&site);

    type Side = (&'static str, fn(&str) -> Value);
    let sides: [Side; 6] = [
        ("idle", foreign_claim),
        ("free", claim),
        ("team", claim),
        ("free", bare_pod),
        ("team", bare_pod),
        ("native", bare_pod),
    ];
    // The machine's speed drifts, so the sides take short turns in a random order. The first turn warms up.
    let mut order = [0, 1, 2, 3, 4, 5];
    let mut rates: [Vec<f64>; 6] = Default::default();
    for turn in 0..=TURNS {
        fastrand::shuffle(&mut order);
        for side in order {
            let (namespace, make) = sides[side];
            rates[side].extend(Some(burst(&site, namespace, make)).filter(|_| turn > 0));
        }
    }
    let created = 2 * (TURNS + 1) * BURST;
    await_used(&site, created);

    let report = |what: &str, side: usize, beside: usize| {
        let mut ratios: Vec<_> = rates[side].iter().zip(&rates[beside]).map(|(own, other)| own / other).collect();
        let [least, median, most] = [0.0, 0.5, 1.0].map(|share| quantile(&mut ratios, share));
        let rate = quantile(&mut rates[side].clone(), 0.5);
        println!("{what}: {rate:.0} a second, {median:.2} times (from {least:.2} to {most:.2})");
    };
    report("claims through a do-nothing webhook", 0, 0);
    report("  under no quota", 1, 0);
    report("  under one", 2, 0);
    report("pods under no quota", 3, 3);
    report("  under one", 4, 3);
    report("  under a ResourceQuota", 5, 3);
    let writes = |code| site.metric("apiserver_request_total", &["resource=\"sandboxquotas\"", "verb=\"PUT\"", code]);
    let [written, lost] = ["code=\"200\"", "code=\"409\""].map(|code| writes(code) * 100.0 / created as f64);
    println!("for each 100 creates under the quota, {written:.1} writes of its status and {lost:.1} conflicts");
}

/// Claims from a delegate for 5,000 users, under a limit for each, beside the same claims under a plain quota.
pub fn users() {
    const USERS: usize = 5000;
    let site = install().with_replicas(3);
    add_namespace(&site, "users", json!({"team": "users"}));
    let per_user = json!({"spec": {"perUser": {"hard": {"pods": 5}, "delegates": ["admin"]}}});
    let limited = site.create(&with(quota("users"), per_user)).unwrap();
    add_quota(&site);
    let history = History::record(&site.cluster, &[limited]);

    let for_next_user = |name: &str| {
        static SENT: AtomicUsize = AtomicUsize::new(0);
        let user = format!("user-{}@example.com", SENT.fetch_add(1, Ordering::Relaxed) / 2 % USERS);
        with(claim(name), json!({"metadata": {"annotations": {"poolgate.dev/user": user}}}))
    };
    let (mut rates, mut ratios) = (Vec::new(), Vec::new());
    for turn in 0..=TURNS {
        let [plain, limited] = if turn % 2 == 0 {
            [burst(&site, "team", claim), burst(&site, "users", for_next_user)]
        } else {
            let limited = burst(&site, "users", for_next_user);
            [burst(&site, "team", claim), limited]
        };
        rates.extend(Some(limited).filter(|_| turn > 0));
        ratios.extend(Some(limited / plain).filter(|_| turn > 0));
    }
    let usage = poolgate(&["usage", "users", "-o", "json", "--kubeconfig", &site.kubeconfig()]).json();
    assert_eq!(items(&usage["quotas"][0]["users"]).len(), USERS);

    let size = |quota: &Value| quota["status"].to_string().len();
    let largest = history.replay(|quotas| quotas.values().map(size).max()).into_iter().flatten().max().unwrap();
    let [least, median, most] = [0.0, 0.5, 1.0].map(|share| quantile(&mut ratios, share));
    let rate = quantile(&mut rates, 0.5);
    println!(
        "claims for {USERS} users: {rate:.0} a second, {median:.2} times a plain quota's (from {least:.2} to {most:.2})"
    );
    println!("the largest status: {:.1} KiB", largest as f64 / 1024.0);
    assert!(largest < 64 << 10 && median >= 0.5);
}

/// The CPU of one replica for each create, beside quotas of other teams.
pub fn many_quotas() {
    let site = install().with_replicas(1);
    add_quota(&site);
    let server = &site.replicas[0];
    let mut stored = 0;
    let mut cost = || {
        thread::sleep(Duration::from_secs(3));
        let before = cpu_seconds([server.pid()]);
        for _ in 0..3 {
            burst(&site, "team", claim);
        }
        stored += 3 * BURST;
        await_used(&site, stored);
        (cpu_seconds([server.pid()]) - before) * 1e3 / (3 * BURST) as f64
    };
    let alone = cost();
    in_parallel(8, 1..300, |index| {
        let team = format!("t{index}");
        site.enforced_namespace(&team, json!({"team": team}));
        site.create(&quota(&team)).unwrap();
    });
    within(120, || equal(site.list(&own("SandboxQuotaView", "", "", json!({}))).len(), 300));
    let among_many = cost();
    println!(
        "CPU for a claim: {alone:.2} ms with one quota, {among_many:.2} ms with 300 ({:.2} times)",
        among_many / alone
    );

    let passes = || server.metric("poolgate_reconciles_total{controller=\"quota\"}");
    thread::sleep(Duration::from_secs(2));
    let before = passes();
    for index in 0..100 {
        site.create(&with(bare_pod(&format!("p{index}")), json!({"metadata": {"namespace": "default"}}))).unwrap();
        thread::sleep(Duration::from_millis(100));
    }
    println!("passes of the counter in 10 s, while 100 pods are made outside any quota: {}", passes() - before);
}

/// A claim, its Sandbox and that one's pod.
fn store_served_claim(site: &Install, name: &str) {
    let owned_by = |owner: &Value| {
        let uid = &owner["metadata"]["uid"];
        let reference = json!({"apiVersion": owner["apiVersion"], "kind": owner["kind"], "name": name, "uid": uid, "controller": true});
        json!({"metadata": {"ownerReferences": [reference], "labels": {"agents.x-k8s.io/claim-uid": uid, "app": "agent"}}})
    };
    let spec = json!({"containers": [with(sample::container("a", 6), json!({"volumeMounts": null}))]});
    let claim = site.create(&claim(name)).unwrap();
    let sandbox = with(object("agents.x-k8s.io/v1beta1", "Sandbox", "team", name), owned_by(&claim));
    let sandbox = site.create(&with(sandbox, json!({"spec": {"podTemplate": {"spec": spec}}}))).unwrap();
    site.create(&with(with(bare_pod(name), owned_by(&sandbox)), json!({"spec": spec}))).unwrap();
}

/// One replica, started on 2,000 served claims and then on 20,000.
pub fn claims() {
    const MORE: usize = 200;
    let mut site = install();
    site.create(&quota("q")).unwrap();
    let mut stored = 0;
    let [few, many] = [2000, 20_000].map(|count| {
        in_parallel(8, stored..count, |index| store_served_claim(&site, &format!("c{index}")));
        site.add_replicas(1);
        site.await_in_force();
        await_used(&site, count);
        let server = &site.replicas[0];
        let to_start = cpu_seconds([server.pid()]);
        in_parallel(16, count..count + MORE, |index| drop(site.create(&claim(&format!("c{index}"))).unwrap()));
        stored = count + MORE;
        await_used(&site, stored);
        let for_one = (cpu_seconds([server.pid()]) - to_start) * 1e3 / MORE as f64;
        let (now, peak) = (server.memory("VmRSS"), server.memory("VmHWM"));
        println!(
            "{count} claims: RSS {now:.0} MiB, peak {peak:.0} MiB; CPU {to_start:.2} s to start, {for_one:.1} ms for one more"
        );
        site.stop(0);
        ["Mutating", "Validating"].iter().for_each(|phase| drop(site.delete(&Install::configuration(phase))));
        eventually(|| site.dry_run(&claim("canary")).and(site.dry_run(&pod("team", "canary", json!({})))));
        [to_start, for_one]
    });
    println!(
        "ten times the claims: {:.1} times the CPU to start, {:.1} for one more",
        many[0] / few[0],
        many[1] / few[1]
    );
}
