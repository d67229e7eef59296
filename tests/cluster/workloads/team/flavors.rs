//! Flavors against the real scheduler, and GPUs that can be asked for in two ways.

use fastrand::Rng;
use serde_json::{Value, json};

use super::{claims::*, *};

fn any_requirement(rng: &mut Rng) -> Value {
    let key = *rng.choice(&["gpu", "gpu", "memory", "zone"]).unwrap();
    let values = match key {
        "gpu" => pick(rng, json!([["H100"], ["A100"], ["A100", "H100"], ["T4"]])),
        "memory" => pick(rng, json!([["40"], ["80"], ["79"]])),
        _ => json!(["a"]),
    };
    let operators = ["In", "NotIn", "Exists", "DoesNotExist", "Gt", "Lt"];
    let operator = operators[rng.usize(..if key == "memory" { 6 } else { 4 })];
    json!({"key": key, "operator": operator, "values": Some(values).filter(|_| !operator.contains("Exist"))})
}

/// It tolerates only the nodes of one flavor, so the scheduler puts it there if it can.
fn any_pod(seed: u64, flavor: &str) -> Value {
    let rng = &mut Rng::with_seed(seed);
    let term = |rng: &mut Rng| match rng.u8(..8) {
        0 => json!({"matchFields": [{"key": "metadata.name", "operator": "NotIn", "values": ["other"]}]}),
        _ => json!({"matchExpressions": (0..rng.u8(1..3)).map(|_| any_requirement(rng)).collect::<Vec<_>>()}),
    };
    let terms: Vec<_> = (0..rng.u8(..3)).map(|_| term(rng)).collect();
    let required = (!terms.is_empty()).then(|| json!({"nodeSelectorTerms": terms}));
    let preferred = json!([{"weight": 1, "preference": {"matchExpressions": [any_requirement(rng)]}}]);
    let spec = json!({
        "nodeSelector": pick(rng, json!([{}, {}, {}, {"gpu": "H100"}, {"gpu": "A100"}, {"zone": "a"}, {"memory": "80"}])),
        "affinity": {"nodeAffinity": {
            "requiredDuringSchedulingIgnoredDuringExecution": required,
            "preferredDuringSchedulingIgnoredDuringExecution": preferred,
        }},
        "tolerations": [{"key": flavor, "operator": "Exists"}, {"key": "node.kubernetes.io/not-ready", "operator": "Exists"}],
    });
    with(pod(flavor, &format!("p{seed}"), json!({})), json!({"spec": spec}))
}

fn limit(site: &Install, namespace: &str, spec: Value) {
    site.namespace(namespace, json!({}));
    let selector = json!({"namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": namespace}}});
    site.create(&own("SandboxQuota", "", namespace, with(spec, selector))).unwrap();
}

/// How many pods of a namespace the scheduler has bound, once it has tried them all.
fn bound(site: &Install, namespace: &str) -> usize {
    eventually(|| {
        let pods = site.list(&object("v1", "Pod", namespace, ""));
        let is_tried = pods.iter().all(|pod| !items(&pod["status"]["conditions"]).is_empty());
        is_tried
            .then(|| pods.iter().filter(|pod| pod["spec"]["nodeName"].is_string()).count())
            .ok_or("some are untried")
    })
}

#[test]
fn no_pod_gets_to_a_flavors_nodes_and_no_gpu_past_its_limit_without_being_charged() {
    let cluster = Cluster::start(&["--scheduler", "--feature-gates=DRAExtendedResource=true"]);
    let site = Install::helm(cluster, json!({"extraArgs": []})).with_replicas(3);
    for (flavor, labels) in [("h100", json!({"gpu": "H100", "memory": "80"})), ("a100", json!({"gpu": "A100"}))] {
        for (index, more) in [json!({}), json!({"zone": "a", "memory": "80"})].into_iter().enumerate() {
            let own = json!({"metadata": {"labels": with(more, labels.clone())}, "spec": {"taints": [{"key": flavor, "effect": "NoSchedule"}]}});
            site.create(&with(node(&format!("{flavor}-{index}"), json!({"cpu": 99, "pods": 999})), own)).unwrap();
        }
        limit(&site, flavor, json!({"flavors": [{"name": flavor, "nodeLabels": labels, "hard": {"pods": 0}}]}));
        eventually(|| {
            site.dry_run(&pod(flavor, "p", json!({}))).err().unwrap_or_default().is(FULL, "unless it keeps off")
        });

        let free = format!("free-{flavor}");
        site.namespace(&free, json!({}));
        let is_admitted = in_parallel(4, 0..amount(60, 1000), |seed| {
            let pod = any_pod(seed, flavor);
            let Err(refusal) = site.create(&pod) else { return true };
            refusal.is(FULL, &format!("flavors/{flavor}/pods")).unwrap();
            site.create(&with(pod, json!({"metadata": {"namespace": free}}))).unwrap();
            false
        });
        assert!(is_admitted.into_iter().filter(|own| *own).count() > 10);
        assert_eq!(bound(&site, flavor), 0);
        assert!(bound(&site, &free) > 10);
    }

    let class = json!({"spec": {"extendedResourceName": "example.com/gpu"}});
    site.create(&with(object(DRA, "DeviceClass", "", "gpu"), class)).unwrap();
    for (namespace, key) in [("by-resource", "requests.example.com/gpu"), ("by-class", GPUS)] {
        limit(&site, namespace, json!({"hard": {key: 3}}));
        let claim = |count| with(devices("c", count), json!({"metadata": {"namespace": namespace}}));
        let asking = |count: u64| pod(namespace, "p", json!({"resources": {"limits": {"example.com/gpu": count}}}));
        for wish in [claim(4), asking(4)] {
            eventually(|| site.dry_run(&wish).err().unwrap_or_default().is(FULL, key));
        }
        site.create(&claim(2)).unwrap();
        site.create(&asking(2)).unwrap_err().is(FULL, key).unwrap();
        site.create(&asking(1)).unwrap();
    }
}
