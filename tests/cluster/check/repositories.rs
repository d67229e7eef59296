//! `check` and the cluster that it stands for, on generated repositories.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use fastrand::Rng;
use serde_json::{Value, json};

use crate::support::*;

const EXTENSIONS: &str = "extensions.agents.x-k8s.io/v1beta1";
const ADMITTED: &str = "admitted";
/// Stands for whatever in the cluster would refuse a workload's pod.
const POD_RULES: &str = "preflight";

struct Repository {
    /// In an order in which a cluster takes them.
    settings: Vec<Value>,
    /// It is in the cluster already, with a count that an autoscaler has set.
    autoscaled: Value,
    workloads: Vec<Value>,
}

fn config() -> Value {
    let plugins = ["defaults", "pool-spec", "pod-security", "limit-range", "preflight", "quota", "resource-quota"];
    let mut plugins = plugins.map(|name| json!({"name": name}));
    // These two are left to the namespaces' labels.
    plugins[2]["exemptions"] = json!([{"checks": ["capabilities", "host-probes"]}]);
    plugins[6]["match"] = json!({"workloads": ["scitix", "kubernetes", "agent-sandbox"]});
    json!({"plugins": plugins})
}

/// Every repository has these. They read a quantity as text, which a manifest may give as a number.
fn policies() -> Vec<Value> {
    let body = "local asked = std.get(std.get(pod.spec.containers[0].resources, 'requests', {}), 'cpu');
        if asked == '1500m' then a.denied('not this much') else a.allowed()";
    let small = "object.spec.containers[0].resources.?requests.cpu.orValue('') != '250m'";
    let of_pods = cel_policy("small-pods", "pods", small, "not this little");
    let mut of_sets = cel_policy("large-sets", "statefulsets.apps", "object.spec.replicas < 6", "not this many");
    of_sets[0]["spec"]["matchConstraints"]["resourceRules"][0]["operations"] = json!(["CREATE", "UPDATE"]);
    [[pod_webhook("odd-sizes", false, body)].as_slice(), &of_pods, &of_sets].concat()
}

fn container(rng: &mut Rng) -> Value {
    let list = *rng.choice(&["requests", "requests", "limits"]).unwrap();
    match rng.u8(..12) {
        0 => privileged(),
        1 | 2 => json!({}),
        3 => with(cpu("1"), json!({"livenessProbe": {"tcpSocket": {"port": 80, "host": "example.com"}}})),
        4 => with(cpu("1"), json!({"securityContext": {"capabilities": {"add": ["NET_RAW"]}}})),
        _ => json!({"resources": {list: {"cpu": pick(rng, json!(["250m", 0.5, 1, "1", 1.5, 2, 3]))}}}),
    }
}

fn generate(seed: u64) -> Repository {
    let rng = &mut Rng::with_seed(seed);
    let name = format!("r{seed}");
    let namespaces: Vec<_> = (0..rng.usize(2..=3)).map(|index| format!("{name}-{index}")).collect();
    let mut settings = Vec::new();
    for namespace in &namespaces {
        let labels = json!({
            "poolgate.dev/enforce": "true",
            "repository": name,
            "pod-security.kubernetes.io/enforce": pick(rng, json!([null, "baseline", "baseline"])),
            "pod-security.kubernetes.io/enforce-version": pick(rng, json!([null, "v1.33"])),
        });
        settings.push(with(object("v1", "Namespace", "", namespace), json!({"metadata": {"labels": labels}})));
        settings.push(object("v1", "ServiceAccount", namespace, "default"));
        if rng.bool() {
            let limit = json!({"type": "Container", "max": {"cpu": 2}, "defaultRequest": {"cpu": "500m"}});
            settings.push(with(object("v1", "LimitRange", namespace, "r"), json!({"spec": {"limits": [limit]}})));
        }
    }
    // The first counts every workload, by which the test knows when the leader has seen an update.
    let hard = json!({"replicas": rng.u8(10..30), "requests.cpu": rng.u8(6..24)});
    let no_probe = json!({"matchExpressions": [{"key": "probe", "operator": "DoesNotExist"}]});
    let spec =
        json!({"namespaceSelector": {"matchLabels": {"repository": name}}, "poolSelector": no_probe, "hard": hard});
    settings.push(own("SandboxQuota", "", &name, spec));
    let selector = json!({"matchLabels": {"kubernetes.io/metadata.name": namespaces[0]}});
    let hard = json!({"pools": rng.u8(1..4), "replicas": rng.u8(3..12)});
    let spec = json!({"namespaceSelector": selector, "workloads": ["scitix"], "hard": hard});
    settings.push(own("SandboxQuota", "", &namespaces[0], spec));
    for namespace in &namespaces {
        let spec = json!({"podTemplate": {"spec": pod_spec(cpu(rng.choice(["500m", "1", "2"]).unwrap()))}});
        settings.push(with(object(EXTENSIONS, "SandboxTemplate", namespace, "t"), json!({"spec": spec})));
    }

    let limited = &namespaces[namespaces.len() - 1];
    let hard = json!({"hard": {"pods": rng.u8(2..12)}});
    settings.push(with(object("v1", "ResourceQuota", limited, "r"), json!({"spec": hard})));
    let autoscaled = workload(&object("", "Deployment", &namespaces[0], "w-autoscaled"), 3, cpu("1"));

    // No two versions of a workload have the same count.
    let mut counts: Vec<u64> = (2..=10).collect();
    rng.shuffle(&mut counts);
    let mut workloads: Vec<Value> = Vec::new();
    for (index, replicas) in counts.into_iter().take(rng.usize(6..=9)).enumerate() {
        let is_updated = |own: &&Value| own["metadata"]["namespace"] != **limited && !own["spec"]["replicas"].is_null();
        let earlier = rng.choice(&workloads).filter(is_updated).filter(|_| rng.bool()).cloned();
        // A count that the same manager leaves out goes back to 1.
        let is_first_omission = workloads.iter().all(|own| !own["spec"]["replicas"].is_null());
        let omits_count = is_first_omission && earlier.as_ref().is_some_and(|own| own["apiVersion"] == "apps/v1");
        let identity = earlier.unwrap_or_else(|| {
            let kind = rng.choice(["SandboxPool", "SandboxPool", "Deployment", "StatefulSet", "SandboxWarmPool"]);
            object("", kind.unwrap(), rng.choice(&namespaces).unwrap(), &format!("w{index}"))
        });
        let spec = if omits_count { json!({"replicas": null}) } else { json!({}) };
        workloads.push(with(workload(&identity, replicas, container(rng)), json!({"spec": spec})));
    }
    workloads.insert(rng.usize(..3), with(autoscaled.clone(), json!({"spec": {"replicas": null}})));
    Repository { settings, autoscaled, workloads }
}

fn workload(identity: &Value, replicas: u64, container: Value) -> Value {
    let labels = json!({"app": identity["metadata"]["name"]});
    let template = json!({"metadata": {"labels": labels}, "spec": pod_spec(container)});
    let (api_version, spec) = match text(&identity["kind"]) {
        "SandboxPool" => ("agents.navix.sh/v1alpha1", json!({"template": template})),
        "SandboxWarmPool" => (EXTENSIONS, json!({"sandboxTemplateRef": {"name": "t"}})),
        _ => ("apps/v1", json!({"selector": {"matchLabels": labels}, "template": template})),
    };
    let spec = with(spec, json!({"replicas": replicas}));
    json!({"apiVersion": api_version, "kind": identity["kind"], "metadata": identity["metadata"], "spec": spec})
}

/// Who objects, each with how many replicas fit.
fn verdict(message: &str) -> String {
    let message = message.split_once("denied the request: ").map_or(message, |(_, own)| own);
    let part = |part: &str| match part.split_once(": ").unwrap_or_default() {
        ("its Pod", _) => POD_RULES.to_owned(),
        _ if part.contains("not this many") => "policy".to_owned(),
        (plugin, rest) => {
            format!("{plugin} {}", rest.split_once(" replicas fit").map_or("", |(fit, _)| fit)).trim().into()
        }
    };
    let mut parts: BTreeSet<_> = message.split(" | ").map(part).collect();
    // `check` tells more than a cluster, which stops at a policy, and tries no pod that a plugin has refused.
    if parts.contains("policy") {
        parts.retain(|part| part == "policy");
    } else if parts.contains("pod-security") || parts.contains("limit-range") {
        parts.remove(POD_RULES);
    }
    Vec::from_iter(parts).join(", ")
}

/// The settings are scattered among the workloads. The first namespace is in the cluster, and in the files has no labels.
fn checked(repository: &Repository, stored: &[Value], seed: u64) -> Vec<String> {
    let rng = &mut Rng::with_seed(seed);
    let mut objects = repository.workloads.clone();
    let bare = with(repository.settings[0].clone(), json!({"metadata": {"labels": null}}));
    for setting in repository.settings[1..].iter().chain(&policies()).chain([&bare]) {
        objects.insert(rng.usize(..=objects.len()), setting.clone());
    }
    let folder = Folder::of(&[("config.yaml", &config().to_string()), ("stored.yaml", &stream(stored))]);
    for (index, file) in objects.chunks(5).enumerate() {
        folder.write(&format!("files/{index}.yaml"), stream(file));
    }
    let output = folder.run("check -o json --config config.yaml --objects stored.yaml files").json();
    assert_eq!(output["errors"], json!([]));
    let of_workloads = items(&output["results"]).iter().filter(|result| text(&result["name"]).starts_with('w'));
    of_workloads.map(|result| result["message"].as_str().map_or(ADMITTED.to_owned(), verdict)).collect()
}

fn applied(site: &Install, repository: &Repository) -> Vec<String> {
    site.apply(&with(repository.settings[0].clone(), json!({"metadata": {"labels": null}}))).unwrap();
    let limit = repository.settings.iter().find(|setting| setting["kind"] == "ResourceQuota").unwrap();
    let mut stored = HashMap::from([(url(&repository.autoscaled), 3)]);
    let mut limited_pods = 0;
    set_used(site, limit, 0);
    let mut verdicts = Vec::new();
    for workload in &repository.workloads {
        let is_update = stored.contains_key(&url(workload));
        if is_update {
            await_count(site, repository, stored.values().sum());
        }
        let result = site.apply(workload);
        if let Ok(live) = &result {
            let replicas = live["spec"]["replicas"].as_u64().unwrap();
            stored.insert(url(workload), replicas);
            if live["metadata"]["namespace"] == limit["metadata"]["namespace"] {
                limited_pods += replicas;
                set_used(site, limit, limited_pods);
            }
        }
        // Room that an update gives up is free once the leader has seen that.
        if is_update {
            await_count(site, repository, stored.values().sum());
        }
        verdicts.push(result.map_or_else(|refusal| verdict(&refusal.message), |_| ADMITTED.into()));
    }
    verdicts
}

/// There are no controllers, so the test says what a ResourceQuota's pods would use, and waits until poolgate knows.
fn set_used(site: &Install, limit: &Value, pods: u64) {
    let hard = &limit["spec"]["hard"];
    site.patch(limit, "/status", json!({"status": {"hard": hard, "used": {"pods": pods}}})).unwrap();
    let asking = pool(text(&limit["metadata"]["namespace"]), "probe", 99, privileged());
    let asking = with(asking, json!({"metadata": {"labels": {"probe": "true"}}}));
    eventually(|| {
        holds(site.refusal(&asking).message, &format!("ResourceQuota r, pods: {pods} of {} used", hard["pods"]))
    });
}

fn is_quota(setting: &Value) -> bool {
    setting["kind"] == "SandboxQuota"
}

fn await_count(site: &Install, repository: &Repository, replicas: u64) {
    let quotas: Vec<_> = repository.settings.iter().filter(|setting| is_quota(setting)).collect();
    let status = |quota| site.get(quota).unwrap()["status"].take();
    eventually(|| equal(text(&status(quotas[0])["used"]["replicas"]), replicas.to_string()));
    let namespace = &quotas[1]["metadata"]["name"];
    let pools = site.list(&pool(text(namespace), "", 0, json!({})));
    let replicas: u64 = pools.iter().filter_map(|pool| pool["spec"]["replicas"].as_u64()).sum();
    eventually(|| equal(text(&status(quotas[1])["used"]["replicas"]), replicas.to_string()));
    for quota in quotas {
        eventually(|| equal(status(quota)["reservations"].take(), Value::Null));
    }
}

#[test]
fn check_gives_the_verdicts_of_applying_a_repository_in_order() {
    let cluster = Cluster::reuse(&[]);
    install_crds(&cluster, &["v1beta1"]);
    let site = Install::helm(cluster, json!({"config": config(), "extraArgs": []})).with_replicas(1);
    site.create_all(&policies());
    site.await_policies();
    let odd = pod("default", "p", cpu("1500m"));
    eventually(|| site.dry_run(&odd).err().unwrap_or_default().is("Forbidden", "not this much"));

    let repositories: Vec<_> = (0..amount(16, 100)).map(generate).collect();
    in_parallel(4, &repositories, |repository| {
        for setting in repository.settings.iter().filter(|setting| !is_quota(setting)) {
            eventually(|| site.create(setting));
        }
    });
    let verdicts = in_parallel(8, (0..).zip(&repositories), |(seed, repository)| {
        // The fewer quotas there are at a time, the sooner each is counted.
        let quotas = || repository.settings.iter().filter(|setting| is_quota(setting));
        quotas().for_each(|quota| drop(site.create(quota).unwrap()));
        await_count(&site, repository, 0);
        let stored = [site.get(&repository.settings[0]).unwrap(), site.create(&repository.autoscaled).unwrap()];
        let verdicts = applied(&site, repository);
        quotas().for_each(|quota| drop(site.delete(quota).unwrap()));
        assert_eq!(checked(repository, &stored, seed), verdicts, "seed {seed}:\n{}", stream(&repository.workloads));
        verdicts
    });

    let mut counts = BTreeMap::<_, usize>::new();
    for part in verdicts.iter().flatten().flat_map(|verdict| verdict.split(", ")) {
        *counts.entry(part.split(' ').next().unwrap()).or_default() += 1;
    }
    for kind in [ADMITTED, "quota", "resource-quota", "pod-security", "limit-range", "policy", POD_RULES] {
        assert!(counts.get(kind).is_some_and(|count| *count >= amount(2, 10)), "{counts:?}");
    }
}
