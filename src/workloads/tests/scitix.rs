use serde_json::Value;

use super::{BAD, BASELINE, FAULT, GOOD, object, warns};
use crate::testing::{Gate, pool, with, yaml};

const API: &str = "agents.navix.sh/v1alpha1";

fn template(pod: &str) -> Value {
    with(
        &object(API, "SandboxTemplate", "t", &format!("{{idleImage: 'idle:1', template: {pod}}}")),
        "metadata: {namespace: null}",
    )
}

fn env(members: &str) -> Value {
    object(
        API,
        "SandboxEnv",
        "e",
        &format!("{{templateRef: {{name: t}}, clusters: [{{clusterID: east, members: {members}}}]}}"),
    )
}

fn quota(cpu: &str) -> Value {
    yaml(&format!(
        "{{apiVersion: poolgate.dev/v1alpha1, kind: SandboxQuota, metadata: {{name: q}}, spec: {{hard: {{requests.cpu: {cpu}}}}}}}"
    ))
}

fn with_gateway(replicas: u32) -> Value {
    let pool = pool(replicas, "containers: [{name: a, image: 'a:1', resources: {requests: {cpu: 1}}}]");
    with(&pool, "spec: {idleImage: 'idle:1', gateway: {enabled: true}}")
}

#[test]
fn a_members_fault_is_told_where_it_was_written() {
    let one = env("[{name: m, spec: {replicas: 1}}]");
    let in_template =
        format!("member \"m\": spec.templateRef.name: in the SandboxTemplate \"t\", spec.template.{FAULT}");
    Gate::over(BASELINE, [template(BAD)]).create(&one).invalid(&in_template);

    let gate = Gate::over(
        "[{name: images, args: {forbidLatest: true}}, {name: pod-security}, {name: pool-spec}]",
        [template(GOOD)],
    );
    assert_eq!(gate.create(&one).warnings, "");
    gate.create(&with(&one, "spec: {overrides: {image: b}}")).invalid(": spec.overrides.image: ");
    gate.create(&with(&one, "spec: {overrides: {gateway: {enabled: true}}}"))
        .invalid(": spec.overrides.gateway: in the container");
    gate.create(&env("[{name: m, config: {inlineResources: {limits: {cpu: 1K}}}}]"))
        .invalid("spec.clusters[0].members[0].config.inlineResources.limits.cpu");
    gate.create(&env(&format!("[{{name: m}}, {{name: own, spec: {{template: {BAD}}}}}]")))
        .invalid(&format!("spec.clusters[0].members[1].spec.template.{FAULT}"));
}

#[test]
fn each_member_is_told_how_many_replicas_fit_and_how_many_of_its_maximum() {
    let gate = Gate::over("[{name: quota}]", [template(GOOD), quota("10")]);
    let sized = "config: {inlineResources: {requests: {cpu: 2}}}";
    let verdict = gate
        .create(&env(&format!("[{{name: a, spec: {{replicas: 50}}, {sized}}}, {{name: b, spec: {{replicas: 11}}}}]")));
    verdict.short("quota: member \"a\": 5 of 50 replicas fit");
    warns(&verdict.warnings, "member \"b\": 10 of 11 replicas fit");

    let fixed = env("[{name: a, spec: {replicas: 2}}]");
    let scaled = with(&fixed, "spec: {autoscaling: {groups: [{name: default, enabled: true, maxReplicas: 40}]}}");
    for verdict in [gate.create(&scaled), gate.update(&fixed, &scaled)] {
        verdict.admitted();
        warns(&verdict.warnings, "member \"a\": at its autoscaler's maximum, 10 of 40 replicas fit");
    }
}

#[test]
fn a_members_stored_pool_is_not_counted_against_it() {
    let stored = with(&pool(8, "{}"), &format!("spec: {{template: {GOOD}}}"));
    let gate = Gate::over("[{name: quota}]", [template(GOOD), quota("10"), stored]);
    let sized = |replicas| env(&format!("[{{name: pool, spec: {{replicas: {replicas}}}}}]"));
    gate.update(&sized(8), &sized(10)).admitted();
    gate.update(&sized(8), &sized(11)).short("10 of 11 replicas fit");
}

#[test]
fn an_old_env_can_be_scaled_down_and_gain_a_good_member() {
    let gate = Gate::over(BASELINE, [template(BAD)]);
    let old = env("[{name: m, spec: {replicas: 3}}]");
    gate.update(&old, &env("[{name: m, spec: {replicas: 2}}]")).admitted();
    gate.update(
        &old,
        &env(&format!("[{{name: new, spec: {{template: {GOOD}}}}}, {{name: m, spec: {{replicas: 3}}}}]")),
    )
    .admitted();
    gate.update(&old, &env("[{name: m, spec: {replicas: 4}}]")).invalid(FAULT);
}

#[test]
fn a_member_that_may_be_another_clusters_is_only_warned_of() {
    let gate = Gate::over(BASELINE, [template(GOOD)]);
    let clusters = format!(
        "[{{clusterID: east, members: [{{name: m}}]}}, {{clusterID: west, members: [{{name: m, spec: {{template: {BAD}}}}}]}}]"
    );
    let spread = with(&env("[]"), &format!("spec: {{clusters: {clusters}}}"));
    let verdict = gate.create(&spread);
    verdict.admitted();
    warns(&verdict.warnings, "spec.clusters[1].members[0].spec.template");
    let placed = |local| with(&spread, &format!("status: {{clusters: [{{clusterID: {local}, isLocal: true}}]}}"));
    assert_eq!(gate.create(&placed("east")).warnings, "");
    gate.create(&placed("west")).invalid(FAULT);
    Gate::over(BASELINE, [template(BAD)]).create(&spread).invalid(FAULT);
}

#[test]
fn the_cluster_scoped_template_is_never_refused_and_names_the_envs_that_it_would_break() {
    let frozen = env(&format!("[{{name: m, spec: {{template: {GOOD}}}}}]"));
    let frozen = with(&frozen, "{metadata: {name: frozen}, spec: {updateStrategy: {autoUpdate: false}}}");
    let gate = Gate::over(BASELINE, [env("[{name: m}]"), frozen]);
    let verdict = gate.update(&template(GOOD), &template(BAD));
    verdict.admitted();
    warns(&verdict.warnings, &format!("SandboxEnv ns/e, member \"m\": spec.template.{FAULT}"));
    assert!(!verdict.warnings.contains("frozen"));

    let mistyped = gate.create(&template("{spec: {hostPID: 'yes'}}"));
    mistyped.admitted();
    warns(&mistyped.warnings, "spec.template.spec.hostPID: must be true or false");
}

#[test]
fn the_gateways_containers_are_judged_and_priced() {
    let fault =
        "spec.gateway: in the container egress-init that the operator adds, securityContext.capabilities.add[0]";
    Gate::new(BASELINE).create(&with_gateway(1)).invalid(fault);
    Gate::new(BASELINE).create(&with(&with_gateway(1), "spec: {managedBy: poolgate.dev/pools}")).admitted();
    Gate::new(BASELINE).update(&with(&with_gateway(1), "spec: {gateway: null}"), &with_gateway(1)).invalid(fault);
    Gate::over("[{name: quota}]", [quota("10")]).create(&with_gateway(10)).short("each replica needs 1010m");

    let older = Gate::new(BASELINE).create(&with(&with_gateway(1), "spec: {gateway: null, networkPolicy: {}}"));
    older.admitted();
    warns(&older.warnings, "spec.networkPolicy: in the container egress-init");
}

#[test]
fn the_manuals_exemption_for_the_gateway_lets_the_pool_in_and_nothing_else() {
    let exemption = "{checks: [capabilities], images: [r.io/egress], users: ['system:serviceaccount:op:op']}";
    let gate = Gate::new(&format!("[{{name: pod-security, exemptions: [{exemption}]}}]"));
    let verdict = gate.create(&with_gateway(1));
    verdict.admitted();
    warns(&verdict.warnings, "depends on the controller's account and images: spec.gateway");

    let adding = |list: &str, name: &str, capabilities: &str| {
        let container = format!("{{name: {name}, securityContext: {{capabilities: {{add: {capabilities}}}}}}}");
        gate.create(&with(&with_gateway(1), &format!("spec: {{template: {{spec: {{{list}: [{container}]}}}}}}")))
    };
    adding("containers", "a", "[NET_ADMIN]").admitted();
    adding("containers", "a", "[NET_ADMIN, SYS_ADMIN]")
        .invalid("spec.template.spec.containers[0].securityContext.capabilities.add[1]");
    adding("initContainers", "egress-init", "[SYS_ADMIN]").invalid("spec.template.spec.initContainers[0]");
}

#[test]
fn a_pool_answers_for_the_annotations_and_labels_that_its_pods_inherit() {
    let gate = Gate::new(BASELINE);
    let plain = pool(1, "containers: [{name: a}]");
    let unconfined =
        with(&plain, "metadata: {annotations: {container.apparmor.security.beta.kubernetes.io/a: unconfined}}");
    let fault = "pod-security: metadata.annotations[\"container.apparmor";
    gate.create(&unconfined).invalid(fault);
    gate.update(&plain, &unconfined).invalid(fault);
    gate.update(&unconfined, &with(&unconfined, "metadata: {annotations: {seen: now}}")).admitted();

    let labelled = |pool| with(&plain, &format!("metadata: {{labels: {{agentbox.navix.sh/sandbox-pool: {pool}}}}}"));
    gate.create(&labelled("pool")).admitted();
    gate.create(&labelled("other")).invalid("must not be \"other\"");
    gate.update(&labelled("other"), &with(&labelled("other"), "metadata: {finalizers: [a]}")).admitted();
}

#[test]
fn a_pool_with_no_template_is_told_that_its_pods_are_not_judged() {
    let verdict = Gate::new(BASELINE).create(&with(&pool(5000, "{}"), "spec: {template: null, templateName: t}"));
    verdict.admitted();
    warns(&verdict.warnings, "spec.template is not set, so the pods are neither judged nor priced");
}

#[test]
fn an_env_update_that_changes_no_pod_answers_for_what_it_changes_in_the_pools() {
    let gate = Gate::over("[{name: pod-security}, {name: pool-spec}]", [template(GOOD)]);
    let plain = env("[{name: m}]");
    gate.update(&plain, &with(&plain, "spec: {overrides: {defaultIdleTimeout: soon}}"))
        .invalid("spec.overrides.defaultIdleTimeout");
    let unconfined =
        env("[{name: m, config: {annotations: {container.apparmor.security.beta.kubernetes.io/a: unconfined}}}]");
    gate.update(&plain, &unconfined).invalid("spec.clusters[0].members[0].config.annotations");
    gate.update(&unconfined, &with(&unconfined, "spec: {overrides: {defaultIdleTimeout: 5m}}")).admitted();
}

#[test]
fn an_env_is_told_of_a_template_that_it_needs_and_lacks() {
    let empty = Gate::over(BASELINE, [template("null")]).create(&env("[{name: m}]"));
    warns(&empty.warnings, "the SandboxTemplate \"t\" has no pod template");
    let own = with(&env(&format!("[{{name: m, spec: {{template: {GOOD}}}}}]")), "spec: {templateRef: null}");
    assert_eq!(Gate::new(BASELINE).create(&own).warnings, "");
}

#[test]
fn what_the_operator_refuses_beside_its_gateway_is_refused() {
    let gate = Gate::new("[{name: pool-spec}]");
    let uid = "securityContext: {runAsUser: 1337}";
    let mount = "volumeMounts: [{name: egress-policy, mountPath: /p}]";
    let container = |fields: &str| format!("[{{name: c, image: 'a:1', {fields}}}]");
    let init =
        |fields: &str| format!("initContainers: [{{name: i, image: 'a:1', {fields}}}], containers: {}", container(""));
    let with_gateway =
        |spec: &str| with(&crate::testing::pool(1, &format!("{{{spec}}}")), "spec: {gateway: {enabled: true}}");
    for (spec, fault) in [
        (format!("{uid}, containers: {}", container("")), "spec.securityContext.runAsUser: must not be 1337"),
        (format!("containers: {}", container(uid)), "spec.containers[0].securityContext.runAsUser: must not be 1337"),
        (format!("containers: {}", container(mount)), "spec.containers[0].volumeMounts[0].name: must not be"),
        (init(mount), "spec.initContainers[0].volumeMounts[0].name: must not be"),
    ] {
        gate.create(&with_gateway(&spec)).invalid(&format!("spec.template.{fault}"));
    }
    gate.create(&with_gateway(&init(uid))).admitted();
    gate.create(&crate::testing::pool(1, &format!("containers: {}", container(uid)))).admitted();
}
