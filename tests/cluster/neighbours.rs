//! A tenant whose reviews are slow holds up no other.

use std::thread;

use serde_json::json;

use crate::support::*;

#[test]
fn a_scale_is_answered_while_the_scales_and_large_dry_runs_of_two_neighbours_wait() {
    let values = json!({"extraArgs": [], "config": {"plugins": [{"name": "puppet"}]}});
    let mut site = Install::helm(Cluster::reuse(&[]), values);
    let hanging = |team, name, padding: usize| {
        let set = deployment(team, name, 1, json!({"args": ["x".repeat(padding)]}));
        with(set, json!({"kind": "ReplicaSet", "spec": {"template": {"metadata": {"annotations": {"hang": ""}}}}}))
    };
    ["a", "b", "calm"].iter().for_each(|team| site.enforced_namespace(team, json!({})));
    let sets = ["a", "b"].map(|team| site.create(&hanging(team, "set", 0)).unwrap());
    let web = site.create(&deployment("calm", "web", 1, json!({}))).unwrap();
    site.program = puppet().into();
    let site = site.with_replicas(1);

    let calls = || site.replicas[0].log().matches("the puppet was called").count();
    let before = calls();
    let cluster = &*site.cluster;
    thread::scope(|scope| {
        let scales = sets.each_ref().map(|set| scope.spawn(move || cluster.scale(set, 2)));
        let dry_runs = ["a", "b"].map(|team| scope.spawn(move || cluster.dry_run(&hanging(team, "large", 1_400_000))));
        eventually(|| equal(calls() >= before + 2, true));
        site.scale(&web, 2).unwrap();
        assert!(scales.iter().chain(&dry_runs).all(|request| !request.is_finished()));
    });
}
