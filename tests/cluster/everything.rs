//! One team's whole story, with every plugin, Jsonnet admissions and all four controllers at once.

use serde_json::{Value, json};

use crate::support::*;

#[test]
fn from_an_empty_namespace_to_a_rollout_and_back() {
    let on = json!({"enabled": true});
    let cluster = Cluster::reuse(&["--controllers"]);
    let values = json!({"controllers": {"pools": on, "managedResources": on, "fleet": on, "nodes": {"enabled": true, "provider": "true"}}});
    let mut site = Install::helm(cluster, values);
    site.set_flag("--config", &repo("examples/config.yaml").to_string_lossy());
    let site = site.with_replicas(2);
    let _kubelet = Kubelet::start(&site.cluster);
    site.create(&with(
        object("node.k8s.io/v1", "RuntimeClass", "", "gvisor"),
        json!({"handler": "runsc", "overhead": {"podFixed": {"cpu": "150m"}}}),
    ))
    .unwrap();
    site.kubectl("apply -f examples/managed").ok();

    site.namespace("team", json!({"poolgate.dev/enforce": "true"}));
    site.kubectl("apply -n team -f examples/admissions").ok();
    site.kubectl("wait -n team --for=condition=Ready admissions --all").ok();
    let limit = site.create(&own("SandboxQuota", "", "team", json!({"hard": {"requests.cpu": 5}}))).unwrap();
    for replica in &site.replicas {
        eventually(|| equal(replica.try_metric("poolgate_cache_objects{kind=\"SandboxQuota\"")?, 1.0));
    }

    let apply = |pool: &Value| site.kubectl(&format!("apply -f {}", site.file(pool)));
    holds(apply(&pool("team", "agents", 1, privileged())).failed(1), "(InvalidSpec)").unwrap();
    // Each replica needs 1 CPU, 100m for the sidecar and 150m of overhead.
    let large = managed(pool("team", "agents", 50, cpu("1")), json!({}));
    holds(
        apply(&large).failed(1),
        "quota: 4 of 50 replicas fit. SandboxQuota team, requests.cpu: 0 of 5 used, each replica needs 1250m",
    )
    .unwrap();
    let fitted = apply(&with(large.clone(), json!({"metadata": {"annotations": {"poolgate.dev/fit": "true"}}})));
    for warning in
        ["spec.replicas was lowered to 4", "set the label example.com/owner", "capacity: 0 of 4 replicas fit"]
    {
        holds(&fitted.err, warning).unwrap();
    }
    fitted.ok();

    // The cluster has no nodes, which `capacity` only warns of.
    let pods = || site.list(&object("v1", "Pod", "team", ""));
    let is_rolled_out = |image: &str| {
        let is_done = |pod: &&Value| {
            pod["spec"]["containers"][0]["image"] == image
                && pod["spec"]["initContainers"][0]["name"] == "proxy"
                && pod["spec"]["runtimeClassName"] == "gvisor"
        };
        equal(pods().iter().filter(is_done).count(), 4)
            .and(equal(text(&site.get(&large).unwrap()["status"]["phase"]), "Ready"))
    };
    eventually(|| is_rolled_out(IMAGE));
    eventually(|| site.get(&object("networking.k8s.io/v1", "NetworkPolicy", "team", "isolate-agents")));
    eventually(|| equal(text(&site.get(&limit).unwrap()["status"]["used"]["requests.cpu"]), "5"));

    let uids = || pods().iter().map(|pod| pod["metadata"]["uid"].clone()).collect::<Vec<_>>();
    let before = uids();
    let next = "registry.example/agents/a:2";
    site.patch(&large, "", json!({"spec": {"template": {"spec": pod_spec(with(cpu("1"), json!({"image": next})))}}}))
        .unwrap();
    eventually(|| is_rolled_out(next));
    assert_eq!(uids(), before);

    site.kubectl("delete namespace team --timeout=90s").ok();
    eventually(|| equal(text(&site.get(&limit).unwrap()["status"]["used"]["requests.cpu"]), "0"));
    eventually(|| {
        equal(
            site.get(&Install::configuration("Mutating")).unwrap()["webhooks"].to_string().contains("/dynamic/team"),
            false,
        )
    });
}
