use crate::testing::{Gate, pod, pool, with};

#[test]
fn images_are_checked_in_every_list_and_in_volumes() {
    let gate = Gate::new("[{name: images, args: {allow: [r.io/ok/], forbidLatest: true}}]");
    for list in ["containers", "initContainers", "ephemeralContainers"] {
        let using = |image| gate.create(&pod(&format!("{list}: [{{name: a, image: '{image}'}}]")));
        using("r.io/ok/a:1").admitted();
        using("r.io/ok-not/a:1").invalid(&format!("spec.{list}[0].image: \"r.io/ok-not/a:1\" is not allowed"));
        using("r.io/ok/a").invalid("[latest]");
        using("r.io/ok/../a:1").invalid("[reference]");
    }
    gate.create(&pod("volumes: [{name: v, image: {reference: 'evil:1'}}]")).invalid("spec.volumes[0].image.reference");

    let gate = Gate::new("[{name: images, args: {requireDigest: true, forbidLatest: true}}]");
    gate.create(&pod("containers: [{name: a, image: 'a:1'}]")).invalid("[digest]");
    gate.create(&pod(&format!("containers: [{{name: a, image: 'a:latest@sha256:{}'}}]", "0".repeat(64)))).admitted();
}

#[test]
fn pool_spec_names_the_field_at_fault() {
    let gate = Gate::new("[{name: pool-spec, args: {maxReplicas: 10}}]");
    let good = pool(10, "containers: [{name: a, image: a, env: [{name: E}]}]");
    gate.create(&with(&good, "spec: {maxUnavailable: 20%, defaultIdleTimeout: 1h30m, gateway: {any: thing}}"))
        .admitted();
    gate.create(&with(&good, "spec: {template: null, templateName: t}")).admitted();
    let container = |fields| format!("spec: {{template: {{spec: {{containers: [{{name: a, image: a, {fields}}}]}}}}}}");
    for (change, expected) in [
        ("spec: {replicas: 11}".to_owned(), "spec.replicas: must be at most 10"),
        (format!("metadata: {{name: {}}}", "a".repeat(64)), "metadata.name: must have at most 63"),
        ("spec: {defaultStartupTimeout: 1d}".into(), "spec.defaultStartupTimeout: \"1d\" is not a duration"),
        ("spec: {maxUnavailable: 120%}".into(), "spec.maxUnavailable"),
        ("spec: {podCreationImagePolicy: Other}".into(), "spec.podCreationImagePolicy"),
        ("spec: {template: {spec: null}}".into(), "spec.template.spec.containers: must list at least one"),
        (
            "spec: {template: {spec: {initContainers: [{name: a, image: a}]}}}".into(),
            "containers[0].name: \"a\" is a duplicate",
        ),
        (container("env: [{name: E, value: 1}]"), "containers[0].env[0].value: invalid type"),
        (container("resources: {limits: {memory: 1K}}"), "limits.memory: \"1K\" is not a quantity"),
        (
            container("resources: {requests: {cpu: 2}, limits: {cpu: 1}}"),
            "requests.cpu: 2 must not be more than its limit",
        ),
        (container("resources: {requests: {nvidia.com/gpu: 1}}"), "must equal its limit"),
        ("spec: {updateStrategy: {type: Rolling}}".into(), "spec.updateStrategy.type: unknown variant"),
        ("spec: {updateStrategy: {maxUnavailable: 0}}".into(), "must not be 0 unless maxSurge"),
        ("spec: {minReadySeconds: -1}".into(), "spec.minReadySeconds"),
        ("spec: {volumeClaimTemplates: [{spec: {}}]}".into(), "spec.volumeClaimTemplates[0].metadata.name"),
    ] {
        gate.create(&with(&good, &change)).invalid(expected);
    }
}

#[test]
fn pod_security_names_the_field_and_the_check() {
    let gate = Gate::new("[{name: pod-security, args: {level: baseline}}]");
    for (spec, field, check) in [
        ("hostPID: true", "spec.hostPID", "[host-namespaces]"),
        (
            "containers: [{name: a, securityContext: {privileged: true}}]",
            "spec.containers[0].securityContext.privileged",
            "[privileged]",
        ),
    ] {
        let verdict = gate.create(&pod(spec));
        verdict.invalid(field);
        verdict.invalid(check);
    }
}
