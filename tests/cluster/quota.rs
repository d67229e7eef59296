//! SandboxQuota as a hard limit, under races.

use std::{
    sync::atomic::{AtomicBool, Ordering},
    thread,
    time::{Duration, Instant},
};

use serde_json::{Value, json};

use crate::support::*;

pub fn quota(name: &str, hard: Value) -> Value {
    own("SandboxQuota", "", name, json!({"namespaceSelector": {"matchLabels": {"team": "a"}}, "hard": hard}))
}

pub fn team(site: Install, replicas: usize) -> Install {
    ["a0", "a1"].iter().for_each(|name| site.namespace(name, json!({"team": "a"})));
    site.with_replicas(replicas)
}

fn stored(site: &Cluster) -> Vec<Value> {
    site.list(&pool("", "", 0, json!({})))
}

pub fn replicas(site: &Cluster) -> u64 {
    stored(site).iter().map(|pool| pool["spec"]["replicas"].as_u64().unwrap()).sum()
}

/// Waits until the ledger says `used`, with nothing reserved.
pub fn settled(site: &Cluster, quota: &Value, key: &str, used: &str) {
    eventually(|| {
        let status = site.get(quota).unwrap()["status"].take();
        equal(&status["used"][key], &json!(used)).and(equal(items(&status["reservations"]).len(), 0))
    });
}

pub fn burst(site: &Cluster, round: usize) -> Vec<Refusal> {
    let results = in_parallel(100, 0..100, |index| {
        site.create(&pool(&format!("a{}", index % 2), &format!("p{round}-{index}"), 1, cpu("1")))
    });
    results.into_iter().filter_map(Result::err).collect()
}

pub fn clear(site: &Cluster, quota: &Value) {
    stored(site).iter().for_each(|pool| drop(site.delete(pool).unwrap()));
    settled(site, quota, "replicas", "0");
}

/// Runs `work` while watching that the stored pools never take more than ten replicas or CPUs.
fn never_past_ten(site: &Cluster, work: impl FnOnce()) {
    let check = || {
        let cpu = |pool: &Value| {
            text(&pool["spec"]["template"]["spec"]["containers"][0]["resources"]["requests"]["cpu"])
                .parse::<u64>()
                .unwrap()
        };
        let total: u64 = stored(site).iter().map(|pool| pool["spec"]["replicas"].as_u64().unwrap() * cpu(pool)).sum();
        assert!(total <= 10, "{total} CPUs are stored");
    };
    let done = AtomicBool::new(false);
    thread::scope(|scope| {
        scope.spawn(|| {
            let deadline = Instant::now() + Duration::from_secs(2 * PATIENCE);
            while !done.load(Ordering::Relaxed) {
                assert!(Instant::now() < deadline);
                check();
                thread::sleep(Duration::from_millis(40));
            }
        });
        work();
        done.store(true, Ordering::Relaxed);
    });
    check();
}

#[test]
fn the_limit_holds_with_late_watches_a_killed_leader_and_changes_that_cross() {
    let mut site = Install::helm(Cluster::reuse(&[]), json!({}));
    let slow = site.relay_api();
    slow.delay_watches(Duration::from_millis(1500));
    site.set_flag("--reservation-ttl", "8s");
    let mut site = team(site, 3);
    let limit = quota("q", json!({"replicas": 10, "requests.cpu": 10}));
    let cluster = site.cluster.clone();
    cluster.create(&limit).unwrap();
    settled(&cluster, &limit, "replicas", "0");
    for replica in 0..3 {
        let large = with(creation(&pool("a0", "large", 11, cpu("1"))), json!({"request": {"dryRun": true}}));
        eventually(|| equal(&site.validate(replica, &large)["allowed"], false));
    }

    never_past_ten(&cluster, || {
        let leader = site.leader();
        thread::scope(|scope| {
            scope.spawn(|| (0..amount(1, 3)).for_each(|round| drop(burst(&cluster, round))));
            eventually(|| equal(replicas(&cluster) > 0, true));
            site.kill(leader);
        });
    });
    clear(&cluster, &limit);

    let pools = [0, 1, 2].map(|index| eventually(|| cluster.create(&pool("a0", &format!("p{index}"), 2, cpu("1")))));
    never_past_ten(&cluster, || {
        let total = amount(64, 240);
        let outcomes = in_parallel(8, 0..total, |seed| {
            let mut rng = fastrand::Rng::with_seed(seed);
            let pool = &pools[rng.usize(..3)];
            thread::sleep(Duration::from_millis(rng.u64(..600)));
            let replicas = rng.u64(..7);
            eventually(|| match cluster.scale(pool, replicas) {
                Err(refusal) if refusal.is("InternalError", "try again").is_ok() => Err(refusal),
                outcome => Ok(outcome.map(drop)),
            })
        });
        let refusals: Vec<_> = outcomes.into_iter().filter_map(Result::err).collect();
        assert!(!refusals.is_empty() && (refusals.len() as u64) < total - total / 12);
        // A Scale that loses a race five times gets the API server's own 409, which names no webhook.
        assert!(
            refusals.iter().all(|refusal| refusal.code == 403 || !refusal.message.contains("webhook")),
            "{refusals:?}"
        );
    });

    clear(&cluster, &limit);
    let small = eventually(|| cluster.create(&pool("a0", "grows", 1, cpu("1"))));
    eventually(|| cluster.patch(&small, "", json!({"spec": {"template": {"spec": pod_spec(cpu("5"))}}})));
    // No watch has the new template yet. The count is exact only once every retry's reservation has gone.
    let refusal = || cluster.scale(&small, 3).unwrap_err();
    refusal().is("InsufficientResources", "each replica needs 5").unwrap();
    eventually(|| refusal().is("InsufficientResources", "2 of 3 replicas fit"));
}

#[test]
fn only_what_is_stored_stays_charged() {
    let site = team(Install::helm(Cluster::reuse(&[]), json!({"extraArgs": ["--reservation-ttl=12s"]})), 1);
    let wide = quota("wide", json!({"replicas": 100}));
    let narrow = quota("narrow", json!({"replicas": 10}));
    let first = site.create(&pool("a0", "first", 4, cpu("1"))).unwrap();
    for limit in [&wide, &narrow] {
        site.create(limit).unwrap();
        settled(&site, limit, "replicas", "4");
    }
    holds(site.kubectl("get sandboxquota narrow").ok(), "replicas: 4/10").unwrap();
    holds(
        poolgate(&["probe", "first", "-n", "a0", "--replicas=50", "--kubeconfig", &site.kubeconfig()]).out,
        "10 of 50 replicas fit",
    )
    .unwrap();

    let writes = site.writes(&["sandboxquotas"]);
    site.dry_run(&pool("a0", "dry", 6, cpu("1"))).unwrap();
    site.patch(&first, "", json!({"metadata": {"annotations": {"a": "b"}}})).unwrap();
    let error = site.kubectl(&format!("apply -f {}", site.file(pool("a1", "large", 50, cpu("1"))))).failed(1);
    holds(&error, "Error from server (InsufficientResources)").unwrap();
    holds(&error, "quota: 6 of 50 replicas fit. SandboxQuota narrow, replicas: 4 of 10 used").unwrap();
    assert_eq!(site.writes(&["sandboxquotas"]), writes);

    // A pool that is admitted and never stored is held until its reservation expires.
    assert_eq!(site.validate(0, &creation(&pool("a0", "lost", 6, cpu("1"))))["allowed"], true);
    site.create(&pool("a0", "second", 1, cpu("1"))).unwrap_err().is("InsufficientResources", "10 of 10 used").unwrap();
    [&wide, &narrow].iter().for_each(|limit| settled(&site, limit, "replicas", "4"));

    let fit = with(pool("a1", "fit", 50, cpu("1")), json!({"metadata": {"annotations": {"poolgate.dev/fit": "true"}}}));
    assert_eq!(eventually(|| site.create(&fit))["spec"]["replicas"], 6);
    site.scale(&first, 1).unwrap();
    settled(&site, &narrow, "replicas", "7");
    assert_eq!(eventually(|| site.scale(&fit, 50))["spec"]["replicas"], 9);

    site.patch(&narrow, "", json!({"spec": {"hard": {"replicas": 1}}})).unwrap();
    site.scale(&fit, 8).unwrap();
    site.create(&with(pod("a0", "claimed", json!({})), json!({"metadata": {"labels": {POOL_LABEL: "first"}}})))
        .unwrap();
    site.scale(&first, 0).unwrap();
    settled(&site, &narrow, "replicas", "8");
    assert_eq!(site.get(&narrow).unwrap()["status"]["excess"]["replicas"], "1");
}

#[test]
fn a_quota_of_an_earlier_release_keeps_its_meaning_and_refuses_no_replacement_pod() {
    let site = Install::helm(Cluster::reuse(&[]), json!({"extraArgs": ["--reservation-ttl=2s"]}));
    site.namespace("a0", json!({"team": "a"}));
    let pod = |name: &str| {
        with(crate::support::pod("a0", name, cpu("1")), json!({"metadata": {"labels": {POOL_LABEL: "p"}}}))
    };
    site.create(&pool("a0", "p", 6, cpu("1"))).unwrap();
    site.create(&deployment("a0", "web", 9, cpu("1"))).unwrap();
    (0..6).for_each(|index| drop(site.create(&pod(&format!("p{index}"))).unwrap()));
    let old = site.create(&quota("old", json!({"replicas": 4}))).unwrap();
    let reservation = json!({"id": "1", "namespace": "a0", "name": "n", "uid": "u", "amount": {"replicas": 1}, "time": "2026-01-01T00:00:00Z"});
    let status = json!({"observedGeneration": 1, "used": {"replicas": 6}, "reservations": [reservation]});
    site.patch(&old, "/status", json!({"status": status})).unwrap();

    let site = site.with_replicas(1);
    settled(&site, &old, "replicas", "6");
    let migrated = site.get(&old).unwrap();
    assert_eq!(
        (&migrated["spec"]["workloads"], &migrated["status"]["ceiling"]),
        (&json!(["scitix"]), &json!({"replicas": "7"}))
    );
    site.create(&deployment("a0", "more", 9, cpu("1"))).unwrap();
    site.delete(&pod("p0")).unwrap();
    ["replacement", "surge"].iter().for_each(|name| drop(site.create(&pod(name)).unwrap()));
    site.create(&pod("one-more")).unwrap_err().is("InsufficientResources", "exceeded quota:").unwrap();
}
