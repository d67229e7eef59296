use serde_json::Value;

use crate::testing::{Gate, pod, pool, with, yaml};

fn asking(replicas: u32, cpu: &str) -> Value {
    pool(
        replicas,
        &format!(
            "{{initContainers: [{{name: i, image: a}}], containers: [{{name: a, image: a, resources: {{requests: {{cpu: {cpu}}}}}}}]}}"
        ),
    )
}

fn quota(spec: &str) -> Value {
    yaml(&format!("{{apiVersion: poolgate.dev/v1alpha1, kind: SandboxQuota, metadata: {{name: q}}, spec: {spec}}}"))
}

fn live_pod(name: &str, pool: &str, node: &str) -> Value {
    let pod = pod(&format!("{{nodeName: {node}, containers: [{{resources: {{requests: {{cpu: 1}}}}}}]}}"));
    with(&pod, &format!("metadata: {{name: {name}, labels: {{agentbox.navix.sh/sandbox-pool: {pool}}}}}"))
}

#[test]
fn scale_template_and_labels_are_all_charged() {
    let old = with(&asking(4, "1"), "metadata: {labels: {tier: a}}");
    let limit = quota("{poolSelector: {matchLabels: {tier: a}}, hard: {requests.cpu: 6}}");
    let gate = Gate::over("[{name: quota}]", [limit, old.clone()]);
    gate.scale(4, 6).admitted();
    gate.scale(4, 7)
        .short("quota: 6 of 7 replicas fit. SandboxQuota q, requests.cpu: 4 of 6 used, each replica needs 1");
    gate.update(&old, &with(&asking(4, "2"), "metadata: {labels: {tier: a}}")).short("3 of 4 replicas fit");
    let outside = with(&asking(3, "1"), "metadata: {name: other, uid: o}");
    gate.create(&outside).admitted();
    gate.update(&outside, &with(&outside, "metadata: {labels: {tier: a}}")).short("2 of 3 replicas fit");
}

#[test]
fn over_quota_what_costs_no_more_still_passes() {
    let old = asking(9, "1");
    let gate = Gate::over("[{name: quota}]", [quota("{hard: {pools: 1, replicas: 2, requests.cpu: 2}}"), old.clone()]);
    for same_or_less in [asking(8, "1"), asking(9, "500m"), with(&old, "metadata: {labels: {a: b}}")] {
        gate.update(&old, &same_or_less).admitted();
    }
    gate.create(&with(&asking(0, "1"), "metadata: {name: empty}"))
        .short("0 of 0 replicas fit. SandboxQuota q, pools: 1 of 1 used");
    gate.update(&old, &pool(9, "containers: [{name: a}]"))
        .invalid("spec.template.spec.containers[0].resources.requests.cpu: must be set");
}

#[test]
fn the_pods_of_a_pool_beyond_its_replicas_are_not_booked() {
    let objects = [
        quota("{hard: {replicas: 5}}"),
        asking(1, "1"),
        live_pod("a", "pool", "n1"),
        live_pod("b", "pool", "n1"),
        with(&live_pod("c", "pool", "n1"), "status: {phase: Failed}"),
    ];
    Gate::over("[{name: quota}]", objects)
        .create(&with(&asking(5, "1"), "metadata: {name: new}"))
        .short("4 of 5 replicas fit");
}

#[test]
fn resource_quota_honours_scopes_and_minds_init_containers() {
    let gate = |spec: &str| {
        let quota = format!(
            "{{apiVersion: v1, kind: ResourceQuota, metadata: {{name: r, namespace: ns}}, spec: {spec}, status: {{used: {{pods: 2}}}}}}"
        );
        Gate::over("[{name: resource-quota}]", [yaml(&quota), asking(2, "1"), live_pod("a", "pool", "n1")])
    };
    gate("{hard: {pods: 5}}").create(&asking(4, "1")).short("3 of 4 replicas fit. ResourceQuota r, pods: 2 of 5 used");
    gate("{hard: {pods: 5}}").scale(2, 9).short("4 of 9 replicas fit");
    gate("{hard: {cpu: 99}}").create(&asking(1, "1")).invalid("initContainers[0].resources.requests.cpu: must be set");
    let by_class = |operator| {
        format!(
            "scopeSelector: {{matchExpressions: [{{scopeName: PriorityClass, operator: {operator}, values: [high]}}]}}"
        )
    };
    for (scope, applies) in [
        ("scopes: [BestEffort]".into(), false),
        ("scopes: [NotBestEffort, NotTerminating]".into(), true),
        (by_class("In"), false),
        (by_class("NotIn"), true),
    ] {
        assert_eq!(
            gate(&format!("{{hard: {{pods: 2}}, {scope}}}")).create(&asking(1, "1")).denial.is_some(),
            applies,
            "{scope}"
        );
    }
}

#[test]
fn capacity_packs_node_by_node_and_counts_the_pools_own_pods() {
    let node = |name, more| {
        with(
            &yaml(&format!(
                "{{apiVersion: v1, kind: Node, metadata: {{name: {name}}}, status: {{allocatable: {{cpu: 3, pods: 9}}}}}}"
            )),
            more,
        )
    };
    let objects = [
        node("a", "{}"),
        node("b", "{}"),
        node("cordoned", "spec: {unschedulable: true}"),
        node("down", "status: {conditions: [{type: Ready, status: Unknown}]}"),
        node("dark", "spec: {taints: [{key: node.cloudprovider.kubernetes.io/shutdown, effect: NoSchedule}]}"),
        asking(1, "1"),
        live_pod("own", "pool", "a"),
        live_pod("other", "other", "a"),
    ];
    let tolerant =
        |replicas| with(&asking(replicas, "2"), "spec: {template: {spec: {tolerations: [{operator: Exists}]}}}");
    let gate = Gate::over("[{name: capacity}]", objects.clone());
    gate.create(&tolerant(3))
        .short("1 of 3 replicas fit. 2 of 5 nodes can take these pods, cpu: 2 of 6 used, each replica needs 2");
    gate.scale(1, 9).short("5 of 9 replicas fit");
    assert!(
        Gate::over("[{name: capacity, mode: warn}]", objects)
            .create(&tolerant(3))
            .warnings
            .starts_with("capacity: 1 of 3 replicas fit")
    );
}

fn tainted_node(taint: &str) -> Value {
    let status = "{allocatable: {cpu: 8, pods: 100, example.com/gpu: 2}}";
    yaml(&format!(
        "{{apiVersion: v1, kind: Node, metadata: {{name: n1}}, spec: {{taints: [{taint}]}}, status: {status}}}"
    ))
}

#[test]
fn capacity_compares_numeric_tolerations_as_the_scheduler_does() {
    let gate = Gate::over("[{name: capacity}]", [tainted_node("{key: sla, value: '950', effect: NoSchedule}")]);
    for (operator, value, fits) in [("Gt", 900, true), ("Gt", 950, false), ("Lt", 951, true), ("Lt", 950, false)] {
        let toleration = format!("{{key: sla, operator: {operator}, value: '{value}', effect: NoSchedule}}");
        let verdict = gate.create(&pool(1, &format!("{{tolerations: [{toleration}], containers: [{{name: a}}]}}")));
        if fits {
            verdict.admitted();
        } else {
            verdict.short("0 of 1 nodes can take these pods");
        }
    }
}

#[test]
fn capacity_says_what_it_cannot_tell_of_devices() {
    let gate = Gate::over("[{name: capacity}]", [tainted_node("{key: example.com/gpu, effect: NoSchedule}")]);
    let asking = |replicas, limits| {
        gate.create(&pool(
            replicas,
            &format!("{{resourceClaims: [{{name: c}}], containers: [{{name: a, resources: {{limits: {limits}}}}}]}}"),
        ))
    };
    let verdict = asking(2, "{example.com/gpu: 1}");
    verdict.admitted();
    assert!(verdict.warnings.contains("ExtendedResourceToleration") && verdict.warnings.contains("resourceClaims"));
    asking(3, "{example.com/gpu: 1}").short("2 of 3 replicas fit");
    asking(1, "{example.com/gpu: 1, example.com/fpga: 1}").short("cannot tell whether a DRA driver provides it");
}

#[test]
fn a_pod_in_mid_resize_holds_the_larger_size_unless_that_is_infeasible() {
    let resizing = |asks: u32, has: u32, reason: &str| {
        let status = format!(
            "{{metadata: {{generation: 2}}, status: {{containerStatuses: [{{name: a, resources: {{requests: {{cpu: {has}}}}}}}], \
                conditions: [{{type: PodResizePending, reason: {reason}}}]}}}}"
        );
        let spec = format!("{{nodeName: n1, containers: [{{name: a, resources: {{requests: {{cpu: {asks}}}}}}}]}}");
        Gate::over("[{name: capacity}]", [tainted_node(""), with(&pod(&spec), &status)]).create(&asking(8, "1"))
    };
    resizing(1, 5, "Deferred").short("3 of 8 replicas fit");
    resizing(6, 5, "Deferred").short("2 of 8 replicas fit");
    resizing(60, 5, "Infeasible, observedGeneration: 2").short("3 of 8 replicas fit");
    resizing(6, 5, "Infeasible, observedGeneration: 1").short("2 of 8 replicas fit");
}

#[test]
fn a_pod_level_request_is_charged_as_a_limit_too() {
    let spec = "{resources: {requests: {cpu: 8}}, containers: [{name: a, resources: {limits: {cpu: 1}}}]}";
    Gate::over("[{name: quota}]", [quota("{hard: {limits.cpu: 2}}")])
        .create(&pool(1, spec))
        .short("each replica needs 8");
}

#[test]
fn resource_quota_says_when_a_rollout_has_no_room_for_its_first_pod() {
    let warnings = |hard: &str, old: &str, new: &str| {
        let quota = format!(
            "{{apiVersion: v1, kind: ResourceQuota, metadata: {{name: r, namespace: ns}}, spec: {{hard: {hard}}}}}"
        );
        let web = with(
            &asking(1, "1"),
            "{apiVersion: apps/v1, kind: Deployment, spec: {template: {spec: {initContainers: null}}}}",
        );
        let old = with(&web, old);
        Gate::over("[{name: resource-quota}]", [yaml(&quota)]).update(&old, &with(&old, new)).warnings
    };
    let restart = "spec: {template: {metadata: {annotations: {round: '2'}}}}";
    let stuck =
        "its rollout cannot move: it must add a pod while 1 of the old ones run, and ResourceQuota r has no room";
    assert!(warnings("{pods: 1}", "{}", restart).contains(stuck));
    assert!(warnings("{pods: 9, cpu: 1500m}", "{}", restart).contains("under cpu"));
    for (hard, old, new) in [
        ("{pods: 2}", "{}", restart),
        ("{pods: 4}", "spec: {replicas: 4}", restart),
        ("{pods: 1}", "spec: {strategy: {type: Recreate}}", restart),
        ("{pods: 3}", "spec: {replicas: 3, strategy: {rollingUpdate: {maxSurge: 0}}}", restart),
        ("{pods: 1}", "spec: {replicas: 0}", "spec: {replicas: 1}"),
    ] {
        assert_eq!(warnings(hard, old, new), "", "{hard} {old}");
    }
}
