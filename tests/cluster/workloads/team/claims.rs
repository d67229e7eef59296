//! Storage and devices, beside the real controllers and a real ResourceQuota.

use fastrand::Rng;
use serde_json::{Value, json};

use super::*;

pub const DRA: &str = "resource.k8s.io/v1";
pub const GPUS: &str = "gpu.deviceclass.resource.k8s.io/devices";
const KEYS: [&str; 7] = [
    "requests.storage",
    "persistentvolumeclaims",
    "gold.storageclass.storage.k8s.io/requests.storage",
    "gold.storageclass.storage.k8s.io/persistentvolumeclaims",
    "plain.storageclass.storage.k8s.io/requests.storage",
    GPUS,
    "tpu.deviceclass.resource.k8s.io/devices",
];

pub fn volume(name: &str, gibibytes: u64) -> Value {
    let spec =
        json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": format!("{gibibytes}Gi")}}});
    workload("v1", "PersistentVolumeClaim", name, spec)
}

pub fn with_volumes(set: Value, volumes: &[Value]) -> Value {
    let template = |own: &Value| json!({"metadata": {"name": own["metadata"]["name"]}, "spec": own["spec"]});
    let templates: Vec<_> = volumes.iter().map(template).collect();
    with(set, json!({"spec": {"podManagementPolicy": "Parallel", "volumeClaimTemplates": templates}}))
}

pub fn ephemeral(volume: &Value) -> Value {
    json!({"spec": {"volumes": [{"name": "scratch", "ephemeral": {"volumeClaimTemplate": {"spec": volume["spec"]}}}]}})
}

pub fn devices(name: &str, count: u64) -> Value {
    let request = json!({"name": "a", "exactly": {"deviceClassName": "gpu", "count": count}});
    workload(DRA, "ResourceClaim", name, json!({"devices": {"requests": [request]}}))
}

pub fn device_template(claim: &Value) -> Value {
    workload(DRA, "ResourceClaimTemplate", text(&claim["metadata"]["name"]), json!({"spec": claim["spec"]}))
}

pub fn using(template: &str) -> Value {
    json!({"spec": {"resourceClaims": [{"name": "a", "resourceClaimTemplateName": template}]}})
}

#[test]
fn storage_and_devices_are_counted_as_by_a_resource_quota_and_held_to_the_limit() {
    let site = three_replicas(json!({"extraArgs": []}));
    for (name, is_default) in [("gold", "false"), ("plain", "true")] {
        let annotations = json!({"storageclass.kubernetes.io/is-default-class": is_default});
        let class = json!({"metadata": {"annotations": annotations}, "provisioner": "example.com/none", "allowVolumeExpansion": true});
        site.create(&with(object("storage.k8s.io/v1", "StorageClass", "", name), class)).unwrap();
    }
    run_cases(
        &site,
        &[
            ("first", |team| generated(team, 0)),
            ("second", |team| generated(team, 1)),
            ("volumes", volumes_at_a_full_quota),
            ("expansion", expansion),
            ("devices", devices_at_a_full_quota),
            ("native", resource_quota_says_how_many_fit),
            ("keys", unknown_keys),
        ],
    );
}

fn any_volume(rng: &mut Rng, name: &str) -> Value {
    let size = pick(rng, json!(["1Gi", "1500Mi", "3G", "1500m"]));
    let class = pick(rng, json!([null, null, "gold", ""]));
    with(volume(name, 1), json!({"spec": {"storageClassName": class, "resources": {"requests": {"storage": size}}}}))
}

fn any_devices(rng: &mut Rng, name: &str) -> Value {
    let wish = |rng: &mut Rng, class| {
        with(json!({"deviceClassName": class}), pick(rng, json!([{}, {"count": 3}, {"allocationMode": "All"}])))
    };
    let request = |index| match rng.choice(["gpu", "tpu", "either"]).unwrap() {
        "either" => {
            let wishes = [("a", "gpu"), ("b", "tpu"), ("c", "gpu")]
                .map(|(name, class)| with(wish(rng, class), json!({"name": name})));
            json!({"name": format!("r{index}"), "firstAvailable": wishes})
        }
        class => json!({"name": format!("r{index}"), "exactly": wish(rng, class)}),
    };
    with(devices(name, 1), json!({"spec": {"devices": {"requests": (0..2).map(request).collect::<Vec<_>>()}}}))
}

fn native_quota(team: &Team, hard: Value) -> Value {
    let native =
        team.admin.create(&team.own(workload("v1", "ResourceQuota", "native", json!({"hard": hard})))).unwrap();
    eventually(|| equal(team.get(&native).unwrap()["status"]["used"].is_object(), true));
    native
}

/// In bytes or devices.
pub fn number(amount: &Value) -> u64 {
    let (digits, suffix) = text(amount).split_at(text(amount).find(char::is_alphabetic).unwrap_or(text(amount).len()));
    let units =
        [("k", 1000), ("M", 1_000_000), ("G", 1_000_000_000), ("Ki", 1 << 10), ("Mi", 1 << 20), ("Gi", 1 << 30)];
    digits.parse::<u64>().unwrap() * units.iter().find(|(name, _)| *name == suffix).map_or(1, |(_, unit)| *unit)
}

fn generated(team: &Team, seed: u64) {
    let hard: Value = KEYS.map(|key| (key, "1Pi")).into_iter().collect();
    team.edit_quota(json!({"hard": hard}));
    let native = native_quota(team, hard);
    let rng = &mut Rng::with_seed(seed);
    for round in 0..amount(3, 30) {
        let name = &format!("w{round}");
        // The first of these is one that the StatefulSet takes over.
        for claim in [any_volume(rng, &format!("data-{name}-0")), any_volume(rng, name), any_devices(rng, name)] {
            team.create(&team.own(claim)).unwrap();
        }
        team.create(&team.own(device_template(&any_devices(rng, name)))).unwrap();
        let pod = with(using(name), ephemeral(&any_volume(rng, "")));
        let set = with(team.app("StatefulSet", name, rng.u64(1..4), "10m"), json!({"spec": {"template": pod}}));
        let set = team.create(&with_volumes(set, &[any_volume(rng, "data"), any_volume(rng, "logs")])).unwrap();
        match round % 3 {
            0 => drop(team.scale(&set, 1).unwrap()),
            1 => drop(team.delete(&set).unwrap()),
            _ => {}
        }
        eventually(|| {
            let theirs = team.get(&native).unwrap()["status"]["used"].take();
            let ours = team.quota()["status"].take();
            let sums = |amounts: &Value| KEYS.map(|key| number(&amounts[key]));
            // A ResourceQuota is charged even for a create that then fails. An edit has it counted again.
            let edit = json!({"spec": {"hard": {"services": fastrand::u32(1..).to_string()}}});
            equal([sums(&ours["used"]), sums(&ours["running"])], [sums(&theirs); 2])
                .inspect_err(|_| drop(team.admin.patch(&native, "", edit)))
        });
    }
    assert!(KEYS.iter().all(|key| number(&team.quota()["status"]["used"][key]) > 0));
}

/// Waits until the API server sends this kind of claim to poolgate. `claim` must be too large for the quota.
pub fn await_refusal(team: &Team, claim: Value) {
    let claim = team.own(claim);
    eventually(|| team.refusal(&claim).is(FULL, "exceeded quota:"));
}

fn await_amount(team: &Team, sum: &str, key: &str, amount: &str) {
    eventually(|| equal(team.quota()["status"][sum][key].take(), amount));
}

fn volumes_at_a_full_quota(team: &Team) {
    team.edit_quota(json!({"hard": {"requests.storage": "10Gi"}}));
    await_refusal(team, volume("canary", 11));
    let database = |replicas| with_volumes(team.app("StatefulSet", "db", replicas, "10m"), &[volume("data", 5)]);
    eventually(|| {
        team.refusal(&database(3)).is(FULL, "2 of 3 replicas fit. SandboxQuota volumes, requests.storage: 0 of 10Gi")
    });
    let probed = poolgate(&["probe", &team.file(database(3)), "--kubeconfig", &team.admin.kubeconfig()]);
    holds(probed.out, "2 of 3 replicas fit").unwrap();
    let set = team.create(&database(2)).unwrap();
    await_amount(team, "running", "requests.storage", "10Gi");
    assert_eq!(team.quota()["status"]["ceiling"]["requests.storage"], "10Gi");

    team.await_pods(2);
    team.delete(&set).unwrap();
    team.await_pods(0);
    team.create(&team.own(volume("own", 1))).unwrap_err().is(FULL, "exceeded quota: SandboxQuota volumes").unwrap();
    holds(poolgate(&["probe", &team.file(database(3)), "--kubeconfig", &team.admin.kubeconfig()]).out, "2 of 3")
        .unwrap();
    team.create(&database(2)).unwrap();
    team.await_pods(2);
    await_amount(team, "used", "requests.storage", "10Gi");
}

fn expansion(team: &Team) {
    team.edit_quota(json!({"hard": {"plain.storageclass.storage.k8s.io/requests.storage": "10Gi"}}));
    await_refusal(team, volume("canary", 11));
    let disk = json!({"capacity": {"storage": "4Gi"}, "accessModes": ["ReadWriteOnce"], "storageClassName": "plain", "hostPath": {"path": "/v"}, "claimRef": {"namespace": team.name, "name": "v"}});
    team.admin.create(&with(object("v1", "PersistentVolume", "", "disk"), json!({"spec": disk}))).unwrap();
    let claim = team.create(&team.own(volume("v", 4))).unwrap();
    eventually(|| equal(team.get(&claim).unwrap()["status"]["phase"].take(), "Bound"));
    let expand = |size| team.patch(&claim, "", json!({"spec": volume("v", size)["spec"]}));
    expand(11).unwrap_err().is(FULL, "4Gi of 10Gi used, this claim needs 11Gi").unwrap();
    expand(10).unwrap();
}

fn devices_at_a_full_quota(team: &Team) {
    team.edit_quota(json!({"hard": {GPUS: 4}}));
    await_refusal(team, devices("canary", 5));
    team.create(&team.own(device_template(&devices("two", 2)))).unwrap();
    let training =
        |replicas| with(team.app("Deployment", "train", replicas, "10m"), json!({"spec": {"template": using("two")}}));
    eventually(|| team.refusal(&training(3)).is(FULL, "2 of 3 replicas fit"));
    team.create(&training(2)).unwrap();
    await_amount(team, "running", GPUS, "4");
    team.create(&team.own(devices("own", 1))).unwrap_err().is(FULL, "exceeded quota:").unwrap();

    let annotations = json!({"resource.kubernetes.io/extended-resource-claim": "true"});
    let marked = json!({"metadata": {"annotations": annotations, "ownerReferences": owned_by(&team.pods()[0])}});
    team.create(&with(team.own(devices("free", 9)), marked))
        .unwrap_err()
        .is("InvalidSpec", "only a scheduler")
        .unwrap();
}

fn resource_quota_says_how_many_fit(team: &Team) {
    native_quota(team, json!({"requests.storage": "15Gi", GPUS: 1}));
    let database = with_volumes(team.app("StatefulSet", "db", 3, "10m"), &[volume("data", 10)]);
    eventually(|| holds(team.warnings(&database), "1 of 3 replicas fit. ResourceQuota native, requests.storage"));
    team.create(&team.own(device_template(&devices("one", 1)))).unwrap();
    let training = with(team.app("Deployment", "train", 3, "10m"), json!({"spec": {"template": using("one")}}));
    holds(team.warnings(&training), &format!("1 of 3 replicas fit. ResourceQuota native, {GPUS}")).unwrap();
}

fn unknown_keys(team: &Team) {
    for spec in [json!({"hard": {"requests.cpus": 1}}), json!({"perUser": {"hard": {"requests.cpus": 1}}})] {
        let refusal = team.admin.patch(&team.quota(), "", json!({"spec": spec})).unwrap_err();
        refusal.is("InvalidSpec", "the nearest key is requests.cpu [unknown-key]").unwrap();
    }
}

#[test]
fn a_stored_quota_with_a_key_that_nothing_counts_keeps_working_and_says_so() {
    let cluster = Cluster::reuse(&[]);
    let misspelt = own("SandboxQuota", "", "q", json!({"hard": {"requests.cpus": 1, "pods": 1}}));
    cluster.create(&misspelt).unwrap_err().is("Invalid", "nothing is counted under one of the keys").unwrap();

    let definition = object("apiextensions.k8s.io/v1", "CustomResourceDefinition", "", "sandboxquotas.poolgate.dev");
    let strict = cluster.get(&definition).unwrap()["spec"].take();
    let mut lax = strict.clone();
    lax["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["spec"]["properties"]["hard"]["x-kubernetes-validations"].take();
    cluster.patch(&definition, "", json!({"spec": lax})).unwrap();
    eventually(|| cluster.create(&misspelt));
    cluster.patch(&definition, "", json!({"spec": strict})).unwrap();
    eventually(|| {
        cluster.dry_run(&with(misspelt.clone(), json!({"metadata": {"name": "other"}}))).err().ok_or("it is taken")
    });

    let site = Install::helm(cluster, json!({})).with_replicas(1);
    site.patch(&misspelt, "", json!({"spec": {"hard": {"pods": 2}}})).unwrap();
    eventually(|| {
        let ready = site.get(&misspelt).unwrap()["status"]["conditions"][0].take();
        equal(text(&ready["reason"]), "UnknownKey")
            .and(holds(text(&ready["message"]), "the nearest key is requests.cpu"))
    });
    eventually(|| site.refusal(&pool("default", "p", 3, json!({}))).is(FULL, "2 of 3 replicas fit"));
}
