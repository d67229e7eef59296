//! One tenant's objects, and one plugin's faults, harm no one else.

use std::{fs, io::Write, net::TcpStream, process::Command, thread};

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use serde_json::{Value, json};

use crate::{commands::on_file, support::*};

fn annotated(object: Value, key: &str, value: &str) -> Value {
    with(object, json!({"metadata": {"annotations": {key: value}}}))
}

fn with_puppet(plugins: Value, objects: &[Value]) -> Server {
    Server::with_program(&mut Command::new(puppet()), &json!({"plugins": plugins}).to_string(), &documents(objects))
}

#[test]
fn every_hostile_shape_gets_a_verdict_and_none_past_a_limit_is_admitted() {
    let server = Server::with(&hostile::config(), &hostile::cluster(20, 10));
    let cases = (0..3 * hostile::SHAPES.len()).map(|seed| hostile::case(seed, 1 << 20));
    let refusals = in_parallel(2, cases, |case| {
        let response = server.post(&format!("{}?timeout=30s", case.path), &case.body).json()["response"].take();
        assert_ne!(response["status"]["reason"], "InternalError", "{}: {response}", case.title);
        if case.is_too_large {
            assert_eq!(response["auditAnnotations"]["denied-by"], "poolgate", "{}", case.title);
        }
        case.is_too_large
    });
    assert!(refusals.contains(&true) && refusals.contains(&false));
}

#[test]
fn a_pool_of_199_000_containers_and_one_of_25_000_volumes_are_refused_by_their_limits() {
    let server = Server::with(&hostile::config(), "");
    for (spec, said) in [
        (json!({"containers": vec![json!({}); 199_000]}), "spec.template.spec: must have at most 1000 containers"),
        (json!({"volumes": vec![json!({}); 25_000]}), "spec.template.spec.volumes: must have at most 1000 volumes"),
    ] {
        let wide = with(pool("a", "p", 1, json!({})), json!({"spec": {"template": {"spec": spec}}}));
        holds(text(&server.review("/validate", &creation(&wide))["status"]["message"]), said).unwrap();
    }
}

#[test]
fn costly_reviews_hold_up_neither_ordinary_ones_nor_another_namespaces_nor_the_probes() {
    let server = with_puppet(json!([{"name": "puppet"}]), &[]);
    let switch = server.file("blocked");
    fs::write(&switch, "").unwrap();
    let costly = |namespace| {
        let containers: Vec<_> = (0..200).map(|index| json!({"name": format!("c{index}")})).collect();
        with(pod(namespace, "p", json!({})), json!({"spec": {"containers": containers}}))
    };
    let mut stuck = creation(&annotated(costly("flood"), "block-while", &switch.to_string_lossy()));
    stuck["request"]["namespace"] = "flood".into();
    thread::scope(|scope| {
        let flood: Vec<_> = (0..16).map(|_| scope.spawn(|| server.review("/mutate?timeout=30s", &stuck))).collect();
        eventually(|| equal(server.log().matches("blocking its thread").count() > 20, true));
        assert_eq!(server.ops("/readyz").code, 200);
        assert_eq!(server.review("/mutate", &creation(&pod("flood", "p", json!({}))))["allowed"], true);
        assert_eq!(server.review("/mutate", &creation(&costly("calm")))["allowed"], true);
        assert!(flood.iter().all(|review| !review.is_finished()));
        // The two that were answered, and only one of the flood.
        eventually(|| equal(server.log().matches("the puppet was called").count(), 3));
        fs::remove_file(&switch).unwrap();
    });
}

#[test]
fn reviews_that_wait_hold_up_no_other_namespace() {
    let server = with_puppet(json!([{"name": "puppet"}]), &[]);
    let large = |pod: Value, bytes| {
        let mut review = creation(&annotated(pod, "filler", &"x".repeat(bytes)));
        review["request"]["namespace"] = review["request"]["object"]["metadata"]["namespace"].clone();
        review
    };
    let url = format!("https://{}/mutate?timeout=30s", server.address());
    let calls = || server.log().matches("the puppet was called").count();
    // More than there are cores, and with more bytes than may be read at once.
    let mut waiting = Vec::new();
    for index in 0..48 {
        let body = large(annotated(pod(&format!("n{index}"), "p", json!({})), "hang", ""), 3 << 20).to_string();
        let url = url.clone();
        waiting.push(thread::spawn(move || Http::unverified().send("POST", &url, &[], body.as_bytes())));
        within(20, || equal(calls(), index + 1));
    }
    assert_eq!(server.review("/mutate", &large(pod("calm", "p", json!({})), 3 << 20))["allowed"], true);
    assert!(waiting.iter().any(|review| !review.is_finished()));
}

#[test]
fn idle_connections_shut_out_neither_reviews_nor_probes() {
    let most = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: most, maximum: most }).unwrap();
    let server = Server::start(&[]);
    let open = |address: &str| {
        let mut stream = TcpStream::connect(address).unwrap();
        // It may have been closed already.
        let _ = stream.write_all(b"\x16");
        stream
    };
    for address in [server.address(), server.ops_address()] {
        let _idle: Vec<_> = (0..2100).map(|_| open(address)).collect();
        let url = format!("https://{}/mutate", server.address());
        let review = creation(&pod("a", "p", json!({}))).to_string();
        assert_eq!(Http::unverified().send("POST", &url, &[], review.as_bytes()).unwrap().code, 200);
        assert!(server.metric("poolgate_connections_refused_total{cause=\"too-many\"") > 0.0);
    }
}

#[test]
fn the_probes_answer_while_plugins_block_every_thread_that_serves() {
    let server = with_puppet(json!([{"name": "puppet"}]), &[]);
    let switch = server.file("blocked");
    fs::write(&switch, "").unwrap();
    let stuck = creation(&annotated(pod("a", "p", json!({})), "block-while", &switch.to_string_lossy()));
    let url = format!("https://{}/mutate?timeout=30s", server.address());
    thread::scope(|scope| {
        for _ in 0..16 {
            scope.spawn(|| Http::unverified().send("POST", &url, &[], stuck.to_string().as_bytes()));
        }
        eventually(|| equal(server.log().matches("blocking its thread").count() > 40, true));
        assert_eq!(server.ops("/readyz").code, 200);
        fs::remove_file(&switch).unwrap();
    });
}

#[test]
fn a_plugin_that_hangs_and_is_not_enforced_causes_no_denial() {
    for mode in ["audit", "warn"] {
        let hangs = json!({"name": "puppet", "mode": mode, "args": {"hang": true}});
        let server = with_puppet(json!([hangs, hangs, {"name": "puppet", "args": {"wait": 50}}]), &[]);
        let subject = with(pool("a", "p", 1, json!({})), json!({"spec": {"idleImage": "idle"}}));
        let response = server.review("/validate?timeout=4s", &creation(&subject));
        assert_eq!(response["allowed"], true, "{response}");
        holds(response["auditAnnotations"].to_string(), "puppet: the plugin did not answer").unwrap();
    }
}

#[test]
fn a_plugin_whose_crate_is_named_like_a_library_is_logged() {
    let server = with_puppet(json!([{"name": "puppet"}]), &[]);
    server.review("/mutate", &creation(&pod("a", "p", json!({}))));
    let log = eventually(|| holds(server.log(), "verdict=").map(|()| server.log()));
    holds(log, "the puppet was called").unwrap();
}

#[test]
fn kinds_of_one_name_are_told_apart_by_group_and_version() {
    let widgets = [
        object("example.com/v1alpha1", "Widget", "a", "old"),
        object("example.com/v1beta1", "Widget", "a", "both"),
        object("other.example/v1beta1", "Widget", "a", "both"),
    ];
    let server = with_puppet(json!([{"name": "puppet"}]), &widgets);
    let got = |name| server.review("/mutate", &creation(&annotated(pod("a", "p", json!({})), "widget", name)));
    assert_eq!(got("old")["warnings"], json!(["puppet: got null"]));
    assert_eq!(got("both")["warnings"], json!([r#"puppet: got "example.com/v1beta1""#]));

    let namespaced = object("longhorn.io/v1beta2", "Node", "storage", "n");
    holds(on_file(namespaced.to_string(), "check {}").out, "Node storage/n").unwrap();
}

#[test]
fn a_stored_pool_is_never_free_whatever_it_is_past() {
    let deep = format!("{}{}", "[".repeat(110), "]".repeat(110));
    let container = |index| json!({"name": format!("c{index}"), "resources": {"requests": {"cpu": "1m"}}});
    let wide = json!({"spec": {"template": {"spec": {"containers": (0..2000).map(container).collect::<Value>()}}}});
    let stored = |fields| pool("a", "stored", 5, with(cpu("2"), fields));
    for (stored, used) in [
        (stored(json!({"args": vec![""; 200_000]})), "10 of 10"),
        (stored(json!({"x": serde_json::from_str::<Value>(&deep).unwrap()})), "10 of 10"),
        (with(stored(json!({})), wide), "10 of 10"),
        (stored(json!({"resources": {"limits": {"memory": "10Ei"}}})), "10 of 10"),
        (stored(json!({"resources": {"limits": {"memory": "plenty"}}})), "10 of 10"),
        (stored(cpu("1.999999999999999999999999")), "10 of 10"),
        (stored(cpu("1e30")), "8Ei of 10"),
    ] {
        let quota = own("SandboxQuota", "", "q", json!({"hard": {"requests.cpu": 10}}));
        let server = Server::with("plugins: [{name: quota}]", &format!("{quota}\n{stored}"));
        let response = server.review("/validate", &creation(&pool("a", "new", 1, cpu("1"))));
        holds(
            text(&response["status"]["message"]),
            &format!("0 of 1 replicas fit. SandboxQuota q, requests.cpu: {used}"),
        )
        .unwrap();
    }
}
