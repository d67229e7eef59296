//! Which pods a flavor is charged for.

use serde_json::{Value, json};

use super::*;
use crate::testing::Gate;

const FLAVORS: &str = "spec: {flavors: [{name: h100, nodeLabels: {gpu: H100, memory: '80'}, hard: {cpu: 2, pods: 3}}, \
    {name: a100, nodeLabels: {gpu: A100}, hard: {cpu: 9}}]}";

fn gate(objects: &[&Value]) -> Gate {
    Gate::over("[{name: quota}]", objects.iter().copied().cloned().chain([with(&quota("cpu: 99"), FLAVORS)]))
}

fn requiring(terms: &str) -> String {
    format!(
        "affinity: {{nodeAffinity: {{requiredDuringSchedulingIgnoredDuringExecution: {{nodeSelectorTerms: {terms}}}}}}}"
    )
}

fn term(requirement: &str) -> String {
    format!("{{matchExpressions: [{{{requirement}}}]}}")
}

#[test]
fn a_pod_is_charged_to_each_flavor_that_it_does_not_rule_out() {
    let only = |requirement| requiring(&format!("[{}]", term(requirement)));
    let not_h100 = term("key: gpu, operator: NotIn, values: [H100]");
    for (spec, is_charged) in [
        ("nodeSelector: {}".to_owned(), true),
        ("nodeSelector: {gpu: H100}".into(), true),
        ("nodeSelector: {zone: a}".into(), true),
        ("nodeSelector: {gpu: A100}".into(), false),
        ("nodeName: some-a100".into(), true),
        (only("key: gpu, operator: In, values: [A100, H100]"), true),
        (only("key: gpu, operator: In, values: [A100]"), false),
        (only("key: gpu, operator: Exists"), true),
        (only("key: gpu, operator: DoesNotExist"), false),
        (only("key: zone, operator: DoesNotExist"), true),
        (only("key: memory, operator: Gt, values: ['79']"), true),
        (only("key: memory, operator: Lt, values: ['80']"), false),
        (requiring(&format!("[{not_h100}]")), false),
        (requiring(&format!("[{not_h100}, {}]", term("key: zone, operator: Exists"))), true),
        (
            requiring(&format!("[{not_h100}, {{matchFields: [{{key: metadata.name, operator: In, values: [n]}}]}}]")),
            true,
        ),
    ] {
        let pod = with(&bare_pod("p", 3), &format!("spec: {{{spec}}}"));
        let deployment = object("apps/v1", "Deployment", "d", json!({"template": {"spec": pod["spec"]}}));
        for object in [pod, deployment] {
            assert_eq!(gate(&[]).create(&object).denial.is_some(), is_charged, "{spec}");
        }
    }
}

#[test]
fn the_refusal_says_which_selector_would_avoid_the_charge() {
    gate(&[]).create(&app("Deployment", "d", 5, 1)).short(
        "2 of 5 replicas fit. SandboxQuota q, flavors/h100/cpu: 0 of 2 used, each replica needs 1. A pod is charged to \
         the flavor h100 unless it keeps off its nodes, as with the nodeSelector gpu: A100, or a required node affinity \
         of gpu NotIn [H100]",
    );
}

#[test]
fn a_claim_goes_by_the_selector_of_its_template_and_an_edit_of_that_is_charged() {
    let elsewhere = with(&template("t", 0), "spec: {podTemplate: {spec: {nodeSelector: {gpu: A100}}}}");
    let gate = gate(&[&elsewhere, &warm_pool("w", 5, "t")]);
    gate.create(&claim("c", "w")).admitted();
    gate.update(&elsewhere, &template("t", 0))
        .short("3 of 5 replicas fit, of the pools and claims that use this template");
}

#[test]
fn a_flavor_cannot_limit_what_belongs_to_no_node() {
    let storage = with(&quota("{}"), "spec: {flavors: [{name: f, nodeLabels: {a: b}, hard: {requests.storage: 1}}]}");
    gate(&[]).create(&storage).invalid("belongs to no node");
}

#[test]
fn a_daemon_set_is_not_kept_off_by_an_affinity_which_its_pods_lack() {
    let daemon_set = |rule: &str| {
        let pod = with(&bare_pod("p", 3), &format!("spec: {{{rule}}}"));
        object("apps/v1", "DaemonSet", "d", json!({"template": {"spec": pod["spec"]}}))
    };
    gate(&[]).create(&daemon_set("nodeSelector: {gpu: A100}")).admitted();
    let affinity = requiring(&format!("[{}]", term("key: gpu, operator: NotIn, values: [H100]")));
    let refusal = gate(&[]).create(&daemon_set(&affinity)).denial.unwrap();
    assert!(refusal.ends_with("as with the nodeSelector gpu: A100"), "{refusal}");
}
