//! What a SandboxQuota costs, on a real API server.

use std::time::Instant;

use serde_json::{Value, json};

use crate::{
    load::{cpu_seconds, quantile},
    sample,
    support::*,
};

const EXTENSIONS: &str = "extensions.agents.x-k8s.io/v1beta1";
const CLIENTS: usize = 64;
const TURNS: usize = 5;
const BURST: usize = 600;

/// With no replica yet, and a warm pool of no Sandboxes to claim from.
fn install() -> Install {
    let cluster = Cluster::start(&[]);
    install_crds(&cluster, &["v1beta1"]);
    cluster.namespace("team", json!({"poolgate.dev/enforce": "true"}));
    let template = json!({"spec": {"podTemplate": {"spec": pod_spec(cpu("1"))}}});
    cluster.create(&with(object(EXTENSIONS, "SandboxTemplate", "team", "t"), template)).unwrap();
    let warm = json!({"spec": {"replicas": 0, "sandboxTemplateRef": {"name": "t"}}});
    cluster.create(&with(object(EXTENSIONS, "SandboxWarmPool", "team", "warm"), warm)).unwrap();
    Install::helm(cluster, json!({"extraArgs": []}))
}

fn quota() -> Value {
    own("SandboxQuota", "", "q", json!({"workloads": ["scitix", "agent-sandbox"], "hard": {"replicas": "1M"}}))
}

fn claim(name: &str) -> Value {
    with(object(EXTENSIONS, "SandboxClaim", "team", name), json!({"spec": {"warmPoolRef": {"name": "warm"}}}))
}

fn small_pool(name: &str) -> Value {
    pool("team", name, 1, cpu("1"))
}

fn await_used(site: &Install, replicas: usize) {
    within(300, || {
        let status = site.get(&quota()).unwrap()["status"].take();
        let used = text(&status["used"]["replicas"]).replace('k', "000");
        equal(used, replicas.to_string()).and(equal(&status["reservations"], &Value::Null))
    });
}

/// The median of what `measure` gives under no quota and under one, which take turns. It stores `count` objects.
fn compare(site: &Install, stored: &mut usize, count: usize, measure: impl Fn(usize) -> f64) -> [f64; 2] {
    let mut free = Vec::new();
    let mut limited = Vec::new();
    for _ in 0..TURNS {
        free.push(measure(*stored));
        *stored += count;
        site.create(&quota()).unwrap();
        await_used(site, *stored);
        // This one waits until a replica has listed the quota's kinds.
        for replica in 0..site.replicas.len() {
            let review = with(creation(&claim("canary")), json!({"request": {"dryRun": true}}));
            assert_eq!(site.validate(replica, &review)["allowed"], true);
        }
        limited.push(measure(*stored));
        *stored += count;
        await_used(site, *stored);
        site.delete(&quota()).unwrap();
    }
    [free, limited].map(|mut figures| quantile(&mut figures, 0.5))
}

pub fn ledger() {
    let site = install().with_replicas(3);
    let mut stored = 0;
    let writes = |code| site.metric("apiserver_request_total", &["resource=\"sandboxquotas\"", "verb=\"PUT\"", code]);
    let ledger_writes = || ["code=\"200\"", "code=\"409\""].map(writes);
    for (what, make) in [("pools", small_pool as fn(&str) -> Value), ("claims", claim)] {
        let before = ledger_writes();
        let [free, limited] = compare(&site, &mut stored, BURST, |first| {
            let started = Instant::now();
            in_parallel(CLIENTS, first..first + BURST, |index| drop(site.create(&make(&format!("w{index}"))).unwrap()));
            BURST as f64 / started.elapsed().as_secs_f64()
        });
        let [written, lost] = [0, 1].map(|at| (ledger_writes()[at] - before[at]) * 100.0 / (TURNS * BURST) as f64);
        println!(
            "{what} stored a second: {limited:.0} under one quota, {free:.0} under none ({:.2} times)",
            limited / free
        );
        println!("  for each 100 of them, {written:.1} writes of the ledger and {lost:.1} conflicts");
    }

    let [free, limited] = compare(&site, &mut stored, 20, |first| {
        let time = |index| {
            // Long enough for the one before it to have been counted.
            std::thread::sleep(std::time::Duration::from_millis(150));
            let started = Instant::now();
            site.create(&claim(&format!("w{index}"))).unwrap();
            started.elapsed().as_secs_f64() * 1e3
        };
        quantile(&mut (first..first + 20).map(time).collect::<Vec<_>>(), 0.5)
    });
    println!("a lone claim: {limited:.1} ms under one quota, {free:.1} ms under none ({:.2} times)", limited / free);

    site.create(&quota()).unwrap();
    await_used(&site, stored);
    reserve_directly(&site);
}

/// Through the API server, its own work on each pool takes most of the machine. Here it has only the ledger's.
fn reserve_directly(site: &Install) {
    let http = Http::unverified();
    let path = site.secret_path("Validating");
    let started = Instant::now();
    in_parallel(500, 0..1000, |index| {
        let pool = with(small_pool(&format!("direct-{index}")), json!({"metadata": {"uid": format!("u{index}")}}));
        let url = format!("https://{}{path}", site.replicas[index % 3].address());
        let reply = http.send("POST", &url, &[], creation(&pool).to_string().as_bytes()).unwrap();
        assert_eq!(reply.json()["response"]["allowed"], true);
    });
    let rate = 1000.0 / started.elapsed().as_secs_f64();
    assert_eq!(items(&site.get(&quota()).unwrap()["status"]["reservations"]).len(), 1000);
    println!("reservations a second in one quota, from 500 clients that call the replicas directly: {rate:.0}");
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
    site.create(&with(with(pod("team", name, json!({})), owned_by(&sandbox)), json!({"spec": spec}))).unwrap();
}

/// One replica, started on 2,000 served claims and then on 20,000.
pub fn claims() {
    const MORE: usize = 200;
    let mut site = install();
    site.create(&quota()).unwrap();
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
