use crate::testing::{Gate, pod, pool, with, yaml};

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

#[test]
fn pod_security_follows_the_version_of_the_standards() {
    let confined =
        "allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}, seccompProfile: {type: RuntimeDefault}";
    let having = |host_users: bool, field: &str| {
        format!("{{hostUsers: {host_users}, containers: [{{name: a, securityContext: {{{confined}, {field}}}}}]}}")
    };
    let sysctl = |name: &str| format!("securityContext: {{sysctls: [{{name: net.ipv4.{name}, value: '1'}}]}}");
    let versions = ["", "version: v1.34", "version: v1.35", "version: v1.36", "version: v1.37", "version: latest"];
    for (level, spec, check, admitted_from) in [
        ("restricted", having(false, "runAsUser: 0"), "[run-as-user]", Some(2)),
        ("restricted", having(false, "runAsNonRoot: false"), "[run-as-non-root]", Some(2)),
        ("restricted", having(true, "runAsUser: 0"), "[run-as-user]", None),
        ("baseline", having(false, "procMount: Unmasked"), "[proc-mount]", Some(2)),
        ("baseline", having(true, "procMount: Unmasked"), "[proc-mount]", None),
        ("restricted", having(false, "procMount: Unmasked"), "[proc-mount]", None),
        ("baseline", having(false, "privileged: true"), "[privileged]", None),
        ("baseline", sysctl("tcp_slow_start_after_idle"), "[sysctls]", Some(4)),
        ("baseline", sysctl("tcp_notsent_lowat"), "[sysctls]", Some(4)),
        ("baseline", sysctl("ip_forward"), "[sysctls]", None),
    ] {
        for (index, version) in versions.into_iter().enumerate() {
            let gate = Gate::new(&format!("[{{name: pod-security, args: {{level: {level}, {version}}}}}]"));
            let verdict = gate.create(&pod(&spec));
            if admitted_from.is_some_and(|first| index >= first) {
                verdict.admitted();
            } else {
                verdict.invalid(check);
            }
        }
    }
}

#[test]
fn pool_spec_finds_what_would_make_the_pod_invalid() {
    let class = "{apiVersion: node.k8s.io/v1, kind: RuntimeClass, metadata: {name: kata}, \
        overhead: {podFixed: {cpu: 250m}}, scheduling: {nodeSelector: {kata: 'on'}}}";
    let chain = "[{name: sidecar, args: {volumes: [{name: injected, emptyDir: {}}]}}, {name: pool-spec}]";
    let gate = Gate::over(chain, [yaml(class)]);
    let container = |fields: &str| format!("containers: [{{name: a, image: a, {fields}}}]");
    let beside = |fields: &str| format!("{{{}, {fields}}}", container("resources: {requests: {cpu: 2}}"));
    for valid in [
        container("volumeMounts: [{name: injected, mountPath: /a}], ports: [{containerPort: 80, protocol: UDP}]"),
        beside("initContainers: [{name: i, image: a, restartPolicy: Always, livenessProbe: {}}]"),
        beside("runtimeClassName: kata, overhead: {cpu: 0.25}, resources: {requests: {cpu: 2}}"),
    ] {
        gate.create(&pool(1, &valid)).admitted();
    }
    for (spec, expected) in [
        (container("volumeMounts: [{name: v, mountPath: /a}]"), "containers[0].volumeMounts[0].name: \"v\" is not one"),
        (
            container("volumeMounts: [{name: injected, mountPath: /a}, {name: injected, mountPath: /a}]"),
            "containers[0].volumeMounts[1].mountPath: \"/a\" is used twice",
        ),
        (container("ports: [{containerPort: 80, protocol: tcp}]"), "containers[0].ports[0].protocol: must be TCP"),
        (container("ports: [{containerPort: 0}]"), "containers[0].ports[0].containerPort: must be from 1"),
        ("containers: [{name: a, image: 'a '}]".into(), "containers[0].image: must not begin or end with a space"),
        (
            beside("initContainers: [{name: i, image: a, livenessProbe: {}}]"),
            "initContainers[0].livenessProbe: must not",
        ),
        (
            beside("resources: {requests: {cpu: 1}}"),
            "resources.requests.cpu: must be at least the containers' total of 2",
        ),
        (beside("overhead: {cpu: 1}"), "overhead: must be left out"),
        (beside("runtimeClassName: kata, overhead: {cpu: 1}"), "overhead: must be left out"),
        (beside("runtimeClassName: kata, nodeSelector: {kata: 'off'}"), "nodeSelector.kata: must be \"on\""),
    ] {
        gate.create(&pool(1, &spec)).invalid(&format!("pool-spec: spec.template.spec.{expected}"));
    }
}

#[test]
fn a_limit_range_refuses_a_template_but_no_update_that_keeps_its_fault() {
    let range = "{apiVersion: v1, kind: LimitRange, metadata: {name: l, namespace: ns}, spec: {limits: [\
        {type: Container, default: {cpu: 500m}, max: {cpu: 2}}, {type: Pod, max: {cpu: 3}}]}}";
    let gate = Gate::over("[{name: limit-range}]", [yaml(range)]);
    let asking =
        |replicas, resources| pool(replicas, &format!("containers: [{{name: a, image: a, resources: {resources}}}]"));
    gate.create(&asking(1, "{limits: {cpu: 2}}")).admitted();
    gate.create(&asking(1, "{requests: {cpu: 700m}}")).invalid("requests.cpu: 700m needs a limit of its own");
    let old = asking(1, "{limits: {cpu: 4}}");
    let verdict = gate.create(&old);
    verdict.invalid("spec.template.spec.containers[0].resources.limits.cpu: must be at most 2, not 4, by LimitRange l");
    verdict.invalid("spec.template: the pod's total of limits.cpu must be at most 3, not 4");
    gate.update(&old, &with(&old, "spec: {template: {spec: {hostname: h}}}")).admitted();
    gate.update(&old, &asking(2, "{limits: {cpu: 4}}")).invalid("[max]");
}

#[test]
fn with_no_cluster_preflight_steps_aside_unless_it_is_enforced() {
    let subject = pool(1, "containers: [{name: a, image: a}]");
    let verdict = Gate::new("[{name: preflight, mode: warn}]").create(&subject);
    assert_eq!((verdict.admitted(), verdict.warnings.as_str()), (&subject, ""));
    Gate::new("[{name: preflight}]").create(&subject).denied("InternalError", "there is no cluster");
}
