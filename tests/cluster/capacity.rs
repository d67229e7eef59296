//! `capacity` against the real scheduler, and `resource-quota` against the real quota controller.

use fastrand::Rng;
use serde_json::{Value, json};

use crate::support::*;

fn pick(rng: &mut Rng, options: Value) -> Value {
    rng.choice(items(&options)).unwrap().clone()
}

/// The nodes of one set carry its label, so that the sets can share a cluster.
fn add_nodes(site: &Cluster, rng: &mut Rng, set: &str) {
    for index in 0..rng.usize(3..7) {
        let name = format!("{set}-{index}");
        let allocatable = json!({"cpu": pick(rng, json!(["2", "3500m", "6"])), "memory": pick(rng, json!(["3Gi", "8G"])), "pods": rng.u8(2..7), "example.com/gpu": rng.u8(..5)});
        let labels = json!({"set": set, "zone": pick(rng, json!(["a", "b"])), "size": rng.u8(..9).to_string(), "sandboxed": pick(rng, json!(["yes", "yes", "no"]))});
        let taint = |key, effect| json!({"taints": [{"key": key, "value": "v", "effect": effect}]});
        let spec = pick(
            rng,
            json!([{}, {}, {}, {"unschedulable": true}, taint("gpu", "NoSchedule"), taint("sandbox", "NoExecute"), taint("soft", "PreferNoSchedule")]),
        );
        let mut node = with(node(&name, allocatable), json!({"metadata": {"labels": labels}, "spec": spec}));
        let is_ready = rng.u8(..8) > 0;
        node["status"]["conditions"][0]["status"] = if is_ready { "True" } else { "False" }.into();
        site.create(&node).unwrap();
        if is_ready {
            // The API server taints a new node as not ready, and no controller is here to lift that.
            site.patch(&node, "", json!({"spec": {"taints": spec["taints"]}})).unwrap();
        }
        if rng.bool() {
            let neighbour = with(
                object("v1", "Pod", "default", &name),
                json!({"spec": with(pod_spec(cpu("700m")), json!({"nodeName": name}))}),
            );
            site.create(&neighbour).unwrap();
            site.patch(
                &neighbour,
                "/status",
                json!({"status": {"phase": pick(rng, json!(["Running", "Running", "Succeeded"]))}}),
            )
            .unwrap();
        }
    }
}

fn template(rng: &mut Rng, set: &str) -> Value {
    let resources = json!({"requests": {"cpu": pick(rng, json!(["300m", 1])), "memory": pick(rng, json!(["100Mi", "1Gi"]))}, "limits": {"example.com/gpu": pick(rng, json!([0, 0, 1]))}});
    let term =
        |key, operator, values| json!({"matchExpressions": [{"key": key, "operator": operator, "values": values}]});
    let by_name =
        json!({"matchFields": [{"key": "metadata.name", "operator": "NotIn", "values": [format!("{set}-0")]}]});
    let terms = pick(
        rng,
        json!([
            null,
            null,
            [term("zone", "In", ["a"])],
            [term("zone", "NotIn", ["a"]), term("size", "Gt", ["4"])],
            [by_name]
        ]),
    );
    with(
        pod_spec(json!({"resources": resources})),
        json!({
            "nodeSelector": {"set": set},
            "runtimeClassName": pick(rng, json!([null, null, "kata"])),
            "tolerations": pick(rng, json!([null, [{"key": "gpu", "operator": "Exists"}], [{"key": "gpu", "value": "other"}], [{"key": "sandbox", "value": "v", "effect": "NoExecute"}]])),
            "affinity": (!terms.is_null()).then(|| json!({"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}})),
        }),
    )
}

#[test]
fn on_twenty_sets_of_nodes_the_count_is_what_the_scheduler_binds() {
    let site = Install::helm(Cluster::start(&["--scheduler"]), json!({"config": {"plugins": [{"name": "capacity"}]}}))
        .with_replicas(1);
    let scheduling =
        json!({"nodeSelector": {"sandboxed": "yes"}, "tolerations": [{"key": "sandbox", "operator": "Exists"}]});
    site.create(&with(
        object("node.k8s.io/v1", "RuntimeClass", "", "kata"),
        json!({"handler": "kata", "overhead": {"podFixed": {"cpu": "250m"}}, "scheduling": scheduling}),
    ))
    .unwrap();
    let mut rng = Rng::with_seed(11);
    let sets: Vec<_> = (0..20).map(|index| format!("s{index}")).collect();
    sets.iter().for_each(|set| add_nodes(&site, &mut rng, set));
    let templates: Vec<_> = sets.iter().map(|set| template(&mut rng, set)).collect();
    let asking = |set: &str, spec: &Value| {
        with(pool("default", set, 1000, json!({})), json!({"spec": {"template": {"spec": spec}}}))
    };

    // The command lists the cluster afresh, and the server must come to the same count from its watches.
    let file =
        site.file(documents(&sets.iter().zip(&templates).map(|(set, spec)| asking(set, spec)).collect::<Vec<_>>()));
    let probed = poolgate(&[
        "probe",
        &file,
        "-o",
        "json",
        "--config",
        &site.path("config.yaml"),
        "--kubeconfig",
        &site.kubeconfig(),
    ]);
    let probed: Value = serde_json::from_str(&probed.out).unwrap();
    let counts: Vec<_> =
        items(&probed["results"]).iter().map(|result| result["accepted"].as_u64().unwrap() as usize).collect();
    assert!(counts.len() == 20 && counts.iter().filter(|&&count| count > 0).count() >= 12, "{counts:?}");

    for ((set, spec), count) in sets.iter().zip(&templates).zip(&counts) {
        eventually(|| {
            site.dry_run(&asking(set, spec))
                .unwrap_err()
                .is("InsufficientResources", &format!("capacity: {count} of 1000 replicas fit"))
        });
        for index in 0..count + 2 {
            site.create(&with(object("v1", "Pod", "default", &format!("{set}-pod-{index}")), json!({"spec": spec})))
                .unwrap();
        }
    }
    eventually(|| {
        let pods = site.list(&object("v1", "Pod", "default", ""));
        let tally = |set: &String| {
            let own = || pods.iter().filter(|pod| pod["spec"]["nodeSelector"]["set"] == *set);
            (
                own().filter(|pod| !pod["spec"]["nodeName"].is_null()).count(),
                own().filter(|pod| pod["status"]["conditions"][0]["reason"] == "Unschedulable").count(),
            )
        };
        equal(sets.iter().map(tally).collect::<Vec<_>>(), counts.iter().map(|&count| (count, 2)).collect::<Vec<_>>())
    });
}

#[test]
fn a_pool_gets_as_many_replicas_as_its_resource_quota_admits_pods() {
    let site = Install::helm(Cluster::reuse(&["--controllers"]), json!({})).with_replicas(1);
    site.kubectl("create quota cpu --hard=requests.cpu=4").ok();
    site.kubectl("create quota best-effort --hard=pods=0 --scopes=BestEffort").ok();
    let unpooled = with(pod("default", "probe", cpu("5")), json!({"metadata": {"labels": null}}));
    eventually(|| site.refusal(&unpooled).is("Forbidden", "exceeded quota: cpu"));
    eventually(|| site.create(&with(pod("default", "neighbour", cpu("1")), json!({"metadata": {"labels": null}}))));
    let asking = pool("default", "pool", 9, cpu("800m"));
    eventually(|| {
        site.dry_run(&asking)
            .err()
            .unwrap_or_default()
            .is("InsufficientResources", "resource-quota: 3 of 9 replicas fit. ResourceQuota cpu")
    });
    assert_eq!(
        (0..9).filter(|index| site.create(&pod("default", &format!("p{index}"), cpu("800m"))).is_ok()).count(),
        3
    );
}
