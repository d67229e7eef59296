//! Our price of a replica against what ResourceQuota charges for the real pod.

use fastrand::Rng;
use serde_json::{Value, json};

use crate::support::*;

const KEYS: [&str; 7] = [
    "requests.cpu",
    "limits.cpu",
    "requests.memory",
    "limits.memory",
    "requests.ephemeral-storage",
    "limits.ephemeral-storage",
    "requests.example.com/gpu",
];

/// Every request is within every limit and default, so that each pod is valid.
fn container(rng: &mut Rng, name: String, is_complete: bool) -> Value {
    let mut resources = json!({});
    for (resource, requests, limits) in [
        ("cpu", json!(["100m", 0.25, "0.0015", "1e-1"]), json!([1, "1500m", "2.5"])),
        ("memory", json!(["64Mi", "100M", "1e8", "0.1Gi"]), json!(["0.5Gi", "1G", 1_073_741_824])),
        ("ephemeral-storage", json!(["1Gi", "5M"]), json!(["2Gi"])),
    ] {
        for (list, options) in [("requests", requests), ("limits", limits)] {
            if rng.bool() || (is_complete && list == "limits") {
                resources[list][resource] = rng.choice(items(&options)).unwrap().clone();
            }
        }
    }
    if rng.u8(..5) == 0 {
        resources["limits"]["example.com/gpu"] = rng.u8(1..4).into();
    }
    json!({"name": name, "image": IMAGE, "resources": resources})
}

fn template(rng: &mut Rng, is_complete: bool) -> Value {
    let app: Vec<_> = (0..rng.usize(1..4)).map(|index| container(rng, format!("c{index}"), is_complete)).collect();
    let init = (0..rng.usize(..4)).map(|index| {
        with(container(rng, format!("i{index}"), is_complete), json!({"restartPolicy": rng.bool().then_some("Always")}))
    });
    let mut spec = json!({"containers": app, "initContainers": init.collect::<Vec<_>>()});
    spec["runtimeClassName"] = json!(rng.choice([None, Some("heavy")]).unwrap());
    spec["resources"] = match rng.u8(..8) {
        // Requests that are left to default are too small once anything has been added to the pod.
        0 if is_complete => json!({"limits": {"cpu": 30, "memory": "20Gi"}}),
        1 => json!({"requests": {"cpu": 25, "memory": "18Gi"}, "limits": {"cpu": 30}}),
        2 => json!({"requests": {"memory": "16Gi"}}),
        _ => Value::Null,
    };
    spec
}

#[test]
fn generated_templates_cost_what_resource_quota_charges() {
    let plugins = json!([
        {"name": "defaults", "match": {"namespaces": ["n1"]}, "args": {"container": {"resources": {"limits": {"ephemeral-storage": "3Gi"}}}}},
        {"name": "sidecar", "match": {"namespaces": ["n1", "n2"]}, "args": {"initContainers": [{"name": "s", "image": IMAGE, "restartPolicy": "Always", "resources": {"limits": {"cpu": "300m"}}}]}},
        {"name": "isolation", "match": {"namespaces": ["n2"]}, "args": {"runtimeClasses": ["light", "heavy"]}},
        {"name": "quota"},
    ]);
    let site = Install::start(json!({"config": {"plugins": plugins}}));
    for (name, overhead) in [("light", json!({"cpu": "50m"})), ("heavy", json!({"cpu": "250m", "memory": "160Mi"}))] {
        site.create(&with(
            object("node.k8s.io/v1", "RuntimeClass", "", name),
            json!({"handler": name, "overhead": {"podFixed": overhead}}),
        ))
        .unwrap();
    }
    let ranges = [
        json!(null),
        json!({"default": {"cpu": 1, "memory": "512Mi"}, "defaultRequest": {"cpu": "200m"}}),
        json!({"max": {"cpu": 4, "memory": "2Gi"}}),
    ];
    let all = |amount: &str| Value::Object(KEYS.iter().map(|&key| (key.to_owned(), amount.into())).collect());
    for (index, range) in ranges.iter().enumerate() {
        let namespace = format!("n{index}");
        site.namespace(&namespace, json!({}));
        if !range.is_null() {
            let limits = json!({"spec": {"limits": [with(range.clone(), json!({"type": "Container"}))]}});
            site.create(&with(object("v1", "LimitRange", &namespace, "r"), limits)).unwrap();
        }
        site.create(&with(object("v1", "ResourceQuota", &namespace, "r"), json!({"spec": {"hard": all("1E")}})))
            .unwrap();
        // Until the API server has seen a status, it admits pods and charges nothing.
        let full = json!({"status": {"hard": all("1E"), "used": all("1E")}});
        site.patch(&object("v1", "ResourceQuota", &namespace, "r"), "/status", full).unwrap();
        eventually(|| site.refusal(&pod(&namespace, "probe", cpu("100m"))).is("Forbidden", "quota: r"));
    }
    site.create(&own("SandboxQuota", "", "q", json!({"hard": all("1E")}))).unwrap();

    let mut rng = Rng::with_seed(4);
    let mut pools = Vec::new();
    let mut charged = Vec::new();
    for index in 0..amount(75, 200) {
        let namespace = format!("n{}", index % 3);
        let name = format!("p{index}");
        let spec = template(&mut rng, index % 3 == 0);
        // With no controller manager, only admission moves `used`, so it can be set back for each pod.
        let ledger = object("v1", "ResourceQuota", &namespace, "r");
        site.patch(&ledger, "/status", json!({"status": {"hard": all("1E"), "used": all("0")}})).unwrap();
        eventually(|| site.create(&with(pod(&namespace, &name, json!({})), json!({"spec": spec}))));
        charged.push(site.get(&ledger).unwrap()["status"]["used"].take());
        pools.push(with(pool(&namespace, &name, 1, json!({})), json!({"spec": {"template": {"spec": spec}}})));
    }

    let config = site.path("config.yaml");
    let probed = poolgate(&[
        "probe",
        &site.file(documents(&pools)),
        "-o",
        "json",
        "--config",
        &config,
        "--kubeconfig",
        &site.kubeconfig(),
    ]);
    let probed: Value = serde_json::from_str(&probed.out).unwrap();
    assert_eq!(items(&probed["results"]).len(), pools.len());
    for ((result, theirs), pool) in items(&probed["results"]).iter().zip(charged).zip(&pools) {
        for key in KEYS {
            let ours = items(&result["limits"]).iter().find(|row| row["resource"] == key).unwrap();
            let mut expected = thousandths(text(&theirs[key]));
            // From Kubernetes 1.37 a pod's limit is at least its pod-level request, and that is the price everywhere.
            let pod_level = &pool["spec"]["template"]["spec"]["resources"]["requests"];
            if let Some(name) = key.strip_prefix("limits.").filter(|name| expected > 0 && !pod_level[name].is_null()) {
                expected = expected.max(thousandths(text(&theirs[format!("requests.{name}")])));
            }
            assert_eq!(thousandths(text(&ours["each"])), expected, "{key} of {pool}");
        }
    }
}

/// Both sides print an integer and a suffix, but not always the same suffix.
pub fn thousandths(quantity: &str) -> u128 {
    let (digits, suffix) = quantity.split_at(quantity.find(|c: char| !c.is_ascii_digit()).unwrap_or(quantity.len()));
    let decimal = ["m", "", "k", "M", "G", "T"]
        .iter()
        .position(|known| *known == suffix)
        .map(|power| 1000_u128.pow(power as u32));
    let binary =
        ["Ki", "Mi", "Gi", "Ti"].iter().position(|known| *known == suffix).map(|power| 1000 << (10 * (power + 1)));
    let exponent = || 1000 * 10_u128.pow(suffix.strip_prefix('e').unwrap().parse().unwrap());
    match suffix {
        "e-3" => digits.parse().unwrap(),
        _ => digits.parse::<u128>().unwrap() * decimal.or(binary).unwrap_or_else(exponent),
    }
}
