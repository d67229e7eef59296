//! What the API server has written into an object by the time that a ValidatingAdmissionPolicy reads it.
//!
//! A policy fails on a field that is absent, so each default that is missing here could be a false denial. These are
//! those of the kinds that applications are made of. `wire` has those of pods.

use base64::{Engine, engine::general_purpose::STANDARD};
use k8s_openapi::jiff::Timestamp;
use serde_json::{Value, json};

use super::{
    versions::is_built_in,
    wire::{each, fill, fill_in, write_amounts},
};
use crate::json::{entries, items, text};

const RBAC: &str = "rbac.authorization.k8s.io";

pub(super) fn fill_metadata(object: &mut Value) {
    let has_generation = match text(&object["apiVersion"]) {
        "v1" => object["kind"] == "Pod" || object["kind"] == "ReplicationController",
        version => object.get("spec").is_some() && !version.starts_with("autoscaling/"),
    };
    let Some(metadata) = object.get_mut("metadata") else { return };
    let created = Timestamp::now().strftime("%Y-%m-%dT%H:%M:%SZ").to_string();
    let name = format!("{}00000", text(&metadata["generateName"]));
    fill(metadata, json!({"name": name, "uid": "00000000-0000-0000-0000-000000000000", "creationTimestamp": created}));
    if has_generation {
        fill(metadata, json!({"generation": 1}));
    }
}

pub(super) fn fill_kind(object: &mut Value) {
    let api_version = text(&object["apiVersion"]);
    if !is_built_in(api_version) {
        return;
    }
    let is_first_version = api_version.ends_with("v1");
    let kind = text(&object["kind"]).to_owned();
    match kind.as_str() {
        "Secret" => return fill_secret(object),
        "RoleBinding" | "ClusterRoleBinding" => return fill_role_binding(object),
        "Job" => label_job(object),
        "Pod" => fill_in(object, "status", json!({"phase": "Pending"})),
        "Namespace" => fill(object, json!({"spec": {"finalizers": ["kubernetes"]}, "status": {"phase": "Active"}})),
        _ => {}
    }
    if object["spec"].is_object() && kind != "NetworkPolicy" && kind != "LimitRange" {
        fill(object, json!({"status": {}}));
    }
    let Some(spec) = object.get_mut("spec").filter(|spec| spec.is_object()) else { return };
    for list in ["/hard", "/resources/requests"] {
        write_amounts(spec.pointer_mut(list));
    }
    for limit in each(spec, "limits") {
        ["min", "max", "default", "defaultRequest"].iter().for_each(|list| write_amounts(limit.get_mut(list)));
    }
    for template in ["/template", "/jobTemplate", "/jobTemplate/spec/template"] {
        spec.pointer_mut(template).into_iter().for_each(|template| fill(template, json!({"metadata": {}})));
    }
    match kind.as_str() {
        "Deployment" => {
            fill(spec, json!({"revisionHistoryLimit": 10, "progressDeadlineSeconds": 600}));
            fill_strategy(spec, "strategy", json!({"maxUnavailable": "25%", "maxSurge": "25%"}));
        }
        "DaemonSet" => {
            fill(spec, json!({"revisionHistoryLimit": 10}));
            fill_strategy(spec, "updateStrategy", json!({"maxUnavailable": 1, "maxSurge": 0}));
        }
        "StatefulSet" => fill_stateful_set(spec),
        "Job" => fill_job(spec),
        "CronJob" => {
            fill(spec, json!({"concurrencyPolicy": "Allow", "suspend": false}));
            fill(spec, json!({"successfulJobsHistoryLimit": 3, "failedJobsHistoryLimit": 1}));
        }
        "Service" => fill_service(spec),
        "PersistentVolumeClaim" => fill(spec, json!({"volumeMode": "Filesystem"})),
        "HorizontalPodAutoscaler" if is_first_version => {
            fill(spec, json!({"minReplicas": 1, "targetCPUUtilizationPercentage": 80}))
        }
        "HorizontalPodAutoscaler" => {
            let cpu = json!({"name": "cpu", "target": {"type": "Utilization", "averageUtilization": 80}});
            fill(spec, json!({"minReplicas": 1, "metrics": [{"type": "Resource", "resource": cpu}]}));
        }
        "NetworkPolicy" => fill_network_policy(spec),
        _ => {}
    }
}

fn fill_strategy(spec: &mut Value, field: &str, rolling: Value) {
    fill(spec, json!({field: {}}));
    fill_in(spec, field, json!({"type": "RollingUpdate"}));
    if spec[field]["type"] == "RollingUpdate" {
        fill_in(spec, field, json!({"rollingUpdate": {}}));
        fill_in(&mut spec[field], "rollingUpdate", rolling);
    }
}

fn fill_stateful_set(spec: &mut Value) {
    fill(spec, json!({"podManagementPolicy": "OrderedReady", "revisionHistoryLimit": 10, "serviceName": ""}));
    fill(spec, json!({"updateStrategy": {"type": "RollingUpdate", "rollingUpdate": {"partition": 0}}}));
    let retention = "persistentVolumeClaimRetentionPolicy";
    fill(spec, json!({retention: {}}));
    fill_in(spec, retention, json!({"whenDeleted": "Retain", "whenScaled": "Retain"}));
    each(spec, "volumeClaimTemplates").for_each(|claim| fill_in(claim, "spec", json!({"volumeMode": "Filesystem"})));
}

/// A Job gets a selector, and if it has no labels, those of its pods.
fn label_job(job: &mut Value) {
    if !job["spec"]["template"].is_object() {
        return;
    }
    if job["spec"]["manualSelector"] != true {
        let (name, uid) = (&job["metadata"]["name"], &job["metadata"]["uid"]);
        let selected = json!({"batch.kubernetes.io/controller-uid": uid});
        let labels = json!({"batch.kubernetes.io/controller-uid": uid, "controller-uid": uid, "batch.kubernetes.io/job-name": name, "job-name": name});
        json_patch::merge(
            job,
            &json!({"spec": {"selector": {"matchLabels": selected}, "template": {"metadata": {"labels": labels}}}}),
        );
    }
    if let labels @ Value::Object(_) = job["spec"]["template"]["metadata"]["labels"].clone() {
        fill_in(job, "metadata", json!({"labels": labels}));
    }
}

fn fill_job(spec: &mut Value) {
    if spec["parallelism"].is_null() {
        fill(spec, json!({"completions": 1}));
    }
    let retries = if spec["backoffLimitPerIndex"].is_null() { 6 } else { i32::MAX };
    let replacement = if spec["podFailurePolicy"].is_null() { "TerminatingOrFailed" } else { "Failed" };
    fill(spec, json!({"parallelism": 1, "backoffLimit": retries, "podReplacementPolicy": replacement}));
    fill(spec, json!({"completionMode": "NonIndexed", "suspend": false, "manualSelector": false}));
}

fn fill_service(spec: &mut Value) {
    fill(spec, json!({"type": "ClusterIP", "sessionAffinity": "None"}));
    if spec["type"] != "ExternalName" {
        fill(spec, json!({"internalTrafficPolicy": "Cluster"}));
    }
    if spec["type"] == "NodePort" || spec["type"] == "LoadBalancer" {
        fill(spec, json!({"externalTrafficPolicy": "Cluster"}));
    }
    if spec["type"] == "LoadBalancer" {
        fill(spec, json!({"allocateLoadBalancerNodePorts": true}));
    }
    for port in each(spec, "ports") {
        fill(port, json!({"protocol": "TCP", "targetPort": port["port"]}));
    }
}

fn fill_network_policy(spec: &mut Value) {
    let types = if items(&spec["egress"]).is_empty() { json!(["Ingress"]) } else { json!(["Ingress", "Egress"]) };
    fill(spec, json!({"policyTypes": types, "podSelector": {}}));
    for direction in ["ingress", "egress"] {
        for rule in each(spec, direction) {
            each(rule, "ports").for_each(|port| fill(port, json!({"protocol": "TCP"})));
        }
    }
}

fn fill_secret(secret: &mut Value) {
    fill(secret, json!({"type": "Opaque"}));
    let Some(plain) = secret.as_object_mut().and_then(|fields| fields.remove("stringData")) else { return };
    let data: Value = entries(&plain).map(|(key, value)| (key.clone(), STANDARD.encode(text(value)))).collect();
    json_patch::merge(secret, &json!({"data": data}));
}

fn fill_role_binding(binding: &mut Value) {
    fill_in(binding, "roleRef", json!({"apiGroup": RBAC}));
    for subject in each(binding, "subjects").filter(|subject| subject["kind"] != "ServiceAccount") {
        fill(subject, json!({"apiGroup": RBAC}));
    }
}
