//! The limits on each user and each namespace, and `poolgate usage`.

use serde_json::{Value, json};

use super::{claims::*, *};
use crate::workloads::stand_ins::{EXTENSIONS, SANDBOXES, reconcile, try_reconcile};

const USER: &str = "poolgate.dev/user";
const LIMIT: usize = 3;

fn of(user: &str, object: Value) -> Value {
    with(object, json!({"metadata": {"annotations": {USER: user}}}))
}

fn user_of(object: &Value) -> &str {
    text(&object["metadata"]["annotations"][USER])
}

/// Everyone in the group `users` gets `edit`, and may write claims.
fn limit_users(team: &Team, hard: Value) {
    let rbac = "rbac.authorization.k8s.io/v1";
    let rules = json!([{"apiGroups": ["extensions.agents.x-k8s.io"], "resources": ["sandboxclaims"], "verbs": ["*"]}]);
    team.admin.create(&with(object(rbac, "Role", &team.name, "claims"), json!({"rules": rules}))).unwrap();
    for (kind, name) in [("Role", "claims"), ("ClusterRole", "edit")] {
        let role = json!({"apiGroup": "rbac.authorization.k8s.io", "kind": kind, "name": name});
        let binding = json!({"roleRef": role, "subjects": [{"kind": "Group", "name": "users"}]});
        team.admin.create(&with(object(rbac, "RoleBinding", &team.name, &format!("users-{name}")), binding)).unwrap();
    }
    team.edit_quota(json!({"perUser": {"hard": hard, "delegates": ["gateway"]}}));
    let alice = team.admin.as_user("alice");
    eventually(|| equal(user_of(&alice.dry_run(&team.pod("canary", "1")).unwrap_or_default()).to_owned(), "alice"));
}

#[test]
fn each_user_and_each_namespace_gets_its_own_limit() {
    take_machine(Share::Whole);
    let site = three_replicas(json!({"extraArgs": []}));
    run_cases(&site, &[("race", fifty_users_race)]);
    run_cases(
        &site,
        &[
            ("posing", no_one_poses_as_another),
            ("shedding", no_one_sheds_their_record),
            ("git-ops", a_manifest_applies_again_with_no_drift),
            ("namespaces", namespaces_race),
            ("usage", usage),
        ],
    );
    a_claimed_sandbox_belongs_to_the_claims_user(&site);
}

fn fifty_users_race(team: &Team) {
    team.admin.create(&team.own(sandbox_template("t", 0))).unwrap();
    team.admin.create(&team.own(warm_pool("w", 0, "t"))).unwrap();
    limit_users(team, json!({"pods": LIMIT}));
    let gateway = team.admin.as_user("gateway");
    let users: Vec<_> = (0..50).map(|index| team.admin.as_user(&format!("u{index}"))).collect();
    // Each user's tries are next to each other, so that they are in flight together.
    let results = in_parallel(40, 0..50 * 5, |index| {
        let wish = team.own(claim(&format!("c{index}"), "w"));
        if index % 2 == 0 {
            users[index / 5].create(&wish)
        } else {
            gateway.create(&of(&format!("u{}", index / 5), wish))
        }
    });
    results.iter().filter_map(|result| result.as_ref().err()).for_each(|refusal| refusal.is(FULL, ", user u").unwrap());
    let claims = team.all(EXTENSIONS, "SandboxClaim");
    let counts: Vec<_> =
        (0..50).map(|index| claims.iter().filter(|own| user_of(own) == format!("u{index}")).count()).collect();
    assert_eq!((counts, claims.len()), (vec![LIMIT; 50], 50 * LIMIT));
    assert_eq!(user_of(&gateway.create(&team.own(claim("own", "w"))).unwrap()), "");
}

fn no_one_poses_as_another(team: &Team) {
    let before = team.create(&team.app("ReplicaSet", "before", 0, "10m")).unwrap();
    limit_users(team, json!({"pods": LIMIT, "requests.storage": "9Gi"}));
    let [alice, bob] = ["alice", "bob"].map(|name| team.admin.as_user(name));
    let theirs = bob.create(&with_volumes(team.app("StatefulSet", "db", 1, "10m"), &[volume("data", 1)])).unwrap();
    team.await_pods(1);
    alice.create(&of("bob", team.pod("p", "10m"))).unwrap_err().is("InvalidSpec", "only by a delegate").unwrap();
    let own = alice.create(&team.pod("own", "10m")).unwrap();
    for owner in [&theirs, &before] {
        let forged = json!({"metadata": {"ownerReferences": owned_by(owner)}});
        alice.create(&with(team.pod("p", "10m"), forged.clone())).unwrap_err().is("InvalidSpec", "not yours").unwrap();
        alice.patch(&own, "", forged).unwrap_err().is("InvalidSpec", "not yours").unwrap();
    }
    alice.create(&team.own(volume("data-db-7", 1))).unwrap_err().is("InvalidSpec", "not yours").unwrap();
    let gone = json!({"metadata": {"ownerReferences": owned_by(&with(before, json!({"metadata": {"uid": "gone"}})))}});
    alice.create(&with(team.pod("p", "10m"), gone)).unwrap_err().is("InvalidSpec", "does not exist").unwrap();

    let template = json!({"spec": {"restartPolicy": "Never", "containers": own["spec"]["containers"]}});
    let schedule = json!({"schedule": "@yearly", "jobTemplate": {"spec": {"suspend": true, "template": template}}});
    let cron = bob.create(&with(object("batch/v1", "CronJob", &team.name, "cron"), json!({"spec": schedule}))).unwrap();
    let by_hand =
        json!({"metadata": {"ownerReferences": owned_by(&cron)}, "spec": cron["spec"]["jobTemplate"]["spec"]});
    assert_eq!(user_of(&alice.create(&with(object("batch/v1", "Job", &team.name, "now"), by_hand)).unwrap()), "alice");

    let through_template = json!({"spec": {"template": of("bob", json!({}))}});
    alice.create(&with(team.app("Deployment", "web", 2, "10m"), through_template)).unwrap();
    assert_eq!(team.await_pods(4).iter().filter(|pod| user_of(pod) == "alice").count(), 3);
}

fn no_one_sheds_their_record(team: &Team) {
    limit_users(team, json!({"pods": LIMIT, "requests.storage": "3Gi"}));
    let alice = team.admin.as_user("alice");
    let set = alice.create(&with_volumes(team.app("StatefulSet", "db", 3, "10m"), &[volume("data", 1)])).unwrap();
    let pods = team.await_pods(3);
    for object in [&set, &pods[0]] {
        let removal = json!({"metadata": {"annotations": {USER: null}}});
        assert_eq!(user_of(&alice.patch(object, "", removal).unwrap()), "alice");
        alice.patch(object, "", of("bob", json!({}))).unwrap_err().is("InvalidSpec", "cannot be changed").unwrap();
    }
    alice.request("DELETE", &url(&set), &json!({"propagationPolicy": "Orphan"})).unwrap();
    eventually(|| team.is_gone(&set));
    alice.create(&team.pod("p", "10m")).unwrap_err().is(FULL, "user alice, pods").unwrap();
    alice.create(&team.own(volume("v", 1))).unwrap_err().is(FULL, "user alice, requests.storage").unwrap();
    team.admin.as_user("bob").create(&team.own(volume("v", 3))).unwrap();
}

/// Argo CD applies on the client's side, and Flux on the server's. Both compare what a dry run gives with what is live.
fn a_manifest_applies_again_with_no_drift(team: &Team) {
    limit_users(team, json!({"pods": LIMIT}));
    for (name, flags) in [("client", "--server-side=false"), ("server", "--server-side")] {
        let file = team.file(team.app("Deployment", name, 1, "10m"));
        team.kubectl(&format!("apply {flags} -f {file}")).ok();
        let deployment = team.app("Deployment", name, 1, "10m");
        eventually(|| equal(team.get(&deployment).unwrap()["status"]["replicas"].take(), 1));
        team.admin.kubectl(&format!("diff {flags} -f {file}")).ok();
        team.admin.kubectl(&format!("replace -f {file}")).ok();
        assert_eq!(user_of(&team.get(&deployment).unwrap()), "system:serviceaccount:git-ops:default");
    }
}

fn namespaces_race(team: &Team) {
    team.edit_quota(json!({"perNamespace": {"hard": {"requests.cpu": 4}}}));
    team.admin.namespace("namespaces-too", json!({"team": team.name}));
    let spread = |index: usize| {
        let namespace = ["namespaces", "namespaces-too"][index % 2];
        with(
            team.own(replicated("CloneSet", &format!("c{index}"), 1, 1)),
            json!({"metadata": {"namespace": namespace}}),
        )
    };
    eventually(|| {
        team.admin
            .dry_run(&with(spread(1), json!({"spec": {"replicas": 5}})))
            .err()
            .unwrap_or_default()
            .is(FULL, "4 of 5")
    });
    let stored = in_parallel(20, 0..20, |index| team.admin.create(&spread(index)).map(|_| index % 2));
    assert_eq!([0, 1].map(|side| stored.iter().flatten().filter(|own| **own == side).count()), [4, 4]);
}

fn usage(team: &Team) {
    limit_users(team, json!({"pods": 9}));
    team.admin.namespace("usage-secret", json!({"team": team.name}));
    let hidden =
        with(team.own(replicated("CloneSet", "hidden", 2, 2)), json!({"metadata": {"namespace": "usage-secret"}}));
    eventually(|| equal(user_of(&team.admin.dry_run(&hidden).unwrap_or_default()).to_owned(), "admin"));
    team.admin.create(&hidden).unwrap();
    team.admin.as_user("alice").create(&team.app("Deployment", "web", 3, "1")).unwrap();
    team.admin.as_user("bob").create(&team.pod("own", "2")).unwrap();
    team.await_pods(4);
    team.await_settled(9000);

    let run = |cluster: &Cluster, more: &[&str]| {
        poolgate(&[&["usage", "usage", "--kubeconfig", &cluster.kubeconfig()], more].concat())
    };
    let cpus = |list: &Value| -> Vec<_> {
        items(list).iter().map(|own| format!("{} {}", text(&own["name"]), text(&own["used"]["requests.cpu"]))).collect()
    };
    let all = run(&team.admin, &["-o", "json"]).json()["quotas"][0].take();
    assert_eq!(cpus(&all["namespaces"]), ["usage 5", "usage-secret 4"]);
    assert_eq!(cpus(&all["workloads"]), ["hidden 4", "web 3", "own 2"]);
    assert_eq!(cpus(&all["users"]), ["admin 4", "alice 3", "bob 2"]);

    let view = own("SandboxQuotaView", &team.name, &team.name, json!({}));
    eventually(|| {
        let status = team.get(&view).unwrap_or_default()["status"].take();
        equal(cpus(&status["largest"]), ["web 3", "own 2"]).and(equal(millis(&status["used"]["requests.cpu"]), 9000))
    });
    let seen = run(team, &["-n", "usage", "-o", "json"]).json()["quotas"][0].take();
    assert_eq!(cpus(&seen["workloads"]), ["web 3", "own 2"]);
    assert_eq!(seen["usedElsewhere"], json!({"requests.cpu": "4"}));
    let printed = run(team, &["-n", "usage"]).ok();
    assert!(
        printed.contains("Deployment/web") && printed.contains("(others)") && !printed.contains("secret"),
        "{printed}"
    );

    let wish = team.file(team.app("Deployment", "more", 9, "10m"));
    let probed = poolgate(&["probe", &wish, "--as", "alice", "--kubeconfig", &team.admin.kubeconfig()]);
    holds(probed.out, "6 of 9 replicas fit\n  quota: SandboxQuota usage, user alice, pods: 3 of 9 used").unwrap();
}

/// The stand-in controller has an admin's rights.
fn a_claimed_sandbox_belongs_to_the_claims_user(site: &Install) {
    site.kubectl(&format!("label namespace {TEAM} team={TEAM} --overwrite")).ok();
    let team = Team::within(site, TEAM, json!({}));
    limit_users(&team, json!({"pods": 2}));
    site.create(&sandbox_template("t", 1)).unwrap();
    site.create(&warm_pool("w", 2, "t")).unwrap();
    reconcile(site);
    let alice = site.as_user("alice");
    ["a", "b"].iter().for_each(|name| drop(alice.create(&claim(name, "w")).unwrap()));
    alice.create(&claim("c", "w")).unwrap_err().is(FULL, "user alice").unwrap();
    eventually(|| {
        try_reconcile(site);
        let mut users: Vec<_> = team.all(SANDBOXES, "Sandbox").iter().map(|own| user_of(own).to_owned()).collect();
        users.sort();
        equal(users, ["admin", "admin", "alice", "alice"]).and(equal(team.pods().len(), 4))
    });
}
