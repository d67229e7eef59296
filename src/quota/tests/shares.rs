//! The limits on each namespace and on each user, and the record of who that is.

use serde_json::{Value, json};

use super::*;
use crate::{framework::Phase, testing::Gate};

const PER_USER: &str = "perUser: {hard: {pods: 3}, delegates: [gateway]}";

fn gate(limits: &str, objects: &[&Value]) -> Gate {
    let quota = with(&quota("cpu: 99"), &format!("spec: {{{limits}}}"));
    Gate::over("[{name: quota}]", objects.iter().copied().cloned().chain([quota]))
}

fn of(user: &str, object: &Value) -> Value {
    with(object, &format!("metadata: {{annotations: {{poolgate.dev/user: {user}}}}}"))
}

fn user(object: &Value) -> &Value {
    &object["metadata"]["annotations"]["poolgate.dev/user"]
}

fn elsewhere(object: &Value) -> Value {
    with(object, "metadata: {namespace: other}")
}

#[test]
fn each_namespace_has_its_own_limit_within_that_of_the_quota() {
    let gate = gate("perNamespace: {hard: {cpu: 60, pods: 99}}", &[&app("Deployment", "d", 50, 1)]);
    let more = app("Deployment", "more", 55, 1);
    gate.create(&more).short("10 of 55 replicas fit. SandboxQuota q, namespace ns, cpu: 50 of 60 used");
    gate.create(&elsewhere(&more)).short("49 of 55 replicas fit. SandboxQuota q, cpu: 50 of 99 used");
    gate.create(&bare_pod("p", 11)).short("exceeded quota: SandboxQuota q, namespace ns");
}

#[test]
fn a_user_is_charged_in_all_namespaces_together_and_told_only_of_this_one() {
    let own = [of("alice", &sandbox("here", 1)), of("alice", &elsewhere(&sandbox("there", 1)))];
    let gate = gate(PER_USER, &[&own[0], &own[1], &of("bob", &sandbox("b", 1)), &app("Deployment", "before", 9, 1)]);
    let wish = app("Deployment", "d", 2, 1);
    let refusal = gate.write_as("alice", None, &wish).denial.unwrap();
    assert!(refusal.contains("1 of 2 replicas fit. SandboxQuota q, user alice, pods: 2 of 3 used"), "{refusal}");
    assert!(refusal.ends_with("This user's largest in this namespace: Sandbox here (1)"), "{refusal}");
    assert_eq!(user(gate.write_as("bob", None, &wish).admitted()), "bob");
    let fitted = with(&wish, "metadata: {annotations: {poolgate.dev/fit: 'true'}}");
    assert_eq!(gate.write_as("alice", None, &fitted).admitted()["spec"]["replicas"], 1);
}

#[test]
fn nothing_is_recorded_where_no_quota_asks_for_it() {
    let wish = sandbox("s", 1);
    assert_eq!(gate("", &[]).write_as("alice", None, &wish).admitted(), &wish);
    let template = template("t", 1);
    assert_eq!(gate(PER_USER, &[]).write_as("alice", None, &template).admitted(), &template);
}

#[test]
fn only_a_delegate_names_another_user_or_none() {
    let (gate, large) = (gate(PER_USER, &[]), app("Deployment", "d", 9, 1));
    gate.write_as("alice", None, &of("bob", &sandbox("s", 1))).invalid("may be set only by a delegate");
    gate.write_as("alice", None, &of("alice", &sandbox("s", 1))).admitted();
    gate.write_as("gateway", None, &of("bob", &large)).short("user bob");
    assert_eq!(gate.write_as("gateway", None, &large).admitted(), &large);
    let of_unknown_owner = owned_by(&object("example.com/v1", "Herd", "h", json!({})), of("bob", &bare_pod("p", 1)));
    assert_eq!(user(gate.write_as("operator", None, &of_unknown_owner).admitted()), "operator");
}

#[test]
fn no_update_changes_the_record_and_a_manifest_that_lacks_it_applies_again() {
    let (manifest, before) = (app("Deployment", "d", 3, 1), app("Deployment", "before", 9, 1));
    let stored = of("alice", &manifest);
    let gate = gate(PER_USER, &[&stored, &before]);
    for who in ["alice", "bob", "gateway"] {
        assert_eq!(gate.write_as(who, Some(&stored), &manifest).admitted(), &stored);
        gate.write_as(who, Some(&stored), &of("carol", &manifest)).invalid("cannot be changed");
        gate.write_as(who, Some(&stored), &app("Deployment", "d", 4, 1)).short("user alice");
        gate.write_as(who, Some(&before), &of(who, &before)).invalid("cannot be changed");
        let larger = app("Deployment", "before", 20, 1);
        assert_eq!(gate.write_as(who, Some(&before), &larger).admitted(), &larger);
    }
}

#[test]
fn a_record_that_another_webhook_has_taken_away_is_missed() {
    let request = json!({"operation": "CREATE", "object": sandbox("s", 1), "userInfo": {"username": "alice"}});
    gate(PER_USER, &[]).request(&[Phase::Validate], request).denied("InternalError", "has not been recorded");
}

#[test]
fn what_a_workload_makes_has_its_user_and_keeps_that_as_an_orphan() {
    let cron = of(
        "alice",
        &object("batch/v1", "CronJob", "c", json!({"jobTemplate": {"spec": {"template": pod_template(1)}}})),
    );
    let job = |pods: u32| {
        owned_by(&cron, object("batch/v1", "Job", "j", json!({"parallelism": pods, "template": pod_template(1)})))
    };
    assert_eq!(user(gate(PER_USER, &[&cron]).write_as("controller", None, &of("bob", &job(3))).admitted()), "alice");
    gate(PER_USER, &[&cron]).write_as("controller", None, &job(4)).short("user alice");

    let set = of("alice", &app("StatefulSet", "s", 1, 1));
    let pod = owned_by(&set, bare_pod("p", 1));
    assert_eq!(user(gate(PER_USER, &[&set, &pod]).write_as("bob", Some(&pod), &bare_pod("p", 1)).admitted()), "alice");
}

#[test]
fn a_warm_pool_is_charged_for_its_sandboxes_until_a_claim_takes_one() {
    let (warm, bound) = (of("admin", &warm_pool("w", 3, "t")), of("alice", &claim("c", "w")));
    let idle = of("admin", &owned_by(&warm, sandbox("s", 1)));
    let others = ["a", "b"].map(|name| of("alice", &claim(name, "w")));
    let pod = owned_by(&idle, bare_pod("s", 1));
    let full = gate(PER_USER, &[&template("t", 1), &warm, &idle, &pod, &bound, &others[0], &others[1]]);
    assert_eq!(user(full.write_as("controller", Some(&idle), &owned_by(&bound, idle.clone())).admitted()), "alice");
    assert_eq!(user(full.write_as("controller", None, &owned_by(&warm, sandbox("refill", 1))).admitted()), "admin");
    full.write_as("alice", None, &claim("next", "w")).short("user alice, pods: 3 of 3 used");
    full.write_as("bob", None, &claim("next", "w")).admitted();
}

#[test]
fn the_pools_of_an_env_must_fit_its_user() {
    let member = json!({"name": "m", "spec": {"replicas": 4, "template": pod_template(1)}});
    let env = object(
        "agents.navix.sh/v1alpha1",
        "SandboxEnv",
        "e",
        json!({"clusters": [{"clusterID": "c", "members": [member]}]}),
    );
    gate(PER_USER, &[]).write_as("alice", None, &env).short("3 of 4 replicas fit. SandboxQuota q, user alice");
}

#[test]
fn a_template_is_no_owner_and_has_no_user() {
    let template = of("bob", &template("t", 1));
    let pods = ["a", "b", "c"].map(|name| of("alice", &owned_by(&template, bare_pod(name, 1))));
    let gate = gate(PER_USER, &[&template, &pods[0], &pods[1], &pods[2]]);
    gate.write_as("alice", None, &owned_by(&template, bare_pod("d", 1))).short("user alice, pods: 3 of 3 used");
    gate.write_as("bob", None, &app("Deployment", "d", 3, 1)).admitted();
}

#[test]
fn a_kind_that_the_quota_does_not_need_gets_no_record() {
    let (gate, wish) = (gate(&format!("workloads: [agent-sandbox], {PER_USER}"), &[]), app("Deployment", "d", 9, 1));
    assert_eq!(gate.write_as("alice", None, &wish).admitted(), &wish);
    assert_eq!(user(gate.write_as("alice", None, &sandbox("s", 1)).admitted()), "alice");
}

#[test]
fn what_is_sent_for_another_quota_needs_no_record() {
    let namespace = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "ns"}});
    let selector = "spec: {namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: ns}}}";
    let other = with(&with(&quota("cpu: 99"), "metadata: {name: other}"), selector);
    let gate = gate(PER_USER, &[&namespace, &other]);
    for object in [app("Deployment", "d", 1, 1), bare_pod("p", 1)] {
        let request = json!({"operation": "CREATE", "object": object, "userInfo": {"username": "alice"}});
        gate.request(&[Phase::Validate], request).admitted();
    }
}

#[test]
fn a_job_keeps_its_own_user_whichever_cron_job_it_names() {
    let cron =
        of("bob", &object("batch/v1", "CronJob", "c", json!({"jobTemplate": {"spec": {"template": pod_template(1)}}})));
    let job = of("alice", &object("batch/v1", "Job", "j", json!({"template": pod_template(1)})));
    let gate = gate(PER_USER, &[&cron, &job]);
    assert_eq!(user(gate.write_as("controller", Some(&job), &owned_by(&cron, job.clone())).admitted()), "alice");
}

#[test]
fn a_price_that_rises_past_a_users_limit_does_not_raise_the_surge() {
    let over = of("alice", &app("StatefulSet", "s", 2, 4));
    let first = of("alice", &owned_by(&over, bare_pod("s-0", 4)));
    gate("perUser: {hard: {cpu: 4}}", &[&over, &first])
        .write_as("controller", None, &owned_by(&over, bare_pod("s-1", 4)))
        .short("user alice");
}
