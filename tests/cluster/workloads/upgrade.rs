//! The quota in the middle of a rolling upgrade. These build the first release, so they run only when asked for.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::{quota::*, *};

/// With one replica of the first release, which leads, and a quota that has been counted.
fn released(hard: Value) -> (Install, Value) {
    let mut site = install(json!({"config": null}));
    site.program = first_release().into();
    let site = site.with_replicas(1);
    site.leader();
    let spec = json!({"namespaceSelector": {"matchLabels": {"team": "a"}}, "hard": hard});
    let quota = site.create(&own("SandboxQuota", "", "team-a", spec)).unwrap();
    eventually(|| is_used(&site, 0));
    (site, quota)
}

fn add_replica(site: &mut Install, program: impl Into<std::path::PathBuf>) {
    site.program = program.into();
    site.add_replicas(1);
    let added = site.replicas.last().unwrap();
    eventually(|| equal(added.ops("/readyz").code, 200));
}

/// Sends 100 at once to room for 10, and deletes those that are stored.
#[track_caller]
fn assert_exact(site: &Install, make: impl Fn(&str) -> Value + Sync) {
    let results = in_parallel(100, 0..100, |index| site.create(&make(&format!("w{index}"))));
    results.iter().filter_map(|result| result.as_ref().err()).for_each(|refusal| refusal.is(FULL, "team-a").unwrap());
    let refusals: BTreeSet<_> = results.iter().filter_map(|result| Some(&result.as_ref().err()?.message)).collect();
    assert_eq!(results.iter().flatten().count(), 10, "{refusals:#?}");
    eventually(|| is_used(site, 10));
    results.iter().flatten().for_each(|stored| drop(site.delete(stored).unwrap()));
    eventually(|| is_used(site, 0));
}

#[test]
#[ignore = "builds the first release"]
fn a_quota_is_exact_at_each_step_of_an_upgrade_and_of_a_rollback() {
    take_the_whole_machine();
    let (mut site, quota) = released(json!({"requests.cpu": 10}));
    let small_pool = |name: &str| pool(TEAM, name, 1, cpu("1"));
    add_replica(&mut site, BINARY);
    assert_exact(&site, small_pool);

    site.stop(0);
    site.leader();
    add_replica(&mut site, first_release());
    assert_exact(&site, small_pool);

    site.stop(1);
    enforce(&site);
    site.patch(&quota, "", json!({"spec": {"workloads": ["scitix", "kubernetes"]}})).unwrap();
    assert_exact(&site, |name| replicated("Deployment", name, 1, 1));

    site.patch(&quota, "", json!({"spec": {"workloads": null}})).unwrap();
    add_replica(&mut site, first_release());
    site.stop(0);
    site.leader();
    assert_exact(&site, small_pool);
}

#[test]
#[ignore = "builds the first release"]
fn the_first_release_leaves_the_ledger_of_a_quota_with_workloads_alone() {
    let (site, quota) = released(json!({"requests.cpu": 10}));
    let edited = site.patch(&quota, "", json!({"spec": {"workloads": ["scitix", "kubernetes"]}})).unwrap();
    eventually(|| site.dry_run(&pool(TEAM, "p", 1, cpu("1"))).err().unwrap_or_default().is("InternalError", "team-a"));
    site.create(&pool(TEAM, "p", 1, cpu("1"))).unwrap_err().is("InternalError", "team-a").unwrap();

    let large = replicated("Deployment", "web", 50, 1);
    assert_eq!(site.validate(0, &creation(&large))["allowed"], true);
    throughout(2, || equal(&site.get(&quota).unwrap()["status"], &edited["status"]));
}
