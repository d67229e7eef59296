//! What ten times as much of each thing costs.

use serde_json::{Value, json};

use crate::{
    load::{Target, costs, serve},
    opa, sample,
    support::*,
};

/// The objects, the path and the review for a given size.
type Case = fn(usize) -> (Vec<Value>, &'static str, Value);

fn pools(count: usize) -> (Vec<Value>, &'static str, Value) {
    let quota = own("SandboxQuota", "", "q", json!({"hard": {"requests.cpu": "1M"}}));
    let pools = (0..count).map(|index| pool("default", &format!("p{index}"), 1, cpu("1")));
    (pools.chain([quota]).collect(), "/validate", creation(&pool("default", "new", 1, cpu("1"))))
}

/// The pool does not fit, so this is the cost of a whole verdict: the default chain only warns.
fn nodes(count: usize) -> (Vec<Value>, &'static str, Value) {
    let nodes = (0..count).map(|index| {
        with(
            node(&format!("n{index}"), json!({"cpu": 8, "memory": "32Gi", "pods": 110})),
            json!({"metadata": {"labels": {"zone": "a"}}}),
        )
    });
    let busy = (0..count).map(|index| {
        with(pod("default", &format!("p{index}"), cpu("1")), json!({"spec": {"nodeName": format!("n{index}")}}))
    });
    let asking = pool("default", "new", 1_000_000, json!({"resources": {"requests": {"cpu": 1, "memory": "1Gi"}}}));
    (
        nodes.chain(busy).collect(),
        "/validate",
        creation(&with(asking, json!({"spec": {"template": {"spec": {"nodeSelector": {"zone": "a"}}}}}))),
    )
}

pub fn tenfold() {
    let cases: [(&str, usize, Case); 5] = [
        ("containers", 10, |count| (Vec::new(), "/mutate", sample::review(count, 6))),
        ("env entries", 100, |count| (Vec::new(), "/mutate", sample::review(1, count))),
        ("pools", 200, pools),
        ("nodes", 500, nodes),
        ("admissions", 20, |count| {
            (
                (0..count).map(|index| opa::jsonnet_validation(&format!("a{index}"))).collect(),
                "/dynamic/default/a0",
                sample::ordinary(),
            )
        }),
    ];
    for (name, size, case) in cases {
        let prepared = [size, size * 10].map(case).map(|(objects, path, review)| (serve(None, &objects), path, review));
        let targets = prepared.each_ref().map(|(server, path, review)| Target::of(server, path, review));
        assert!(targets.iter().all(|target| target.ask()["allowed"] == true));
        let measured = costs(&targets.each_ref(), 1);
        println!(
            "{name:12} {size:4}: {:8.1} µs   {:5}: {:8.1} µs   {:.1} times",
            measured[0].0,
            size * 10,
            measured[1].0,
            measured[1].0 / measured[0].0
        );
    }

    // Enforced, a shortage is also probed.
    let (objects, path, review) = nodes(5000);
    let server = serve(Some(json!([{"name": "capacity"}])), &objects);
    let target = Target::of(&server, path, &review);
    holds(target.ask().to_string(), "35000 of 1000000 replicas fit").unwrap();
    println!("an enforced capacity denial on 5,000 nodes: {:.2} ms", costs(&[&target], 1)[0].0 / 1000.0);
}
