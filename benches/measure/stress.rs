//! Bad input in bulk: the answers must stay right, and memory flat.

use std::{
    io::Write,
    net::TcpStream,
    thread,
    time::{Duration, Instant},
};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};

use crate::{load::quantile, opa, ordinary::OrdinaryClient, sample, support::*};

fn quiet_server(objects: &[Value]) -> Server {
    Server::with("plugins: [{name: pool-spec}, {name: pod-security}]", &documents(objects))
}

/// The server is killed past this, as it would be in a container.
const MEMORY_CAP: f64 = 256.0;
const LONGEST_WAIT: f64 = 250.0;

pub fn abuse() {
    hostile_shapes();
    cached_pools();
    flood();
    slow_neighbours();
}

/// Runs `work` under the memory cap, beside one client that sends ordinary reviews to `path`, and probes.
fn beside_ordinary_reviews<T: Send>(
    server: &Server,
    path: &str,
    ordinary: &[Value],
    work: impl FnOnce() -> T + Send,
) -> T {
    let client = OrdinaryClient::start(server, path, ordinary);
    let result = thread::scope(|scope| {
        let work = scope.spawn(|| {
            // The load stands for other machines. Its threads inherit this, and so leave the cores to the servers.
            rustix::process::nice(10).unwrap();
            work()
        });
        while !work.is_finished() {
            if memory(&[server.pid()], "VmHWM") > MEMORY_CAP {
                kill_process(Pid::from_raw(server.pid() as i32).unwrap(), Signal::KILL).unwrap();
                panic!("the server passed {MEMORY_CAP} MiB");
            }
            thread::sleep(Duration::from_millis(10));
        }
        work.join().unwrap()
    });
    let mut times = client.stop();
    let median = quantile(&mut times, 0.5);
    let slowest = quantile(&mut times, 1.0);
    let peak = server.memory("VmHWM");
    println!("  {} ordinary reviews meanwhile: median {median:.1} ms, slowest {slowest:.0} ms", times.len());
    println!("  peak RSS {peak:.0} MiB, {:.2} of the cap", peak / MEMORY_CAP);
    assert!(peak < MEMORY_CAP && slowest < LONGEST_WAIT);
    result
}

fn hostile_shapes() {
    let count = 40 * hostile::SHAPES.len();
    println!("{count} generated pods and pools, eight at a time, with every built-in plugin and 5,000 nodes");
    let server = Server::with(&hostile::config(), &hostile::cluster(5000, 10));
    println!("  RSS before: {:.0} MiB", server.memory("VmRSS"));
    let pod = sample::patched(sample::ordinary(), &server.review("/mutate", &sample::ordinary()));
    let ordinary = [pod, creation(&pool("t0", "p", 3, json!({})))];
    let mut answers = beside_ordinary_reviews(&server, "/validate", &ordinary, || {
        in_parallel(8, 0..count, |seed| {
            let case = hostile::case(seed, 31 << 20);
            let started = Instant::now();
            let reply = server.post(case.path, &case.body);
            let verdict = match reply.code {
                503 => "told to try again",
                413 if case.body.len() > 32 << 20 => "refused",
                _ if reply.json()["response"]["allowed"] == true => "admitted",
                _ => "refused",
            };
            assert!(!reply.body.contains("InternalError"), "{}: {}", case.title, reply.body);
            assert!(verdict != "admitted" || !case.is_too_large, "{}", case.title);
            (started.elapsed(), verdict, case.title)
        })
    });
    for verdict in ["admitted", "refused", "told to try again"] {
        println!("  {} {verdict}", answers.iter().filter(|answer| answer.1 == verdict).count());
    }
    answers.sort();
    let (time, _, title) = answers.last().unwrap();
    println!("  the slowest answer, queueing included, took {} ms: {title}", time.as_millis());
}

fn cached_pools() {
    let large = |index| pool("a", &format!("p{index}"), 0, json!({"env": vec![json!({"name": "E"}); 95_000]}));
    let text: usize = (0..16).map(|index| large(index).to_string().len()).sum();
    let server = Server::with(
        "plugins: [{name: pod-security}]",
        &(0..16).map(|index| large(index).to_string()).collect::<String>(),
    );
    // Reading the files takes memory, which the allocator gives back after a while.
    thread::sleep(Duration::from_secs(3));
    let before = server.memory("VmRSS");
    for index in 0..16 {
        let member = with(pod("a", "p", json!({})), json!({"metadata": {"labels": {POOL_LABEL: format!("p{index}")}}}));
        assert_eq!(server.review("/validate", &creation(&member))["allowed"], true);
    }
    let grown = server.memory("VmRSS") - before;
    println!("16 stored pools with {} MiB of text, and a pod of each: RSS grows by {grown:.0} MiB", text >> 20);
}

fn flood() {
    println!("200 stalled connections and fifty 30 MiB bodies at once");
    let server = quiet_server(&[]);
    let stall = |_| {
        let mut stream = TcpStream::connect(server.address()).unwrap();
        stream.write_all(b"\x16\x03\x01").map(|()| stream).unwrap()
    };
    let _stalled: Vec<_> = (0..200).map(stall).collect();
    let text =
        creation(&with(pool("a", "p", 1, privileged()), json!({"spec": {"filler": "x".repeat(30 << 20)}}))).to_string();
    // The shape that takes the most memory for its size.
    let tiny = creation(&with(pool("a", "p", 1, privileged()), json!({"spec": {"filler": "@"}})))
        .to_string()
        .replace("\"@\"", &format!("[{}0]", r#"{"a":{"a":{"a":0}}},"#.repeat((30 << 20) / 20)));

    let codes = beside_ordinary_reviews(&server, "/validate", &[sample::ordinary()], || {
        in_parallel(50, 0..50, |index| {
            let reply = server.post("/validate", if index % 2 == 0 { &text } else { &tiny });
            assert!(reply.code == 503 || reply.json()["response"]["allowed"] == false, "{reply:?}");
            reply.code
        })
    });
    let judged = codes.iter().filter(|code| **code == 200).count();
    println!("  {judged} judged, {} told to try again", 50 - judged);
}

fn slow_neighbours() {
    println!("two tenants at a full quota, who scale ReplicaSets and dry-run ones of 1.4 MB, on a real API server");
    let site = Install::start(json!({}));
    let children = ["a", "b"].map(|team| {
        site.enforced_namespace(team, json!({"team": team}));
        // A shortage waits for as long as an owner may take to make room.
        let owner = site.create(&object("v1", "ConfigMap", team, "owner")).unwrap();
        let child = with(deployment(team, "child", 1, json!({})), json!({"kind": "ReplicaSet"}));
        let child = with(child, json!({"metadata": {"ownerReferences": owned_by(&owner)}}));
        site.create(&child).unwrap();
        let selector = json!({"matchLabels": {"team": team}});
        let spec = json!({"namespaceSelector": selector, "workloads": ["kubernetes"], "hard": {"replicas": 1}});
        let quota = site.create(&own("SandboxQuota", "", team, spec)).unwrap();
        eventually(|| equal(text(&site.get(&quota).unwrap()["status"]["used"]["replicas"]), "1"));
        child
    });
    site.enforced_namespace("calm", json!({}));
    site.create(&deployment("calm", "web", 1, json!({}))).unwrap();
    let scale =
        |replicas| with(object("autoscaling/v1", "Scale", "calm", "web"), json!({"spec": {"replicas": replicas}}));
    let scale_up = json!({"request": {
        "uid": "u", "operation": "UPDATE", "namespace": "calm", "name": "web", "object": scale(2), "oldObject": scale(1),
        "resource": {"group": "apps", "version": "v1", "resource": "deployments"}, "subResource": "scale",
    }});

    let padding = json!({"spec": {"template": {"spec": pod_spec(json!({"args": ["x".repeat(1_400_000)]}))}}});
    let end = Instant::now() + Duration::from_secs(20);
    let path = site.secret_path("Validating");
    // The first dry run of all has to fetch a token.
    assert_eq!(site.validate(0, &scale_up)["allowed"], true);
    let requests = beside_ordinary_reviews(&site.replicas[0], &path, &[scale_up], || {
        in_parallel(8, 0..8, |index| {
            let child = &children[index % 2];
            let large = with(with(child.clone(), padding.clone()), json!({"metadata": {"name": "large"}}));
            let send = || if index < 4 { site.dry_run(&large) } else { site.scale(child, 5) };
            std::iter::repeat_with(send).take_while(|_| Instant::now() < end).count()
        })
    });
    println!("  {} requests of the neighbours", requests.iter().sum::<usize>());
}

pub fn soak() {
    let server = quiet_server(&[opa::jsonnet_validation("a")]);
    let templates = [
        (creation(&pod("@", "p", json!({}))).to_string(), 200, "\"allowed\":true"),
        (creation(&pod("@", "p", privileged())).to_string(), 200, "must not be true"),
        (creation(&pool("@", "p", 3, cpu("1"))).to_string(), 200, "\"allowed\":true"),
        (creation(&pool("@", "p", 3, cpu("1K"))).to_string(), 200, "is not a quantity"),
        (creation(&pod("@", "p", json!({"securityContext": []}))).to_string(), 200, "must be an object"),
        (
            creation(&pod("@", "p", json!({"x": "#"})))
                .to_string()
                .replace("\"#\"", &format!("{}{}", "[".repeat(200), "]".repeat(200))),
            200,
            "nested more than",
        ),
        (r#"{"request":{"uid":"@","operation":"SHOUT"}}"#.into(), 200, "unknown variant"),
        (r#"{"request":{"uid":"@""#.into(), 400, "not an AdmissionReview"),
    ];
    let report = |sent: &str| {
        println!(
            "after {sent}: RSS {:.1} MiB, {} series",
            server.memory("VmRSS"),
            server.ops("/metrics").body.lines().filter(|line| !line.starts_with('#')).count()
        )
    };
    for round in 1..=10 {
        in_parallel(4, 0..100_000_usize, |index| {
            let (body, code, part) = &templates[index % templates.len()];
            let reply = server.post("/validate", body.replace('@', &format!("n{}", index % 5000 + round)));
            assert!(reply.code == *code && reply.body.contains(part), "{reply:?}");
        });
        if [1, 5, 10].contains(&round) {
            report(&format!("{} mixed reviews, each answered rightly", round * 100_000));
        }
    }
    let review = sample::ordinary().to_string();
    for round in 1..=10 {
        in_parallel(2, 0..10_000, |_| {
            holds(server.post("/dynamic/default/a", &review).body, "\"allowed\":true").unwrap()
        });
        if [1, 5, 10].contains(&round) {
            report(&format!("{} Jsonnet evaluations, workers included", round * 10_000));
        }
    }
}
