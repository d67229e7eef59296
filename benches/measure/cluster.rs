//! Figures that need a real API server.

use std::time::Instant;

use base64::{Engine, engine::general_purpose::STANDARD};
use serde_json::{Value, json};

use crate::{load::quantile, opa, sample, support::*};

/// Has a webhook validate what is created in one namespace, of the kind of `example`.
pub fn register(cluster: &Cluster, client_config: Value, namespace: &str, example: &Value) {
    let resource = collection(example).rsplit('/').next().map(String::from);
    let hook = json!({
        "name": "a.example.com",
        "clientConfig": client_config,
        "rules": [{"apiGroups": ["*"], "apiVersions": ["*"], "operations": ["CREATE"], "resources": [resource]}],
        "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": namespace}},
        "sideEffects": "None",
        "admissionReviewVersions": ["v1"],
    });
    let configuration = object("admissionregistration.k8s.io/v1", "ValidatingWebhookConfiguration", "", namespace);
    cluster.create(&with(configuration, json!({"webhooks": [hook]}))).unwrap();
}

/// A pod create with no check, a do-nothing webhook, poolgate, and a CEL policy, taking turns.
pub fn latency() {
    let cluster = Cluster::start(&[]);
    let sides = ["none", "idle", "poolgate", "cel"];
    sides.iter().for_each(|side| cluster.namespace(side, json!({})));
    let only = |side| json!({"matchLabels": {"kubernetes.io/metadata.name": side}});
    let rules = json!([{"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["pods"]}]);
    let create = |kind, name, body| {
        cluster.create(&with(object("admissionregistration.k8s.io/v1", kind, "", name), body)).unwrap()
    };

    // The do-nothing webhook is this same server with no plugins, which then does not parse the pod.
    let idle = Server::start(&["--config", &cluster.file("plugins: []")]);
    let real = Server::start(&["--config", &cluster.file(json!({"plugins": [opa::images()]}))]);
    for (side, server) in [("idle", &idle), ("poolgate", &real)] {
        let ca = STANDARD.encode(std::fs::read(server.file("certs/ca.crt")).unwrap());
        let client_config = json!({"url": format!("https://{}/validate", server.address()), "caBundle": ca});
        register(&cluster, client_config, side, &pod("", "", json!({})));
    }
    let check =
        json!([{"expression": "object.spec.containers.all(c, c.image.startsWith('registry.example/agents/'))"}]);
    create(
        "ValidatingAdmissionPolicy",
        "cel",
        json!({"spec": {"matchConstraints": {"resourceRules": rules, "namespaceSelector": only("cel")}, "validations": check}}),
    );
    create(
        "ValidatingAdmissionPolicyBinding",
        "cel",
        json!({"spec": {"policyName": "cel", "validationActions": ["Deny"]}}),
    );
    for side in ["poolgate", "cel"] {
        eventually(|| cluster.dry_run(&pod(side, "p", json!({"image": "evil"}))).err().ok_or("not in force yet"));
    }

    let container = |name| with(sample::container(name, 6), json!({"volumeMounts": null}));
    let pods = sides
        .map(|side| with(pod(side, "p", json!({})), json!({"spec": {"containers": [container("a"), container("b")]}})));
    let mut times = sides.map(|_| Vec::new());
    let mut order = [0, 1, 2, 3];
    for _ in 0..1500 {
        fastrand::shuffle(&mut order);
        for side in order {
            let started = Instant::now();
            cluster.dry_run(&pods[side]).unwrap();
            times[side].push(started.elapsed().as_secs_f64() * 1e6);
        }
    }
    let [none, idle, real, cel] = times.map(|mut times| quantile(&mut times, 0.5));
    println!(
        "median dry-run pod create: {none:.0} µs; a do-nothing webhook adds {:.0}, poolgate {:.0}, a CEL policy {:.0}",
        idle - none,
        real - none,
        cel - none
    );
    println!(
        "poolgate adds {:.2} times what the do-nothing webhook does, and {:.2} times what the CEL policy does",
        (real - none) / (idle - none),
        (real - none) / (cel - none)
    );
}

pub fn pool_growth() {
    let site = Install::start(json!({"controllers": {"pools": {"enabled": true}}}));
    let subject = site.create(&managed(pool("default", "p", 0, json!({})), json!({}))).unwrap();
    let started = Instant::now();
    site.scale(&subject, 200).unwrap();
    eventually(|| equal(&site.get(&subject).unwrap()["status"]["replicas"], &json!(200)));
    println!("from 0 to 200 pods: {:.1} s", started.elapsed().as_secs_f64());
}

pub fn memory() {
    let mut site = Install::helm(Cluster::start(&[]), json!({"extraArgs": []}));
    let path = site.relay_api();
    let spec = json!({"containers": [with(sample::container("a", 6), json!({"volumeMounts": null}))]});
    let labels: Value =
        (0..12).map(|index| (format!("example.com/label-{index}"), json!("an-ordinary-value"))).collect();
    let store = |count, make: &(dyn Fn(usize) -> Value + Sync)| {
        in_parallel(8, 0..count, |index| site.create(&make(index)).unwrap().to_string().len())[0]
    };
    store(5000, &|index| {
        with(
            node(&format!("n{index}"), json!({"cpu": 8, "memory": "32Gi", "pods": 110})),
            json!({"metadata": {"labels": labels}}),
        )
    });
    store(2000, &|index| {
        with(pool("default", &format!("p{index}"), 25, json!({})), json!({"spec": {"template": {"spec": spec}}}))
    });
    let size = store(50_000, &|index| {
        let metadata =
            json!({"labels": {POOL_LABEL: format!("p{}", index % 2000)}, "annotations": {"filler": "x".repeat(6400)}});
        with(
            pod("default", &format!("p{}-{index}", index % 2000), json!({})),
            json!({"metadata": metadata, "spec": with(spec.clone(), json!({"nodeName": format!("n{}", index % 5000)}))}),
        )
    });
    let quota =
        site.create(&own("SandboxQuota", "", "q", json!({"hard": {"replicas": "1M", "requests.cpu": "1M"}}))).unwrap();

    let server = Server::spawn(&site.args);
    within(300, || holds(server.log(), "ops_address"));
    site.balancer.add(server.address(), None);
    within(120, || equal(text(&site.get(&quota).unwrap()["status"]["used"]["replicas"]), "50000"));
    let report =
        |when| println!("{when}: RSS {:.0} MiB, peak {:.0} MiB", server.memory("VmRSS"), server.memory("VmHWM"));
    report(format!("50,000 pods of {size} bytes, 5,000 nodes, 2,000 pools"));

    // An API server that restarts forgets the history, so watches that are behind must list again. The pod
    // that goes meanwhile shows when that is over.
    path.remove(&site.address);
    path.cut();
    within(60, || equal(server.try_metric("poolgate_watch_errors_total{kind=\"Pod\"")? > 0.0, true));
    site.delete(&pod("default", "p0-0", json!({}))).unwrap();
    site.script("stop-apiserver");
    site.script("start-apiserver");
    path.add(&site.address, None);
    within(300, || equal(server.metric("poolgate_cache_objects{kind=\"Pod\""), 49_999.0));
    report("after a relist".into());
}
