//! Bad input in bulk: the answers must stay right, and memory flat.

use std::{
    io::Write,
    net::TcpStream,
    sync::atomic::{AtomicBool, Ordering},
    thread,
    time::Instant,
};

use serde_json::{Value, json};

use crate::{load::quantile, opa, sample, support::*};

fn quiet_server(objects: &[Value]) -> Server {
    Server::with("plugins: [{name: pool-spec}, {name: pod-security}]", &documents(objects))
}

pub fn abuse() {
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

    let (done, good, mut times) = (AtomicBool::new(false), sample::ordinary(), Vec::new());
    let codes = thread::scope(|scope| {
        let flood = scope.spawn(|| {
            let codes = in_parallel(50, 0..50, |index| {
                let reply = server.post("/validate", if index % 2 == 0 { &text } else { &tiny });
                assert!(reply.code == 503 || reply.json()["response"]["allowed"] == false, "{reply:?}");
                reply.code
            });
            done.store(true, Ordering::Relaxed);
            codes
        });
        while !done.load(Ordering::Relaxed) && !flood.is_finished() {
            let started = Instant::now();
            assert_eq!(server.review("/validate", &good)["allowed"], true);
            times.push(started.elapsed().as_secs_f64() * 1e3);
        }
        flood.join().unwrap()
    });
    let judged = codes.iter().filter(|code| **code == 200).count();
    println!("200 stalled connections and fifty 30 MiB bodies: {judged} judged, {} told to try again", 50 - judged);
    println!(
        "{} ordinary reviews meanwhile, all right; the slowest took {:.0} ms",
        times.len(),
        quantile(&mut times, 1.0)
    );
    println!("peak RSS {:.0} MiB", server.memory("VmHWM"));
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
