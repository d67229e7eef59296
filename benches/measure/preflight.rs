//! 400 pools at once from one ServiceAccount, under an enforced `preflight`.

use std::{
    sync::atomic::{AtomicBool, Ordering},
    thread,
    time::{Duration, Instant},
};

use serde_json::{Value, json};

use crate::{load::quantile, support::*};

const POOLS: usize = 400;

/// The cluster refuses the pods of every second template.
fn subject(name: &str, template: usize) -> Value {
    let fields = if template % 2 == 1 { privileged() } else { json!({}) };
    pool("team", name, 1, with(fields, cpu(&format!("{}m", template + 1))))
}

pub fn burst() {
    let site = Install::start(json!({"config": {"plugins": [{"name": "preflight"}]}}));
    site.namespace("team", json!({"pod-security.kubernetes.io/enforce": "baseline"}));
    site.kubectl("create clusterrolebinding tenant --clusterrole=cluster-admin --serviceaccount=team:default").ok();
    let token = site.kubectl("create token default -n team").ok();
    let authorization = format!("Bearer {}", token.trim());
    let headers = [("authorization", authorization.as_str()), ("content-type", "application/json")];
    let http = Http::unverified();
    let dry_runs =
        || site.metric("apiserver_request_total", &["resource=\"pods\"", "verb=\"POST\"", "dry_run=\"All\""]);

    for (first, templates) in [(0, 20), (1000, POOLS)] {
        let before = dry_runs();
        let is_over = AtomicBool::new(false);
        let create = |index: usize| {
            let template = first + index % templates;
            let pool = subject(&format!("p{first}-{index}"), template);
            let url = format!("https://{}{}", site.address, collection(&pool));
            let started = Instant::now();
            let send = || http.send("POST", &url, &headers, pool.to_string().as_bytes()).unwrap().code;
            let mut code = send();
            // The API server throttles the account before any webhook is called. client-go then waits, too.
            while code == 429 {
                thread::sleep(Duration::from_secs(1));
                code = send();
            }
            assert!(code != 201 || template.is_multiple_of(2), "a pool whose pods are refused was admitted");
            (code, started.elapsed().as_secs_f64())
        };
        let (answers, mut ordinary) = thread::scope(|scope| {
            let ordinary = scope.spawn(|| ordinary_reviews(&site, &is_over));
            let answers = in_parallel(POOLS, 0..POOLS, create);
            is_over.store(true, Ordering::Relaxed);
            (answers, ordinary.join().unwrap())
        });
        let count = |code| answers.iter().filter(|(own, _)| *own == code).count();
        let slowest = answers.iter().map(|(_, seconds)| *seconds).fold(0.0, f64::max);
        println!(
            "{templates} templates: {} dry runs; {} admitted, {} refused, {} told to try again; the slowest in {slowest:.1} s",
            dry_runs() - before,
            count(201),
            count(400),
            POOLS - count(201) - count(400)
        );
        println!(
            "  ordinary reviews meanwhile: median {:.1} ms, slowest {:.0} ms",
            quantile(&mut ordinary, 0.5),
            quantile(&mut ordinary, 1.0)
        );
    }
    assert!(site.list(&object("v1", "Pod", "", "")).is_empty());
}

/// The milliseconds that each took.
fn ordinary_reviews(site: &Install, is_over: &AtomicBool) -> Vec<f64> {
    let http = Http::unverified();
    let url = format!("https://{}{}", site.replicas[0].address(), site.secret_path("Validating"));
    let review = creation(&pod("default", "p", json!({}))).to_string();
    let mut times = Vec::new();
    while times.is_empty() || !is_over.load(Ordering::Relaxed) {
        let started = Instant::now();
        assert_eq!(http.send("POST", &url, &[], review.as_bytes()).unwrap().json()["response"]["allowed"], true);
        times.push(started.elapsed().as_secs_f64() * 1e3);
        thread::sleep(Duration::from_millis(20));
    }
    times
}
