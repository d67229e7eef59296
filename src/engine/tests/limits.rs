use serde_json::{Value, json};

use super::*;
use crate::testing::{pod, pool, with};

const CHAIN: &str = "[{name: isolation}, {name: pool-spec}, {name: pod-security}, {name: quota}]";

fn many(count: usize, item: impl Fn(usize) -> Value) -> Value {
    (0..count).map(item).collect()
}

type Spec = fn(usize) -> Value;

/// For each limit, a pod's spec of a given size, the most that is allowed, and what is said past that.
fn sizes() -> Vec<(Spec, usize, &'static str)> {
    fn named(index: usize) -> Value {
        json!({"name": format!("n{index}"), "image": "a"})
    }
    fn one(mut container: Value) -> Value {
        json_patch::merge(&mut container, &named(0));
        json!({"containers": [container]})
    }
    fn mounting(count: usize) -> Value {
        let mounts = many(count, |index| json!({"name": "v", "mountPath": format!("/{index}")}));
        with(&one(json!({"volumeMounts": mounts})), "volumes: [{name: v}]")
    }
    vec![
        (|n| json!({"containers": many(n, named)}), 1000, "spec: must have at most 1000 containers, not 1001"),
        (
            |n| json!({"volumes": many(n, |i| json!({"name": format!("v{i}")}))}),
            1000,
            "volumes: must have at most 1000",
        ),
        (mounting, 1000, "containers[0].volumeMounts: must have at most 1000"),
        (
            |n| json!({"containers": [{"name": "a", "image": "a".repeat(n)}]}),
            1024,
            "image: must have at most 1024 bytes",
        ),
        (|n| json!({"nodeSelector": {"k".repeat(n): ""}}), 1024, "nodeSelector: must have no key of more than 1024"),
        (
            |n| json!({"affinity": {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": many(n, |_| json!({}))}}}}),
            1000,
            "nodeAffinity: must have at most 1000 terms and expressions",
        ),
        (
            |n| one(json!({"resources": {"limits": (0..n).map(|i| (format!("a/{i}"), 1)).collect::<Value>()}})),
            64,
            "spec: must not name more than 64 different resources",
        ),
    ]
}

fn with_spec(mut object: Value, pointer: &str, spec: &Value) -> Value {
    json_patch::merge(object.pointer_mut(pointer).unwrap(), spec);
    object
}

#[test]
fn pods_and_pools_pass_up_to_each_limit_and_no_further() {
    let gate = Gate::new(CHAIN);
    for (spec, most, said) in sizes() {
        for (base, pointer) in [(pod(PLAIN), "/spec"), (pool(1, PLAIN), "/spec/template/spec")] {
            gate.create(&with_spec(base.clone(), pointer, &spec(most))).admitted();
            gate.create(&with_spec(base, pointer, &spec(most + 1))).invalid(said);
        }
    }
}

#[test]
fn the_entries_of_all_lists_and_maps_count_together_but_arguments_do_not() {
    let gate = Gate::new(CHAIN);
    let container = |name, env| json!({"name": name, "image": "a", "env": many(env, |_| json!({"name": "E"}))});
    let pool_of = |containers| with_spec(pool(1, PLAIN), "/spec/template/spec", &json!({"containers": containers}));
    gate.create(&pool_of(json!([container("a", 9000), container("b", 9000)]))).admitted();
    gate.create(&pool_of(json!([container("a", 9000), container("b", 12_000)])))
        .invalid("spec.template.spec.containers[1].env: takes the object past 20000 entries");
    gate.create(&pool_of(json!([{"name": "a", "image": "a", "args": vec!["x"; 100_000]}]))).admitted();
}

#[test]
fn no_hook_sees_a_pool_that_is_past_a_limit() {
    let wide = with_spec(pool(1, PLAIN), "/spec/template/spec", &json!({"containers": many(25_000, |_| json!({}))}));
    puppets("Ignore", &["fail: panic"]).create(&wide).invalid("poolgate: spec.template.spec: must have at most 1000");
}

#[test]
fn a_pool_is_refused_if_a_sidecar_would_take_its_pods_past_a_limit() {
    let (containers, most, _) = sizes()[0];
    Gate::new("[{name: sidecar, args: {containers: [{name: s, image: s}]}}]")
        .create(&with_spec(pool(1, PLAIN), "/spec/template/spec", &containers(most)))
        .invalid("spec.template.spec: must have at most 1000 containers, not 1001, with what poolgate's config adds");
}

#[test]
fn a_stored_pool_past_a_limit_can_be_annotated_scaled_down_and_fixed_but_cannot_grow() {
    for (spec, most, said) in sizes() {
        let old = with_spec(pool(5, PLAIN), "/spec/template/spec", &spec(most + 1));
        let old = with(&old, "metadata: {finalizers: [a/b]}");
        let gate = Gate::over(CHAIN, [old.clone()]);
        for harmless in ["metadata: {annotations: {a: b}}", "metadata: {finalizers: null}", "spec: {replicas: 2}"] {
            gate.update(&old, &with(&old, harmless)).admitted();
        }
        gate.scale(5, 0).admitted();
        gate.update(&old, &pool(5, PLAIN)).admitted();
        gate.request(&[Phase::Validate], json!({"operation": "DELETE", "oldObject": old})).admitted();
        gate.scale(5, 6).invalid(said);
        gate.update(&old, &with(&old, "spec: {replicas: 6}")).invalid(said);
        gate.update(&old, &with(&old, "spec: {template: {spec: {hostPID: true}}}")).invalid(said);
    }
}
