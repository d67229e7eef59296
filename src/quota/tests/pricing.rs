//! What a pool is charged when it is admitted, against what it is counted at once it is stored.

use std::sync::Arc;

use proptest::prelude::*;
use serde_json::{Value, json};

use crate::{
    framework::{Call, DEFAULT_TIMEOUT, Purpose},
    json::{MAX_VALUES, entries, items},
    objects::{Kind, Pool},
    quota::resource::SandboxQuota,
    resources::ResourceList,
    testing::{Gate, block_on, pool, seeded, with, yaml},
};

/// The first sidecar objects to a container named `s`, and the plugins after it still add to the price.
const CHAIN: &str = "[
    {name: sidecar, args: {initContainers: [{name: s, image: s, restartPolicy: Always, resources: {limits: {cpu: 250m}}}]}},
    {name: sidecar, args: {containers: [{name: t, image: t, resources: {limits: {cpu: 100m, memory: 64Mi}}}]}},
    {name: defaults, args: {container: {resources: {requests: {cpu: 30m}}}}},
    {name: defaults, mode: warn, args: {container: {resources: {limits: {memory: 9Gi}}}}},
    {name: isolation, args: {runtimeClasses: [gvisor]}},
    {name: quota}]";

fn cluster() -> Vec<Value> {
    [
        "{apiVersion: poolgate.dev/v1alpha1, kind: SandboxQuota, metadata: {name: q}, spec: {hard: {pools: 9, replicas: 1G, requests.cpu: 1P, requests.ephemeral-storage: 1E, requests.a/gpu: 1P}}}",
        "{apiVersion: node.k8s.io/v1, kind: RuntimeClass, metadata: {name: gvisor}, overhead: {podFixed: {cpu: 50m}}}",
        "{apiVersion: v1, kind: LimitRange, metadata: {name: l, namespace: ns}, spec: {limits: [{type: Container, default: {ephemeral-storage: 1Gi}}]}}",
    ]
    .map(yaml)
    .into()
}

/// What a request that is admitted has to find room for.
fn charge(pool: &Value) -> Option<ResourceList> {
    let gate = Gate::over(CHAIN, cluster());
    let pool = Pool::from(pool.clone());
    let probe =
        block_on(async { gate.0.probe_change(&Call::new(Purpose::DryRun, "ns", DEFAULT_TIMEOUT), &pool, None).await });
    let rows = probe.report.headroom.iter().map(|(.., row)| (&row.resource, row.each * pool.replicas()));
    probe.refusal.is_none().then(|| rows.collect())
}

fn count(stored: Value) -> Arc<SandboxQuota> {
    let gate = Gate::over(CHAIN, cluster().into_iter().chain([stored]));
    gate.0.handle().cache().get(Kind::QUOTA, "", "q").unwrap().decode().unwrap()
}

fn values(value: &Value) -> usize {
    1 + items(value).iter().map(values).sum::<usize>() + entries(value).map(|(_, field)| values(field)).sum::<usize>()
}

fn resources() -> impl Strategy<Value = Value> {
    let amounts = || {
        let names = prop::sample::select(vec!["cpu", "ephemeral-storage", "a/gpu"]);
        prop::collection::btree_map(names, "[0-9]{1,3}(m|k|Mi|[.]5|e2)?", 0..3)
    };
    (amounts(), amounts()).prop_map(|(requests, limits)| json!({"requests": requests, "limits": limits}))
}

fn pools() -> impl Strategy<Value = Value> {
    let container = || {
        let name = prop_oneof![9 => "c[0-9]{4}", 1 => "s"];
        (name, resources(), prop::option::of(Just("Always"))).prop_map(
            |(name, resources, restart)| json!({"name": name, "resources": resources, "restartPolicy": restart}),
        )
    };
    let containers = (prop::collection::vec(container(), 0..3), prop::collection::vec(container(), 1..4));
    (1..50_u32, containers, prop::option::weighted(0.2, resources())).prop_map(|(replicas, (init, app), resources)| {
        let spec = json!({"initContainers": init, "containers": app, "resources": resources});
        pool(replicas, &spec.to_string())
    })
}

/// Arguments up to exactly the limit on values.
fn padded(mut pool: Value) -> Value {
    let room = MAX_VALUES - values(&pool) - 1;
    pool["spec"]["template"]["spec"]["containers"][0]["args"] = vec![""; room].into();
    pool
}

fn statuses() -> impl Strategy<Value = Value> {
    let deep = (0..110).fold(json!(0), |inner, _| json!([inner]));
    prop_oneof![
        20 => Just(json!({"phase": "Ready", "replicas": 0})),
        4 => Just(json!({"conditions": deep})),
        1 => Just(json!({"conditions": vec![0; MAX_VALUES]})),
    ]
}

proptest! {
    #![proptest_config(seeded(150))]
    #[test]
    fn an_admitted_pool_is_counted_at_no_less_than_it_was_charged(
        pool in pools(),
        is_padded in prop::bool::weighted(0.03),
        status in statuses(),
    ) {
        let pool = if is_padded { padded(pool) } else { pool };
        let Some(charged) = charge(&pool) else {
            prop_assert!(pool.to_string().contains(r#""name":"s""#), "a sound pool was refused");
            return Ok(());
        };
        let mut stored = with(&pool, "metadata: {generation: 1, creationTimestamp: now, finalizers: [a/b]}");
        stored["status"] = status;
        let quota = count(stored);
        for (key, used) in quota.status.as_ref().unwrap().used.iter() {
            prop_assert!(used >= charged.amount(key), "{key}: counted {used}, charged {}", charged.amount(key));
        }
    }
}
