//! Storage and devices: what is booked for them, and what their claims are held to.

use serde_json::{Value, json};

use super::*;
use crate::{objects::Kind, testing::Gate};

const GOLD: &str = "gold.storageclass.storage.k8s.io/requests.storage";
const GPUS: &str = "gpu.deviceclass.resource.k8s.io/devices";
const DRA: &str = "resource.k8s.io/v1";

fn gate(hard: &str, objects: &[&Value]) -> Gate {
    Gate::over("[{name: quota}]", objects.iter().copied().cloned().chain([quota(hard)]))
}

/// What is booked under one key, and what exists.
fn count(key: &str, objects: &[&Value]) -> [Value; 2] {
    counted(&gate(&format!("{key}: 9999"), objects), key)
}

fn counted(gate: &Gate, key: &str) -> [Value; 2] {
    let stored = gate.0.handle().cache().get(Kind::QUOTA, "", "q").unwrap();
    ["used", "running"].map(|sum| stored.parse::<Value>().unwrap()["status"][sum][key].take())
}

fn volume(name: &str, size: u32) -> Value {
    object("v1", "PersistentVolumeClaim", name, json!({"resources": {"requests": {"storage": size}}}))
}

fn with_volumes(mut workload: Value, volumes: &[Value]) -> Value {
    workload["spec"]["volumeClaimTemplates"] = volumes.into();
    workload
}

fn database(replicas: u32) -> Value {
    with_volumes(app("StatefulSet", "db", replicas, 0), &[volume("data", 100), volume("logs", 1)])
}

fn default_class(name: &str, year: u32) -> Value {
    let annotations = json!({"storageclass.kubernetes.io/is-default-class": "true"});
    let metadata =
        json!({"name": name, "annotations": annotations, "creationTimestamp": format!("{year}-01-01T00:00:00Z")});
    json!({"apiVersion": "storage.k8s.io/v1", "kind": "StorageClass", "metadata": metadata})
}

fn devices(name: &str, count: u32) -> Value {
    let request = json!({"name": "a", "exactly": {"deviceClassName": "gpu", "count": count}});
    object(DRA, "ResourceClaim", name, json!({"devices": {"requests": [request]}}))
}

fn device_template(count: u32) -> Value {
    object(DRA, "ResourceClaimTemplate", "t", json!({"spec": devices("", count)["spec"]}))
}

fn training(replicas: u32) -> Value {
    let claims = "spec: {template: {spec: {resourceClaims: [{name: a, resourceClaimTemplateName: t}]}}}";
    with(&app("StatefulSet", "train", replicas, 0), claims)
}

fn extended_class() -> Value {
    let spec = json!({"extendedResourceName": "example.com/gpu"});
    json!({"apiVersion": DRA, "kind": "DeviceClass", "metadata": {"name": "gpu"}, "spec": spec})
}

fn asking_for(resource: &str, count: u32) -> Value {
    with(
        &bare_pod("p", 0),
        &format!("spec: {{containers: [{{name: a, resources: {{limits: {{{resource}: {count}}}}}}}]}}"),
    )
}

#[test]
fn a_volume_is_booked_from_its_template_until_it_exists_and_then_once_at_its_own_size() {
    let count = |objects: &[&Value]| count("requests.storage", objects);
    let [first, expanded, small] = [volume("data-db-0", 100), volume("logs-db-0", 150), volume("data-db-1", 7)];
    assert_eq!(count(&[&database(2)]), ["202", "0"]);
    assert_eq!(count(&[&database(2), &first]), ["202", "100"]);
    assert_eq!(count(&[&database(2), &first, &expanded, &small]), ["258", "257"]);
    assert_eq!(count(&[&database(0), &first, &small]), ["107", "107"]);
    assert_eq!(count(&[&first, &small]), ["107", "107"]);
    assert_eq!(count(&[&database(1), &volume("data-db-backup", 100)]), ["201", "100"]);
}

#[test]
fn a_stateful_set_needs_no_room_for_the_volumes_that_it_takes_back() {
    let old = ["data-db-0", "data-db-1"].map(|name| volume(name, 100));
    let gate = gate("requests.storage: 250", &[&old[0], &old[1]]);
    gate.create(&database(2)).admitted();
    gate.create(&database(3)).short("2 of 3 replicas fit. SandboxQuota q, requests.storage: 200 of 250 used");
}

#[test]
fn a_booked_volume_passes_at_a_full_quota_and_no_other_and_no_expansion_does() {
    let made = volume("data-db-0", 100);
    let full = gate("requests.storage: 202", &[&database(2), &made]);
    full.create(&volume("data-db-1", 100)).admitted();
    full.create(&volume("data-db-1", 101)).short("exceeded quota: SandboxQuota q, requests.storage: 202 of 202 used");
    full.create(&volume("own", 1)).short("this claim needs 1");
    full.update(&made, &volume("data-db-0", 101)).short("exceeded quota:");
    gate("requests.storage: 1", &[&made]).update(&made, &with(&made, "metadata: {labels: {a: b}}")).admitted();
    gate("persistentvolumeclaims: 3", &[]).create(&database(2)).short("1 of 2 replicas fit");
}

#[test]
fn a_claim_goes_by_its_annotation_then_its_class_and_then_the_newest_default() {
    let classes = [default_class("gold", 2030), default_class("plain", 2020)];
    let gate = gate(&format!("{GOLD}: 50"), &[&classes[0], &classes[1]]);
    let from_file = with(&volume("v", 100), "metadata: {uid: null}");
    gate.create(&database(1)).short(GOLD);
    gate.create(&from_file).short(GOLD);
    gate.create(&with(&from_file, "spec: {storageClassName: ''}")).admitted();
    let plain = with(&from_file, "spec: {storageClassName: plain}");
    gate.create(&plain).admitted();
    gate.create(&with(&plain, "metadata: {annotations: {volume.beta.kubernetes.io/storage-class: gold}}")).short(GOLD);
}

#[test]
fn a_sandbox_keeps_its_volume_while_it_is_suspended_and_a_claim_books_those_of_its_template() {
    let count = |objects: &[&Value]| count("requests.storage", objects);
    let template = with_volumes(template("t", 1), &[volume("home", 10)]);
    let (warm, bound) = (warm_pool("w", 2, "t"), claim("c", "w"));
    assert_eq!(count(&[&template, &warm, &with_volumes(bound.clone(), &[volume("more", 5)])]), ["35", "0"]);
    let taken = owned_by(&bound, with_volumes(sandbox("s", 1), &[volume("home", 10)]));
    let home = owned_by(&taken, volume("home-s", 10));
    for sandbox in [taken.clone(), suspended(&taken)] {
        assert_eq!(count(&[&template, &warm, &bound, &sandbox, &home]), ["30", "10"]);
    }
}

#[test]
fn an_ephemeral_volume_is_booked_with_its_pod() {
    let mut pod = bare_pod("p", 0);
    pod["spec"]["volumes"] = json!([{"name": "v", "ephemeral": {"volumeClaimTemplate": volume("", 10)}}]);
    let deployment = object("apps/v1", "Deployment", "d", json!({"replicas": 3, "template": {"spec": pod["spec"]}}));
    gate("requests.storage: 25", &[]).create(&deployment).short("2 of 3 replicas fit");
    gate("requests.storage: 9", &[]).create(&pod).short("exceeded quota:");
    let made = owned_by(&pod, volume("p-v", 10));
    gate("requests.storage: 10", &[&pod]).create(&made).admitted();
    assert_eq!(count("requests.storage", &[&pod, &made]), ["10", "10"]);
}

#[test]
fn devices_are_booked_from_their_template_and_a_claim_costs_the_most_that_it_may_get() {
    let template = device_template(2);
    gate(&format!("{GPUS}: 5"), &[&template]).create(&training(3)).short("2 of 3 replicas fit");
    assert!(gate(&format!("{GPUS}: 5"), &[]).create(&training(3)).warnings.contains("\"t\" was not found"));
    let pod = owned_by(&training(3), bare_pod("train-0", 0));
    assert_eq!(count(GPUS, &[&template, &training(3), &pod, &owned_by(&pod, devices("c", 2))]), ["6", "2"]);

    let requests = "[{name: a, exactly: {deviceClassName: gpu, allocationMode: All}}, {name: b, exactly: {deviceClassName: gpu}}, \
        {name: c, firstAvailable: [{deviceClassName: gpu, count: 4}, {deviceClassName: gpu, count: 2}, {deviceClassName: tpu, count: 9}]}]";
    assert_eq!(
        count(GPUS, &[&with(&devices("c", 0), &format!("spec: {{devices: {{requests: {requests}}}}}"))]),
        ["37", "37"]
    );
}

#[test]
fn a_gpu_counts_under_both_names_however_it_is_asked_for_and_only_once() {
    let class = extended_class();
    let wishes =
        [devices("c", 3), asking_for("example.com/gpu", 3), asking_for("deviceclass.resource.kubernetes.io/gpu", 3)];
    for key in [GPUS, "requests.example.com/gpu", "limits.example.com/gpu"] {
        for wish in &wishes {
            gate(&format!("{key}: 2"), &[&class]).create(wish).short(key);
        }
        let mark = "metadata: {annotations: {resource.kubernetes.io/extended-resource-claim: 'true'}}";
        let scheduled = with(&owned_by(&wishes[1], devices("c", 3)), mark);
        let from_template = with(&scheduled, "metadata: {annotations: {resource.kubernetes.io/pod-claim-name: a}}");
        assert_eq!(count(key, &[&class, &wishes[1], &scheduled])[1], "3");
        assert_eq!(count(key, &[&class, &scheduled])[1], "3");
        assert_eq!(count(key, &[&class, &wishes[1], &from_template])[1], "6");
    }
}

#[test]
fn a_flavor_is_charged_for_a_pods_devices_unless_that_pod_alone_can_use_them_and_rules_it_out() {
    let flavored = with(
        &quota("{}"),
        &format!("spec: {{flavors: [{{name: f, nodeLabels: {{gpu: H100}}, hard: {{{GPUS}: 1}}}}]}}"),
    );
    let elsewhere = with(&bare_pod("elsewhere", 0), "spec: {nodeSelector: {gpu: A100}}");
    let sharing = with(&bare_pod("sharing", 0), "spec: {resourceClaims: [{name: a, resourceClaimName: c}]}");
    let own = owned_by(&elsewhere, devices("c", 2));
    let gate = |objects: &[&Value]| Gate::over("[{name: quota}]", objects.iter().copied().chain([&flavored]).cloned());
    gate(&[&elsewhere]).create(&own).admitted();
    gate(&[&elsewhere]).create(&devices("c", 2)).short("flavors/f/");
    let key = format!("flavors/f/{GPUS}");
    assert_eq!(counted(&gate(&[&elsewhere, &own]), &key)[1], "0");
    assert_eq!(counted(&gate(&[&elsewhere, &own, &sharing]), &key)[1], "2");
}

#[test]
fn resource_quota_says_how_many_fit_under_the_same_keys() {
    let native = |hard: &str, used: &str| {
        with(
            &object("v1", "ResourceQuota", "rq", json!({"hard": yaml(hard)})),
            &format!("status: {{used: {{{used}}}}}"),
        )
    };
    let chain = "[{name: resource-quota, match: {workloads: [kubernetes]}}]";
    Gate::over(chain, [native("requests.storage: 150", "")])
        .create(&database(3))
        .short("1 of 3 replicas fit. ResourceQuota rq");
    Gate::over(chain, [native(&format!("{GOLD}: 250"), ""), default_class("gold", 2030)])
        .create(&database(3))
        .short("2 of 3");
    Gate::over(chain, [native(&format!("{GPUS}: 3"), ""), device_template(2)]).create(&training(3)).short("1 of 3");
    let left_over =
        [native("requests.storage: 250", "requests.storage: 200"), volume("data-db-0", 100), volume("data-db-1", 100)];
    Gate::over(chain, left_over).create(&database(3)).short("2 of 3");
}
