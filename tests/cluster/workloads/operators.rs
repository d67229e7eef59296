//! Whole lives of a warm pool and of an Env, under the built-in chain.

use serde_json::json;

use super::{stand_ins::*, *};

fn start() -> Install {
    let site = Install::helm(Cluster::reuse(&["--controllers"]), json!({"extraArgs": []})).with_replicas(1);
    site.namespace(TEAM, json!({}));
    enforce(&site);
    site
}

fn denials(site: &Install) -> f64 {
    site.replicas[0].metric("poolgate_requests_total{endpoint=\"validate\",result=\"denied\"")
}

#[test]
fn a_warm_pool_is_filled_claimed_from_refilled_and_deleted() {
    let site = start();
    let before = denials(&site);
    let pool =
        workload(EXTENSIONS, "SandboxWarmPool", "warm", json!({"replicas": 2, "sandboxTemplateRef": {"name": "t"}}));
    let early = site.send("POST", &collection(&pool), &pool);
    assert_eq!(early.code, 201);
    holds(early.warnings.concat(), "does not exist yet").unwrap();
    let spec =
        json!({"podTemplate": template("agent", cpu("1")), "volumeClaimTemplates": [{"metadata": {"name": "work"}}]});
    site.create(&workload(EXTENSIONS, "SandboxTemplate", "t", spec)).unwrap();
    let labelled =
        |key: &str| pods_of(&site, "agent").iter().filter(|pod| !pod["metadata"]["labels"][key].is_null()).count();
    reconcile(&site);
    assert_eq!([labelled(WARM), labelled(CLAIM)], [2, 0]);

    // Two adopt, and the third finds the pool empty.
    let spec =
        json!({"warmPoolRef": {"name": "warm"}, "additionalPodMetadata": {"labels": {"sandbox.users.io/user": "ada"}}});
    let claims =
        ["a", "b", "c"].map(|name| site.create(&workload(EXTENSIONS, "SandboxClaim", name, spec.clone())).unwrap());
    reconcile(&site);
    assert_eq!([labelled(WARM), labelled(CLAIM), labelled("sandbox.users.io/user")], [2, 3, 3]);

    // The pool's own pods are among the replicas that fit, and those that it has lost to claims are not.
    let quota = with(object("v1", "ResourceQuota", TEAM, "q"), json!({"spec": {"hard": {"requests.cpu": 6}}}));
    site.create(&quota).unwrap();
    eventually(|| {
        let reply = site.send("PATCH", &format!("{}/scale?dryRun=All", url(&pool)), &json!({"spec": {"replicas": 9}}));
        equal(reply.code, 200).and(holds(reply.warnings.concat(), "resource-quota: 3 of 9 replicas fit"))
    });
    site.scale(&pool, 3).unwrap();
    reconcile(&site);
    assert_eq!(labelled(WARM), 3);

    site.delete(&pool).unwrap();
    within(2 * PATIENCE, || equal([labelled(WARM), labelled(CLAIM)], [0, 3]));
    for claim in &claims {
        site.delete(claim).unwrap();
    }
    eventually(|| equal(pods_of(&site, "agent").len(), 0));
    assert_eq!(denials(&site), before);
}

#[test]
fn an_env_is_rendered_into_pools_up_to_its_quota() {
    let site = start();
    let quota = own("SandboxQuota", "", "q", json!({"hard": {"requests.cpu": 7}}));
    site.create(&quota).unwrap();
    let base =
        with(object(NAVIX, "SandboxTemplate", "", "t"), json!({"spec": {"template": template("agent", json!({}))}}));
    site.create(&base).unwrap();
    let member = |name, cpu, replicas| json!({"name": name, "config": {"inlineResources": {"requests": {"cpu": cpu}}}, "spec": {"replicas": replicas}});
    let clusters = json!([{"clusterID": "east", "members": [member("small", 1, 2), member("large", 2, 2)]}]);
    let env = workload(NAVIX, "SandboxEnv", "e", json!({"templateRef": {"name": "t"}, "clusters": clusters}));
    let before = denials(&site);
    site.create(&env).unwrap();
    let used = |cpu: &str| eventually(|| equal(&site.get(&quota).unwrap()["status"]["used"]["requests.cpu"], cpu));
    reconcile(&site);
    used("6");

    // As its autoscaler does it.
    let scale = |replicas: u32| {
        let mut clusters = site.get(&env).unwrap()["spec"]["clusters"].take();
        clusters[0]["members"][0]["spec"]["replicas"] = replicas.into();
        site.patch(&env, "", json!({"spec": {"clusters": clusters}}))
    };
    scale(3).unwrap();
    reconcile(&site);
    used("7");

    // With the quota full, a new image is rendered into every member.
    site.patch(&base, "", json!({"spec": {"template": template("agent", json!({"image": "registry.example/b:2"}))}}))
        .unwrap();
    reconcile(&site);
    assert_eq!(pods_of(&site, "agent").len(), 5);
    assert_eq!(denials(&site), before);
    scale(4).unwrap_err().is("InsufficientResources", "member \"small\": 3 of 4 replicas fit").unwrap();
}
