use super::*;
use crate::testing::{pod, pool, with};

const STRICT: &str = "[{name: isolation}, {name: pool-spec, args: {maxReplicas: 5}}, {name: pod-security}]";

#[test]
fn an_old_pool_can_shrink_and_lose_its_finalizer_but_not_grow() {
    let old = with(
        &pool(10, PRIVILEGED),
        "{metadata: {finalizers: [a/b], deletionTimestamp: now}, spec: {defaultIdleTimeout: soon}}",
    );
    let gate = Gate::over(STRICT, [old.clone()]);
    for harmless in [
        "metadata: {finalizers: null}",
        "spec: {replicas: 8}",
        "metadata: {labels: {a: b}}",
        "spec: {template: {spec: {hostname: h}}}",
    ] {
        assert!(gate.update(&old, &with(&old, harmless)).patch.is_empty());
        gate.update(&old, &with(&old, harmless)).admitted();
    }
    gate.scale(10, 0).admitted();
    gate.scale(i32::MIN.into(), 0).admitted();
    gate.scale(1, 2).invalid("privileged");
    gate.update(&old, &with(&old, "spec: {replicas: 11}")).invalid("privileged");
    let verdict = gate.update(&old, &with(&old, "spec: {template: {spec: {hostPID: true}}}"));
    assert_eq!(
        verdict.denial.unwrap(),
        "InvalidSpec: pod-security: spec.template.spec.hostPID: must not be true [host-namespaces]"
    );
}

#[test]
fn a_mistyped_pool_can_still_be_let_go() {
    let old = with(&pool(2, "containers: nope"), "metadata: {finalizers: [a/b]}");
    let gate = Gate::over(STRICT, [old.clone()]);
    gate.update(&old, &with(&old, "metadata: {finalizers: null}")).admitted();
    gate.scale(2, 1).admitted();
    gate.scale(2, 3).invalid("must be a list");
}

#[test]
fn a_container_whose_image_changes_is_judged_afresh() {
    let gate = Gate::new(STRICT);
    let old = pod(PRIVILEGED);
    gate.update(&old, &with(&old, "metadata: {labels: {a: b}}")).admitted();
    gate.update(&old, &pod(&PRIVILEGED.replace("image: a", "image: b")))
        .invalid("spec.containers[0].securityContext.privileged");
    let debug = |context| {
        with(&old, &format!("spec: {{ephemeralContainers: [{{name: d, image: a, securityContext: {{{context}}}}}]}}"))
    };
    gate.update(&old, &debug("")).admitted();
    gate.update(&old, &debug("privileged: true")).invalid("spec.ephemeralContainers[0].securityContext.privileged");
}

#[test]
fn a_copy_of_an_old_violation_is_new() {
    let volumes = |names: &[&str]| {
        let volumes: Vec<_> = names.iter().map(|name| format!("{{name: {name}, hostPath: {{path: /}}}}")).collect();
        pool(1, &format!("{{containers: [{{name: a, image: a}}], volumes: [{}]}}", volumes.join(", ")))
    };
    Gate::new(STRICT).update(&volumes(&["a"]), &volumes(&["a", "b"])).invalid("volumes[1].hostPath");
}

#[test]
fn a_pod_cannot_leave_its_pool_and_joins_one_only_if_it_is_clean() {
    let label =
        |pod: &_, value| with(pod, &format!("metadata: {{labels: {{agentbox.navix.sh/sandbox-pool: {value}}}}}"));
    let gate = Gate::new(STRICT);
    let member = label(&pod(PLAIN), "a");
    gate.update(&member, &label(&member, "null")).invalid("a pod cannot leave its pool");
    gate.update(&member, &label(&member, "b")).invalid("a pod cannot leave its pool");
    gate.update(&pod(PLAIN), &member).invalid("automountServiceAccountToken: must be false");
    let clean = with(&pod(PLAIN), "spec: {automountServiceAccountToken: false}");
    gate.update(&clean, &label(&clean, "a")).admitted();
    gate.update(&pod(PRIVILEGED), &label(&pod(PRIVILEGED), "a")).invalid("privileged");
}

#[test]
fn being_unreadable_is_no_way_out_of_a_pool_or_past_a_sidecar() {
    let gate = Gate::new("[{name: sidecar, args: {containers: [{name: a, image: a}]}}]");
    let member = with(&pod(PLAIN), "metadata: {labels: {agentbox.navix.sh/sandbox-pool: a}}");
    let mut bloated = member.clone();
    bloated["metadata"]["finalizers"] = vec!["a/b"; crate::json::MAX_VALUES].into();
    gate.update(&member, &bloated).invalid("past 200000 values");
    gate.update(&bloated, &with(&bloated, "metadata: {annotations: {a: b}}")).admitted();
    gate.update(&bloated, &member).admitted();
    gate.update(&bloated, &pod(PLAIN)).invalid("a pod cannot leave its pool");
    gate.update(&bloated, &with(&member, "spec: {containers: [{name: a, image: b}]}")).invalid("in this sidecar");
}
