mod claims;

use serde_json::Value;

use super::{BAD, BASELINE, FAULT, GOOD, object, warns};
use crate::{
    objects::name_hash,
    testing::{Gate, with},
};

const V1BETA1: &str = "extensions.agents.x-k8s.io/v1beta1";

fn template(pod: &str) -> Value {
    object(V1BETA1, "SandboxTemplate", "t", &format!("podTemplate: {pod}"))
}

fn warm_pool(replicas: u32) -> Value {
    object(V1BETA1, "SandboxWarmPool", "warm", &format!("{{replicas: {replicas}, sandboxTemplateRef: {{name: t}}}}"))
}

fn claim(pool: &str) -> Value {
    object(V1BETA1, "SandboxClaim", "c", &format!("warmPoolRef: {{name: {pool}}}"))
}

#[test]
fn names_are_hashed_with_fnv_1a() {
    assert_eq!([name_hash(""), name_hash("foobar")], ["811c9dc5", "bf9cf968"]);
}

#[test]
fn a_fault_in_a_template_is_told_at_each_object_that_leads_to_it() {
    let gate = Gate::over(BASELINE, [template(BAD), warm_pool(1)]);
    let fault = format!("in the SandboxTemplate \"t\", spec.podTemplate.{FAULT}");
    gate.create(&warm_pool(1)).invalid(&format!("spec.sandboxTemplateRef.name: {fault}"));
    for pool in ["warm", "shadow-pool-t"] {
        gate.create(&claim(pool)).invalid(&format!("spec.warmPoolRef.name: {fault}"));
    }
    let first_version =
        object("extensions.agents.x-k8s.io/v1alpha1", "SandboxClaim", "c", "sandboxTemplateRef: {name: t}");
    gate.create(&first_version).invalid(&format!("spec.sandboxTemplateRef.name: {fault}"));
    gate.update(&warm_pool(2), &warm_pool(1)).admitted();
    gate.update(&warm_pool(1), &warm_pool(2)).invalid(&fault);
}

#[test]
fn a_reference_to_what_does_not_exist_is_a_warning() {
    let gate = Gate::over(BASELINE, [warm_pool(1)]);
    for (object, warning) in [
        (
            with(&warm_pool(1), &format!("spec: {{podTemplate: {BAD}}}")),
            "spec.sandboxTemplateRef.name: the SandboxTemplate \"t\"",
        ),
        (claim("warm"), "spec.warmPoolRef.name: the SandboxTemplate \"t\""),
        (claim("none"), "spec.warmPoolRef.name: the SandboxWarmPool \"none\""),
    ] {
        let verdict = gate.create(&object);
        verdict.admitted();
        warns(&verdict.warnings, &format!("{warning} does not exist yet"));
    }
}

#[test]
fn a_claim_may_adopt_a_running_pod_and_answers_for_what_it_adds() {
    let stocked = with(&warm_pool(1), "status: {readyReplicas: 1}");
    let gate = Gate::over(BASELINE, [with(&template(BAD), "spec: {envVarsInjectionPolicy: Allowed}"), stocked.clone()]);
    gate.create(&claim("warm")).admitted();
    gate.create(&with(&claim("warm"), "spec: {env: [{name: A, value: b}]}")).invalid(FAULT);

    let key = "container.apparmor.security.beta.kubernetes.io/a";
    let unconfined =
        with(&claim("warm"), &format!("spec: {{additionalPodMetadata: {{annotations: {{{key}: unconfined}}}}}}"));
    let gate = Gate::over(BASELINE, [template(GOOD), stocked]);
    gate.create(&unconfined).invalid(&format!(": spec.additionalPodMetadata.annotations[\"{key}\"]"));
}

#[test]
fn the_pod_has_the_controllers_labels_and_not_the_reserved_ones_of_its_template() {
    let matching = |label: &str| {
        let plugins = format!("[{{name: pod-security, match: {{labels: {{agents.x-k8s.io/{label}}}}}}}]");
        let labelled = with(&template(BAD), "spec: {podTemplate: {metadata: {labels: {agents.x-k8s.io/own: a}}}}");
        Gate::over(&plugins, [labelled]).create(&warm_pool(1))
    };
    matching(&format!("warm-pool-sandbox: '{}'", name_hash("warm"))).invalid(FAULT);
    matching("own: a").admitted();
}

#[test]
fn resuming_a_sandbox_is_judged_afresh() {
    let gate = Gate::new(BASELINE);
    for (version, suspension) in [("v1beta1", "operatingMode: Suspended"), ("v1alpha1", "replicas: 0")] {
        let running = object(&format!("agents.x-k8s.io/{version}"), "Sandbox", "s", &format!("podTemplate: {BAD}"));
        let suspended = with(&running, &format!("spec: {{{suspension}}}"));
        gate.update(&running, &suspended).admitted();
        gate.update(&suspended, &running).invalid(&format!("spec.podTemplate.{FAULT}"));
    }
}

#[test]
fn a_harmless_annotation_does_not_keep_a_claim_from_a_running_pod() {
    let gate = Gate::over(BASELINE, [template(BAD), with(&warm_pool(1), "status: {readyReplicas: 1}")]);
    gate.create(&with(&claim("warm"), "spec: {additionalPodMetadata: {annotations: {user: a}}}")).admitted();
}

#[test]
fn a_template_with_no_pod_is_a_warning_at_what_refers_to_it() {
    let gate = Gate::over(BASELINE, [template("null"), warm_pool(1)]);
    for object in [warm_pool(1), claim("warm")] {
        warns(&gate.create(&object).warnings, "the SandboxTemplate \"t\" has no pod template");
    }
}

#[test]
fn the_controller_overwrites_the_dns_config_of_a_template_with_no_dns_policy() {
    let options = with(&template(GOOD), "spec: {podTemplate: {spec: {dnsConfig: {options: [{name: ndots}]}}}}");
    let servers = "{spec: {dnsConfig: {nameservers: [8.8.8.8, 1.1.1.1]}}}";
    let workloads = crate::workloads::Workloads::default();
    let kind = workloads.by_type(V1BETA1, "SandboxTemplate").unwrap();
    let pod = kind.pods(&kind.pool(crate::json::Object::new(options)), "ns").remove(0).pod;
    assert_eq!(pod.spec()["dnsConfig"], crate::testing::yaml(servers)["spec"]["dnsConfig"]);
}
