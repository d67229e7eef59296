//! The claims that the controller never serves, and what it makes of the others.

use serde_json::json;

use super::*;
use crate::{
    framework::Handle,
    json::Object,
    testing::{block_on, yaml},
    workloads::{Findings, Reader, Workloads},
};

const POD: &str = "{
    metadata: {labels: {sandbox.users.io/tier: a}, annotations: {note: a}},
    spec: {
        initContainers: [{name: setup, image: 'a:1'}],
        containers: [
            {name: a, image: 'a:1', env: [{name: SET, valueFrom: {secretKeyRef: {name: s, key: k}}}]},
            {name: b, image: 'a:1', envFrom: [{secretRef: {name: s}}]},
        ],
    },
}";

fn objects(policy: &str) -> [Value; 2] {
    let policies = format!("envVarsInjectionPolicy: {policy}, volumeClaimTemplatesPolicy: {policy}");
    let spec = format!("spec: {{{policies}, volumeClaimTemplates: [{{metadata: {{name: work}}}}]}}");
    [with(&template(POD), &spec), with(&warm_pool(1), "status: {readyReplicas: 1}")]
}

fn asking(spec: &str) -> Value {
    with(&claim("warm"), &format!("spec: {{{spec}}}"))
}

fn metadata(fields: &str) -> Value {
    asking(&format!("additionalPodMetadata: {{{fields}}}"))
}

#[test]
fn a_claim_is_refused_with_the_field_and_the_policy_that_forbids_it() {
    let env = |entries| format!("env: [{entries}]");
    let volumes = |names: &str| {
        format!(
            "volumeClaimTemplates: {}",
            json!(names.split(',').map(|name| json!({"metadata": {"name": name}})).collect::<Value>())
        )
    };
    let env_policy = "the SandboxTemplate \"t\" has envVarsInjectionPolicy";
    let volume_policy = "the SandboxTemplate \"t\" has volumeClaimTemplatesPolicy";
    for (policy, spec, field, why) in [
        ("null", env("{name: A, value: b}"), "env", format!("{env_policy} Disallowed")),
        ("Allowed", env("{name: SET, value: b}"), "env[0].name", format!("{env_policy} Allowed")),
        ("Allowed", env("{name: A, value: b}, {name: A, containerName: a}"), "env[0].name", "is set already".into()),
        ("Allowed", env("{name: A, containerName: b}"), "env[0].name", "has envFrom".into()),
        ("Overrides", env("{name: A, containerName: x}"), "env[0].containerName", "no container \"x\"".into()),
        ("Disallowed", volumes("d"), "volumeClaimTemplates", format!("{volume_policy} Disallowed")),
        ("Allowed", volumes("work"), "volumeClaimTemplates[0].metadata.name", format!("{volume_policy} Allowed")),
        ("Overrides", volumes("d,d"), "volumeClaimTemplates[1].metadata.name", "no other".into()),
        ("Overrides", volumes(""), "volumeClaimTemplates[0].metadata.name", "no other".into()),
    ] {
        let verdict = Gate::over(BASELINE, objects(policy)).create(&asking(&spec));
        verdict.invalid(&format!("spec.{field}: "));
        verdict.invalid(&why);
    }
    let gate = Gate::over(BASELINE, objects("Overrides"));
    gate.create(&asking(&env("{name: SET, value: b}, {name: A, containerName: b}"))).admitted();
    gate.create(&asking(&volumes("work,d"))).admitted();
}

#[test]
fn metadata_that_the_controller_never_takes_is_refused_and_what_its_settings_decide_is_a_warning() {
    let gate = Gate::over(BASELINE, objects("Allowed"));
    for (fields, fault) in [
        ("labels: {team: a}", "labels.team: must have a domain"),
        ("labels: {sandbox.users.io/a: 'b c'}", "labels[\"sandbox.users.io/a\"]: is no valid label value"),
        ("annotations: {'a b': c}", "is no valid key"),
        ("annotations: {example.kubernetes.io/a: b}", "must not be under kubernetes.io"),
        ("labels: {sandbox.users.io/tier: b}", "must be \"a\", as in the SandboxTemplate \"t\""),
        ("annotations: {note: b}", "annotations.note: must be \"a\""),
    ] {
        gate.create(&metadata(fields)).invalid(fault);
    }
    Gate::new(BASELINE).create(&metadata("labels: {team: a}")).invalid("must have a domain");

    let fine = "labels: {sandbox.users.io/tier: a, my.sandbox.users.io/a: b},
        annotations: {cluster-autoscaler.kubernetes.io/safe-to-evict: 'false', notkubernetes.io/a: b}";
    let verdict = gate.create(&metadata(fine));
    assert_eq!((verdict.denial, verdict.warnings), (None, String::new()));
    let verdict = gate.create(&metadata("labels: {example.com/a: b}"));
    verdict.admitted();
    warns(&verdict.warnings, "allowed-label-domains");
}

#[test]
fn a_stored_claim_answers_only_for_its_new_faults_and_a_namespace_on_trial_for_none() {
    let dead = asking("env: [{name: A, value: b}]");
    let gate = Gate::over(BASELINE, objects("Disallowed"));
    gate.update(&dead, &with(&dead, "metadata: {labels: {a: b}}")).admitted();
    gate.update(&claim("warm"), &dead).invalid("spec.env");

    let namespace =
        yaml("{apiVersion: v1, kind: Namespace, metadata: {name: ns, labels: {poolgate.dev/enforce: warn}}}");
    let verdict = Gate::over(BASELINE, objects("Disallowed").into_iter().chain([namespace])).create(&dead);
    verdict.admitted();
    warns(&verdict.warnings, "envVarsInjectionPolicy");
}

#[test]
fn a_claim_of_the_first_version_is_told_of_the_warm_pool_that_it_would_wait_for() {
    let first = object("extensions.agents.x-k8s.io/v1alpha1", "SandboxClaim", "c", "sandboxTemplateRef: {name: t}");
    let gate = Gate::over(BASELINE, [template(GOOD), warm_pool(1)]);
    for (claim, pool) in [
        (first.clone(), "shadow-pool-t"),
        (with(&first, "spec: {warmpool: none}"), "shadow-pool-t"),
        (with(&first, "spec: {warmpool: other}"), "other"),
        (claim("shadow-pool-t"), "shadow-pool-t"),
    ] {
        let verdict = gate.create(&claim);
        verdict.admitted();
        warns(&verdict.warnings, &format!("waits for the SandboxWarmPool \"{pool}\""));
    }
    assert_eq!(gate.create(&with(&first, "spec: {warmpool: warm}")).warnings, "");
    let misleading = with(&first, "spec: {warmpool: warm, sandboxTemplateRef: {name: other}}");
    Gate::over(BASELINE, [template(BAD), warm_pool(1)])
        .create(&misleading)
        .invalid("spec.warmpool: in the SandboxTemplate \"t\"");
    let shadow = with(&warm_pool(0), "metadata: {name: shadow-pool-t}");
    let gate = Gate::over(BASELINE, [template(GOOD), shadow]);
    assert_eq!(gate.create(&first).warnings, "");

    let verdict = gate.create(&with(&first, "spec: {additionalPodMetadata: {labels: {team: a}}}"));
    verdict.admitted();
    warns(&verdict.warnings, "must have a domain");
}

#[test]
fn env_goes_to_the_container_that_it_names_and_overrides_in_place() {
    let claim =
        asking("env: [{name: SET, value: new}, {name: A, value: a, containerName: setup}, {name: B, value: b}]");
    let (workloads, handle) = (Workloads::default(), Handle::with_objects(objects("Overrides")).unwrap());
    let kind = workloads.by_type(V1BETA1, "SandboxClaim").unwrap();
    let (claim, reader) = (kind.pool(Object::new(claim)), Reader { handle: &handle, namespace: "ns" });
    let resolved = block_on(kind.controller.resolve(reader, &claim, &mut Findings::default())).unwrap();
    let spec = &resolved.template()["spec"];
    assert_eq!(spec["initContainers"][0]["env"], yaml("[{name: A, value: a}]"));
    assert_eq!(spec["containers"][0]["env"], yaml("[{name: SET, value: new}, {name: B, value: b}]"));
}
