//! `limit-range`, with no cluster, against the API server's own LimitRanger.

use fastrand::Rng;
use serde_json::{Value, json};

use crate::support::*;

const RESOURCES: [(&str, &str); 2] = [("cpu", "00m"), ("memory", "00Mi")];

/// Some of the fields, with amounts in their order, so that it is valid.
fn amounts(rng: &mut Rng, fields: &[&str], most: u32) -> Value {
    let mut lists = json!({});
    for (resource, unit) in RESOURCES {
        let mut sorted: Vec<_> = fields.iter().map(|_| rng.u32(1..=most)).collect();
        sorted.sort_unstable();
        for (field, amount) in fields.iter().zip(sorted).filter(|_| rng.bool()) {
            lists[field][resource] = format!("{amount}{unit}").into();
        }
    }
    lists
}

fn range(rng: &mut Rng, namespace: &str) -> Value {
    let mut limits = Vec::new();
    for (kind, fields, most) in
        [("Container", &["min", "defaultRequest", "default", "max"][..], 14), ("Pod", &["min", "max"], 30)]
    {
        let ratio = json!({"cpu": pick(rng, json!([1, "1.1", "1500m", 2, 4]))});
        let item = json!({"type": kind, "maxLimitRequestRatio": (rng.u8(..4) == 0).then_some(ratio)});
        if kind == "Container" || rng.bool() {
            limits.push(with(amounts(rng, fields, most), item));
        }
    }
    with(object("v1", "LimitRange", namespace, "r"), json!({"spec": {"limits": limits}}))
}

fn spec(rng: &mut Rng) -> Value {
    let mut container =
        |name| json!({"name": name, "image": IMAGE, "resources": amounts(rng, &["requests", "limits"], 11)});
    let mut spec = json!({"containers": [container("a")]});
    let [second, init] = ["b", "i"].map(container);
    match rng.u8(..8) {
        0 => spec["containers"].as_array_mut().unwrap().push(second),
        1 => spec["initContainers"] = json!([init]),
        2 => spec["initContainers"] = json!([with(init, json!({"restartPolicy": "Always"}))]),
        3 => spec["resources"] = json!({"requests": {"cpu": "1500m"}, "limits": {"cpu": pick(rng, json!([2, 3]))}}),
        _ => {}
    }
    spec
}

#[test]
fn on_sixty_generated_ranges_it_refuses_the_pools_whose_pods_the_api_server_refuses() {
    let cluster = Cluster::reuse(&[]);
    let mut rng = Rng::with_seed(18);
    let mut ranges = Vec::new();
    let mut pools = Vec::new();
    let mut verdicts = Vec::new();
    for index in 0..60 {
        // The API server remembers a namespace's ranges by its name, so no other test may use these.
        let namespace = format!("ranged-{index}");
        cluster.namespace(&namespace, json!({}));
        // As it was written, without the defaults that the API server gives it.
        let mut attempts = std::iter::repeat_with(|| range(&mut rng, &namespace));
        ranges.push(attempts.find(|range| cluster.create(range).is_ok()).unwrap());
        for index in 0..15 {
            let spec = json!({"spec": spec(&mut rng)});
            verdicts.push(cluster.dry_run(&with(pod(&namespace, "p", json!({})), spec.clone())));
            pools.push(with(pool(&namespace, &format!("p{index}"), 1, json!({})), json!({"spec": {"template": spec}})));
        }
    }

    let config = cluster.file("plugins: [{name: limit-range}]");
    let (pools_file, ranges_file) = (cluster.file(documents(&pools)), cluster.file(documents(&ranges)));
    let checked = poolgate(&["check", &pools_file, "--objects", &ranges_file, "--config", &config, "-o", "json"]);
    let checked: Value = serde_json::from_str(&checked.out).unwrap();
    assert_eq!(items(&checked["results"]).len(), pools.len());
    for (index, (ours, theirs)) in items(&checked["results"]).iter().zip(&verdicts).enumerate() {
        let case =
            format!("{} under {}: {:?}", pools[index]["spec"], ranges[index / 15]["spec"], theirs.as_ref().err());
        assert_eq!(ours["allowed"], theirs.is_ok(), "{ours} for {case}");
        assert!(theirs.is_ok() || ours["reason"] == "InvalidSpec", "{ours}");
    }
    assert!(verdicts.iter().flatten().count() > 100);
    for check in ["[min]", "[max]", "[ratio]", "[default]", "the pod's total"] {
        assert!(checked.to_string().matches(check).count() > 10, "{check}");
    }
}
