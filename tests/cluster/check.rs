//! `check` against the cluster that it stands for, on generated repositories.

use std::collections::{BTreeMap, HashMap};

use fastrand::Rng;
use serde_json::{Value, json};

use crate::support::*;

const EXTENSIONS: &str = "extensions.agents.x-k8s.io/v1beta1";
const ADMITTED: &str = "admitted";

struct Repository {
    /// In an order in which a cluster takes them.
    settings: Vec<Value>,
    workloads: Vec<Value>,
}

fn config() -> Value {
    let plugins = ["defaults", "pool-spec", "pod-security", "limit-range", "preflight", "quota"];
    json!({"plugins": plugins.map(|name| json!({"name": name}))})
}

/// Every repository has this policy. It reads a quantity as text, which a manifest may give as a number.
fn policy() -> Value {
    let body = "local asked = std.get(std.get(pod.spec.containers[0].resources, 'requests', {}), 'cpu');
        if asked == '1500m' then a.denied('not this much') else a.allowed()";
    pod_webhook("odd-sizes", false, body)
}

fn container(rng: &mut Rng) -> Value {
    let list = *rng.choice(&["requests", "requests", "limits"]).unwrap();
    match rng.u8(..12) {
        0 => privileged(),
        1 | 2 => json!({}),
        _ => json!({"resources": {list: {"cpu": pick(rng, json!(["250m", 0.5, 1, "1", 1.5, 2, 3]))}}}),
    }
}

fn generate(seed: u64) -> Repository {
    let rng = &mut Rng::with_seed(seed);
    let name = format!("r{seed}");
    let namespaces: Vec<_> = (0..rng.usize(2..=3)).map(|index| format!("{name}-{index}")).collect();
    let mut settings = Vec::new();
    for namespace in &namespaces {
        let labels = json!({"poolgate.dev/enforce": "true", "repository": name});
        settings.push(with(object("v1", "Namespace", "", namespace), json!({"metadata": {"labels": labels}})));
        settings.push(object("v1", "ServiceAccount", namespace, "default"));
        if rng.bool() {
            let limit = json!({"type": "Container", "max": {"cpu": 2}, "defaultRequest": {"cpu": "500m"}});
            settings.push(with(object("v1", "LimitRange", namespace, "r"), json!({"spec": {"limits": [limit]}})));
        }
    }
    // The first counts every workload, by which the test knows when the leader has seen an update.
    let hard = json!({"replicas": rng.u8(10..30), "requests.cpu": rng.u8(6..24)});
    let spec = json!({"namespaceSelector": {"matchLabels": {"repository": name}}, "hard": hard});
    settings.push(own("SandboxQuota", "", &name, spec));
    let selector = json!({"matchLabels": {"kubernetes.io/metadata.name": namespaces[0]}});
    let hard = json!({"pools": rng.u8(1..4), "replicas": rng.u8(3..12)});
    let spec = json!({"namespaceSelector": selector, "workloads": ["scitix"], "hard": hard});
    settings.push(own("SandboxQuota", "", &namespaces[0], spec));
    for namespace in &namespaces {
        let spec = json!({"podTemplate": {"spec": pod_spec(cpu(rng.choice(["500m", "1", "2"]).unwrap()))}});
        settings.push(with(object(EXTENSIONS, "SandboxTemplate", namespace, "t"), json!({"spec": spec})));
    }

    // No two versions of a workload have the same count.
    let mut counts: Vec<u64> = (1..=9).collect();
    rng.shuffle(&mut counts);
    let mut workloads: Vec<Value> = Vec::new();
    for (index, replicas) in counts.into_iter().take(rng.usize(6..=9)).enumerate() {
        let earlier = rng.choice(&workloads).filter(|_| rng.u8(..3) == 0).cloned();
        let identity = earlier.unwrap_or_else(|| {
            let kind = rng.choice(["SandboxPool", "SandboxPool", "Deployment", "StatefulSet", "SandboxWarmPool"]);
            object("", kind.unwrap(), rng.choice(&namespaces).unwrap(), &format!("w{index}"))
        });
        workloads.push(workload(&identity, replicas, container(rng)));
    }
    Repository { settings, workloads }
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

/// The reason, the plugin, and how many replicas fit.
fn verdict(reason: &str, message: &str) -> String {
    let message = message.split_once("denied the request: ").map_or(message, |(_, own)| own);
    let (plugin, rest) = message.split_once(": ").unwrap_or_default();
    format!("{reason} {plugin} {}", rest.split_once(" replicas fit").map_or("", |(fit, _)| fit))
}

/// The settings are scattered among the workloads.
fn checked(repository: &Repository, seed: u64) -> Vec<String> {
    let rng = &mut Rng::with_seed(seed);
    let mut objects = repository.workloads.clone();
    for setting in repository.settings.iter().chain([&policy()]) {
        objects.insert(rng.usize(..=objects.len()), setting.clone());
    }
    let folder = Folder::of(&[("config.yaml", &config().to_string())]);
    for (index, file) in objects.chunks(5).enumerate() {
        folder.write(&format!("files/{index}.yaml"), stream(file));
    }
    let output = folder.run("check -o json --config config.yaml files").json();
    assert_eq!(output["errors"], json!([]));
    let of_workloads = items(&output["results"]).iter().filter(|result| text(&result["name"]).starts_with('w'));
    let of_result = |result: &Value| match result["message"].as_str() {
        Some(message) => verdict(text(&result["reason"]), message),
        None => ADMITTED.to_owned(),
    };
    of_workloads.map(of_result).collect()
}

fn applied(site: &Install, repository: &Repository) -> Vec<String> {
    let mut stored = HashMap::new();
    let mut verdicts = Vec::new();
    for workload in &repository.workloads {
        let is_update = stored.contains_key(&url(workload));
        let result = if is_update {
            await_count(site, repository, stored.values().sum());
            site.patch(workload, "", workload.clone())
        } else {
            site.create(workload)
        };
        if result.is_ok() {
            stored.insert(url(workload), workload["spec"]["replicas"].as_u64().unwrap());
        }
        // Room that an update gives up is free once the leader has seen that.
        if is_update {
            await_count(site, repository, stored.values().sum());
        }
        verdicts.push(result.map_or_else(|refusal| verdict(&refusal.reason, &refusal.message), |_| ADMITTED.into()));
    }
    verdicts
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
    site.create(&policy()).unwrap();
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
        let verdicts = applied(&site, repository);
        quotas().for_each(|quota| drop(site.delete(quota).unwrap()));
        assert_eq!(checked(repository, seed), verdicts, "seed {seed}:\n{}", stream(&repository.workloads));
        verdicts
    });

    let mut counts = BTreeMap::<_, usize>::new();
    for verdict in verdicts.iter().flatten() {
        *counts.entry(verdict.split(' ').nth(1).unwrap_or(ADMITTED)).or_default() += 1;
    }
    for kind in [ADMITTED, "quota", "pod-security", "limit-range", "preflight"] {
        assert!(counts.get(kind).is_some_and(|count| *count >= amount(2, 10)), "{counts:?}");
    }
}

#[test]
fn a_policy_is_shown_no_field_that_the_api_server_drops() {
    let container = json!({
        "resources": {"limits": {}, "requests": {"cpu": null}},
        "command": null,
        "env": [{"name": "EMPTY", "value": ""}],
        "args": [],
        "tty": false,
        "securityContext": {"allowPrivilegeEscalation": false, "capabilities": {}},
        "volumeMounts": [{"name": "scratch", "mountPath": "/tmp", "readOnly": false}],
    });
    let volumes = json!([{"name": "scratch", "emptyDir": {}}]);
    let spec =
        json!({"hostNetwork": false, "nodeSelector": {}, "volumes": volumes, "automountServiceAccountToken": false});
    let mut pod = with(pod("default", "p", json!({})), json!({"spec": spec}));
    pod["metadata"]["annotations"] = Value::Null;
    pod["metadata"]["labels"] = json!({"empty": "", "unset": null});
    for (field, value) in container.as_object().unwrap() {
        pod["spec"]["containers"][0][field] = value.clone();
    }
    let template = json!({"metadata": {"labels": {"app": "a"}, "annotations": {}}, "spec": pod["spec"]});
    let spec = json!({"selector": {"matchLabels": {"app": "a"}}, "template": template});
    let deployment = with(object("apps/v1", "Deployment", "default", "d"), json!({"spec": spec}));

    let body = "local inner = std.get(pod.spec, 'template', pod);
        local fields = ['containers', 'volumes', 'hostNetwork', 'nodeSelector', 'dnsPolicy', 'restartPolicy'];
        local metadata = [std.get(inner.metadata, field, 'absent') for field in ['labels', 'annotations']];
        local spec = [std.get(inner.spec, field, 'absent') for field in fields];
        a.denied('saw ' + std.manifestJsonMinified([metadata, spec, std.get(pod.spec, 'replicas')]))";
    let mut policy = pod_webhook("show", false, body);
    let rule = &mut policy["spec"]["webhookConfiguration"]["rules"][0];
    *rule = with(rule.take(), json!({"apiGroups": ["", "apps"], "resources": ["pods", "deployments"]}));
    let config = json!({"plugins": [{"name": "pod-security"}]});
    let site = Install::start(json!({"config": config}));
    site.create(&policy).unwrap();

    for object in [pod, deployment] {
        let seen =
            |message: &str| message.split_once("saw ").map(|(_, seen)| seen.to_owned()).ok_or(message.to_owned());
        let live = eventually(|| seen(&site.dry_run(&object).err().unwrap_or_default().message));
        let folder =
            Folder::of(&[("config.yaml", &config.to_string()), ("f.yaml", &stream(&[object, policy.clone()]))]);
        let output = folder.run("check -o json --config config.yaml f.yaml").json();
        assert_eq!(seen(text(&output["results"][0]["message"])), Ok(live));
    }
}
