//! The check of a pod by itself.

use serde_json::{Value, json};

use super::*;
use crate::testing::Gate;

const EXCEEDED: &str = "0 of 1 replicas fit. exceeded quota:";

fn gate(objects: &[&Value]) -> Gate {
    Gate::over("[{name: quota}]", objects.iter().copied().cloned().chain([quota("cpu: 10")]))
}

/// With a second container, which asks for nothing.
fn partly_unset(cpu: u32) -> Value {
    let mut pod = bare_pod("p", cpu);
    pod["spec"]["containers"].as_array_mut().unwrap().push(json!({"name": "b", "image": "b:1"}));
    pod
}

#[test]
fn a_resize_is_priced_although_the_one_before_it_was_infeasible() {
    let status = "status: {containerStatuses: [{name: a, resources: {requests: {cpu: 1}}}], \
        conditions: [{type: PodResizePending, reason: Infeasible, observedGeneration: 2}]}";
    let resized =
        |cpu, generation| with(&with(&bare_pod("p", cpu), status), &format!("metadata: {{generation: {generation}}}"));
    let infeasible = resized(900, 2);
    let gate = gate(&[&infeasible]);
    gate.update(&infeasible, &with(&infeasible, "metadata: {labels: {a: b}}")).admitted();
    gate.update(&infeasible, &resized(60, 3)).short(EXCEEDED);
}

#[test]
fn an_unset_resource_that_is_excused_takes_nothing_past_the_limit() {
    gate(&[&partly_unset(1)]).update(&partly_unset(1), &partly_unset(500)).short(EXCEEDED);

    let chain = "[{name: quota, exemptions: [{namespaces: [ns], checks: [unset-resource]}]}]";
    let exempt = Gate::over(chain, [quota("cpu: 10")]);
    exempt.create(&partly_unset(10)).admitted();
    exempt.create(&partly_unset(11)).short(EXCEEDED);
    let mut deployment = app("Deployment", "d", 11, 1);
    deployment["spec"]["template"]["spec"] = partly_unset(1)["spec"].take();
    exempt.create(&deployment).short("10 of 11 replicas fit");
}

#[test]
fn a_pod_with_an_unset_resource_can_be_orphaned() {
    let set = app("StatefulSet", "s", 1, 1);
    let owned = owned_by(&set, partly_unset(1));
    gate(&[&set, &owned]).update(&owned, &partly_unset(1)).admitted();
}
