//! The verdict and the price of generated pools, against those of their real pods.

use fastrand::Rng;
use serde_json::json;

use super::*;
use crate::price::thousandths;

const KEYS: [&str; 4] = ["requests.cpu", "limits.cpu", "requests.memory", "limits.memory"];

fn container(rng: &mut Rng, name: &str) -> Value {
    let mut container = json!({"name": name, "image": IMAGE});
    let sizes = json!([
        {}, {"requests": {"cpu": "250m"}}, {"requests": {"cpu": 0.7, "memory": "100M"}}, {"limits": {"cpu": 1, "memory": "0.25Gi"}},
        {"requests": {"cpu": "100m"}, "limits": {"cpu": "300m"}}, {"requests": {"cpu": "400m"}, "limits": {"cpu": "500m", "memory": "1e8"}},
        {"limits": {"cpu": "1500m"}}, {"limits": {"cpu": 3}}, {"requests": {"cpu": "20m"}},
    ]);
    container["resources"] = pick(rng, sizes);
    let changes = json!([
        privileged(), {"image": "evil"}, {"image": "registry.example/a:1 "}, {"securityContext": {"runAsUser": 0}},
        {"securityContext": {"capabilities": {"add": ["NET_ADMIN"]}}}, {"securityContext": {"capabilities": {"add": ["CHOWN"]}}},
        {"volumeMounts": [{"name": "data", "mountPath": "/data"}]}, {"ports": [{"containerPort": 80, "protocol": "tcp"}]},
        {"ports": [{"containerPort": 80, "hostPort": 80}]}, {"livenessProbe": {"tcpSocket": {"port": 80}}},
        {"env": [{"name": "A=", "value": "b"}]}, {"misspelt": true}, {"imagePullPolicy": "Sometimes"},
    ]);
    if rng.u8(..3) == 0 { with(container, pick(rng, changes)) } else { container }
}

fn spec(rng: &mut Rng) -> Value {
    let spec = json!({"containers": [container(rng, "main")]});
    let changes = json!([
        {}, {}, {}, {"initContainers": [container(rng, "init")]},
        {"initContainers": [with(container(rng, "proxy"), json!({"restartPolicy": "Always"}))]},
        {"containers": [container(rng, "main"), container(rng, "second")]}, {"containers": [container(rng, "mesh")]},
        {"volumes": [{"name": "data", "emptyDir": {}}]}, {"volumes": [{"name": "data", "hostPath": {"path": "/"}}]},
        {"runtimeClassName": "heavy"}, {"runtimeClassName": "heavy", "overhead": {"cpu": 1}}, {"hostPID": true},
        {"resources": {"requests": {"cpu": 2}, "limits": {"cpu": 3, "memory": "2Gi"}}}, {"restartPolicy": "Maybe"},
    ]);
    with(spec, pick(rng, changes))
}

fn prepare(site: &Install) {
    let class = json!({"handler": "heavy", "overhead": {"podFixed": {"cpu": "250m", "memory": "160Mi"}}});
    site.create(&with(object("node.k8s.io/v1", "RuntimeClass", "", "heavy"), class)).unwrap();
    let defaults =
        json!({"type": "Container", "default": {"cpu": 1, "memory": "512Mi"}, "defaultRequest": {"cpu": "200m"}});
    let baseline = json!({"pod-security.kubernetes.io/enforce": "baseline"});
    let namespaces = [
        (json!({}), json!([defaults])),
        (baseline.clone(), json!([with(defaults.clone(), json!({"min": {"cpu": "50m"}, "max": {"cpu": 2}}))])),
        (json!({"registry": "ours"}), json!([defaults, {"type": "Pod", "max": {"cpu": "2100m"}}])),
        (
            with(baseline, json!({"registry": "ours"})),
            json!([with(defaults, json!({"maxLimitRequestRatio": {"cpu": 5}}))]),
        ),
    ];
    for (index, (labels, limits)) in namespaces.into_iter().enumerate() {
        let namespace = format!("n{index}");
        site.namespace(&namespace, labels);
        site.create(&with(object("v1", "LimitRange", &namespace, "r"), json!({"spec": {"limits": limits}}))).unwrap();
        let quota = with(object("v1", "ResourceQuota", &namespace, "r"), json!({"spec": {"hard": all("1E")}}));
        site.create(&quota).unwrap();
        site.patch(&quota, "/status", json!({"status": {"hard": all("1E"), "used": all("0")}})).unwrap();
    }
    require_registry(site, "n2", json!({"registry": "ours"}));
    inject_sidecar(site);
}

fn all(amount: &str) -> Value {
    KEYS.into_iter().map(|key| (key, amount)).collect()
}

fn used(site: &Install, quota: &Value) -> [u128; 4] {
    let status = site.get(quota).unwrap()["status"].take();
    KEYS.map(|key| status["used"][key].as_str().map_or(0, thousandths))
}

#[test]
fn a_pool_is_admitted_exactly_when_its_pod_is_and_costs_what_resource_quota_charges() {
    let site = start(json!([{"name": "preflight"}, {"name": "quota"}]));
    prepare(&site);
    let quota = site.create(&own("SandboxQuota", "", "q", json!({"hard": all("1E")}))).unwrap();

    let mut rng = Rng::with_seed(18);
    let mut admitted = Vec::new();
    let mut charges = Vec::new();
    let mut refusals = String::new();
    let templates = amount(106, 320);
    for index in 0..templates {
        let namespace = format!("n{}", index % 4);
        let spec = spec(&mut rng);
        let subject = with_spec(pool(&namespace, &format!("p{index}"), 1, json!({})), spec.clone());
        let ours = site.create(&subject);

        // With no controller manager, `used` only ever rises.
        let ledger = object("v1", "ResourceQuota", &namespace, "r");
        let before = used(&site, &ledger);
        let theirs = site.create(&with(pod(&namespace, "p", json!({})), json!({"spec": spec})));
        assert_eq!(
            ours.is_ok(),
            theirs.is_ok(),
            "{subject}: {:?} and {:?}",
            ours.as_ref().err(),
            theirs.as_ref().err()
        );
        match theirs {
            Ok(pod) => {
                let after = used(&site, &ledger);
                charges.push([0, 1, 2, 3].map(|key| after[key] - before[key]));
                admitted.push(subject);
                site.delete(&pod).unwrap();
            }
            Err(_) => {
                let refusal = ours.unwrap_err();
                refusal.is(INVALID, "preflight: spec.template").unwrap();
                refusals += &refusal.message;
            }
        }
    }
    assert!((amount(33, 100)..templates - amount(33, 100)).contains(&admitted.len()), "{}", admitted.len());
    for refuser in
        ["PodSecurity", "ValidatingAdmissionPolicy", "per Container", "per Pod", "ratio", "Duplicate value", "Overhead"]
    {
        holds(&refusals, refuser).unwrap();
    }

    let total = [0, 1, 2, 3].map(|key| charges.iter().map(|charge| charge[key]).sum::<u128>());
    eventually(|| equal(used(&site, &quota), total));
    let file = site.file(documents(&admitted));
    let config = site.path("config.yaml");
    let probed = poolgate(&["probe", &file, "-o", "json", "--config", &config, "--kubeconfig", &site.kubeconfig()]);
    let probed: Value = serde_json::from_str(&probed.out).unwrap();
    assert_eq!(items(&probed["results"]).len(), admitted.len());
    for ((result, theirs), pool) in items(&probed["results"]).iter().zip(charges).zip(&admitted) {
        let each = |key| text(&items(&result["limits"]).iter().find(|row| row["resource"] == key).unwrap()["each"]);
        assert_eq!(KEYS.map(each).map(thousandths), theirs, "{pool}");
    }
    assert_no_pods(&site);
}
