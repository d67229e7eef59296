//! What ten times as many workloads cost `check`, under 60 CEL policies.

use std::time::Instant;

use serde_json::json;

use crate::support::*;

const POLICIES: usize = 60;
const ROUNDS: usize = 5;

const EXPRESSIONS: [&str; 6] = [
    "object.spec.containers.all(c, c.image.matches('^registry[.]example/[a-z/]+:[0-9]+$'))",
    "object.spec.containers.all(c, quantity(c.resources.requests.cpu).isLessThan(quantity('4')))",
    "!object.spec.?volumes.orValue([]).exists(v, has(v.hostPath))",
    "'app' in object.metadata.labels && !format.labelValue().validate(object.metadata.labels.app).hasValue()",
    "object.spec.containers.map(c, c.name).isSorted() && namespaceObject.metadata.labels.team != ''",
    // It refuses each tenth workload.
    "!object.metadata.labels.app.endsWith('7')",
];

pub fn tenfold() {
    let [small, large] = [200, 2000].map(|count| {
        let mut objects = vec![own("SandboxQuota", "", "q", json!({"hard": {"requests.cpu": "1M"}}))];
        for index in 0..POLICIES {
            objects.extend(cel_policy(&format!("p{index}"), "pods", EXPRESSIONS[index % EXPRESSIONS.len()], "refused"));
        }
        let labels =
            json!({"team": "a", "poolgate.dev/enforce": "true", "pod-security.kubernetes.io/enforce": "baseline"});
        for index in 0..count {
            let namespace = format!("n{}", index / 20);
            if index % 20 == 0 {
                objects.push(with(object("v1", "Namespace", "", &namespace), json!({"metadata": {"labels": labels}})));
            }
            objects.push(deployment(&namespace, &format!("w{index}"), 2, cpu("1")));
        }
        let folder = Folder::of(&[("all.yaml", &stream(&objects))]);
        let round = |_| {
            let began = Instant::now();
            holds(folder.run("check all.yaml").out, &format!("{} admitted, {} denied", count / 10 * 9, count / 10))
                .unwrap();
            began.elapsed()
        };
        (0..ROUNDS).map(round).min().unwrap().as_secs_f64()
    });
    println!(
        "under {POLICIES} policies, 200 workloads: {small:.2} s   2,000: {large:.2} s   {:.1} times",
        large / small
    );
}
