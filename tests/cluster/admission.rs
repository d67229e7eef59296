//! What a user meets at kubectl, and the ways round a webhook that must be shut.

use serde_json::json;

use crate::support::*;

#[test]
fn the_default_chain_edits_pods_and_refuses_a_privileged_pool() {
    let site = Install::start(json!({}));
    site.kubectl(&format!("create -f {}", site.file(pod("default", "p", json!({}))))).ok();
    let stored = site.get(&pod("default", "p", json!({}))).unwrap();
    assert_eq!(stored["spec"]["securityContext"]["seccompProfile"]["type"], "RuntimeDefault");
    assert!(
        stored["spec"]["volumes"].is_null() && stored["spec"]["containers"][0]["volumeMounts"].is_null(),
        "{stored}"
    );

    site.kubectl("apply -f examples/pools/agents.yaml").ok();
    let error = site.kubectl("apply -f examples/pools/privileged.yaml").failed(1);
    holds(&error, "Error from server (InvalidSpec)")
        .and(holds(&error, "spec.template.spec.containers[0].securityContext.privileged"))
        .unwrap();

    // After a 409 or a 422, this would delete the pool and create it again.
    let live = site.get(&pool("default", "agents", 0, json!({}))).unwrap();
    site.kubectl(&format!("apply --force -f {}", site.file(pool("default", "agents", 1, privileged())))).failed(1);
    assert_eq!(site.get(&live).unwrap()["metadata"]["uid"], live["metadata"]["uid"]);

    let unlabelled = |namespace| with(pod(namespace, "plain", privileged()), json!({"metadata": {"labels": null}}));
    site.namespace("enforced", json!({"poolgate.dev/enforce": "true"}));
    eventually(|| site.dry_run(&unlabelled("enforced")).err().unwrap_or_default().is("InvalidSpec", "privileged"));
    site.create(&unlabelled("default")).unwrap();
    site.create(&pool("kube-system", "exempt", 1, privileged())).unwrap();

    let calls = || site.replicas[0].metric("poolgate_requests_total{endpoint=\"validate\"");
    let before = calls();
    site.create(&pod("enforced", "once", json!({}))).unwrap();
    assert_eq!(calls() - before, 1.0);
}

#[test]
fn no_subresource_gets_round_a_plugin() {
    let proxy = json!({"name": "proxy", "image": IMAGE, "resources": {"limits": {"cpu": 0.5}}, "ports": [{"containerPort": 80}], "env": [{"name": "E", "value": ""}]});
    let site = Install::start(json!({"config": {"plugins": [
        {"name": "defaults", "args": {"pod": {"spec": {"priorityClassName": "low"}}}},
        {"name": "sidecar", "args": {"containers": [proxy], "volumes": [{"name": "v", "configMap": {"name": "c"}}], "volumeMounts": [{"name": "v", "mountPath": "/v"}]}},
        {"name": "pool-spec", "args": {"maxReplicas": 5}},
        {"name": "images", "args": {"allow": ["registry.example/agents/"]}},
        {"name": "pod-security"},
    ]}}));
    site.kubectl("create priorityclass low --value=7").ok();
    site.create(&pool("default", "pool", 1, json!({}))).unwrap();
    let member = eventually(|| site.create(&pod("default", "p", json!({}))));
    assert_eq!((&member["spec"]["priority"], &member["spec"]["containers"][1]["name"]), (&json!(7), &json!("proxy")));

    let debug = format!("debug p --image={IMAGE}");
    for (line, said) in [
        ("scale sandboxpool pool --replicas=6", "spec.replicas: must be at most 5"),
        ("set image pod/p main=evil.example/a:1", "spec.containers[0].image"),
        (&format!("{debug} --profile=sysadmin"), "spec.ephemeralContainers[0].securityContext.privileged"),
        ("debug p --image=evil.example/a:1 --profile=baseline", "spec.ephemeralContainers[0].image"),
        (&format!("label pod p {POOL_LABEL}-"), "cannot leave its pool"),
        (
            r#"patch pod p --subresource=resize -p {"spec":{"containers":[{"name":"proxy","resources":{"limits":{"cpu":"9"}}}]}}"#,
            "in this sidecar",
        ),
    ] {
        holds(site.kubectl(line).failed(1), said).unwrap();
    }
    for labels in [json!({POOL_LABEL: null}), json!({POOL_LABEL: "other"}), json!(null)] {
        site.patch(&member, "/status", json!({"metadata": {"labels": labels}}))
            .unwrap_err()
            .is("InvalidSpec", "cannot leave its pool")
            .unwrap();
    }

    let before = site.replicas[0].metric("poolgate_requests_total");
    site.patch(&member, "/status", json!({"status": {"phase": "Running"}})).unwrap();
    assert_eq!(site.replicas[0].metric("poolgate_requests_total"), before);
    site.kubectl("scale sandboxpool pool --replicas=0").ok();
    site.kubectl("set image pod/p main=registry.example/agents/b:2").ok();
    site.kubectl(&format!("{debug} --profile=baseline")).ok();
    assert_eq!(site.get(&member).unwrap()["spec"]["ephemeralContainers"][0]["volumeMounts"][0]["mountPath"], "/v");
}

#[test]
fn objects_from_before_a_policy_are_found_by_scan_and_never_get_stuck() {
    let mut site = Install::helm(Cluster::reuse(&[]), json!({}));
    let held = |pool| with(pool, json!({"metadata": {"finalizers": ["example.com/hold"]}}));
    let old = held(pool("default", "old", 3, privileged()));
    let mistyped = held(pool("default", "mistyped", 3, json!({"image": 7})));
    let nested = (0..110).fold(json!(1), |inner, _| json!([inner]));
    let deep = held(pool("default", "deep", 3, json!({"x": nested})));
    for object in [&old, &mistyped, &deep, &pool("default", "good", 1, json!({})), &pod("default", "bad", privileged())]
    {
        site.create(object).unwrap();
    }

    let writes = site.writes(&["pods", "sandboxpools"]);
    let scan = poolgate(&["scan", "--kubeconfig", &site.kubeconfig()]);
    for expected in [
        "SandboxPool default/old: denied",
        "Pod default/bad: denied",
        "nested more than",
        "4 would be refused, of 4 pools and 1 pods",
    ] {
        holds(&scan.out, expected).unwrap();
    }
    assert_eq!((scan.code, site.writes(&["pods", "sandboxpools"])), (Some(1), writes));

    site = site.with_replicas(1);
    for pool in [&old, &mistyped, &deep] {
        assert_eq!(site.scale(pool, 4).unwrap_err().reason, "InvalidSpec");
        site.scale(pool, 1).unwrap();
        site.delete(pool).unwrap();
    }
    let worse = json!({"spec": {"template": {"spec": {"hostPID": true}}}});
    site.patch(&old, "", worse).unwrap_err().is("InvalidSpec", "hostPID").unwrap();
    for pool in [&old, &mistyped, &deep] {
        site.patch(pool, "", json!({"metadata": {"finalizers": null}})).unwrap();
        site.is_gone(pool).unwrap();
    }
    site.kubectl("delete --raw /apis/agents.navix.sh/v1alpha1/namespaces/default/sandboxpools").ok();
}

#[test]
fn one_refusal_tells_every_fault_and_reserves_nothing() {
    let plugins = json!([
        {"name": "pod-security"},
        {"name": "images", "args": {"allow": ["allowed.example"]}},
        {"name": "limit-range"},
        {"name": "preflight"},
        {"name": "quota"},
    ]);
    let site = Install::start(json!({"config": {"plugins": plugins}}));
    site.enforced_namespace("team", json!({}));
    let limits = json!({"spec": {"limits": [{"type": "Container", "max": {"cpu": 2}}]}});
    site.create(&with(object("v1", "LimitRange", "team", "r"), limits)).unwrap();
    let quota = site.create(&own("SandboxQuota", "", "q", json!({"hard": {"requests.cpu": 10}}))).unwrap();
    crate::quota::settled(&site, &quota, "requests.cpu", "0");

    let faulty = |replicas| {
        deployment("team", "web", replicas, with(privileged(), json!({"resources": {"limits": {"cpu": 3}}})))
    };
    let plugins_in = |refusal: Refusal| {
        let message = refusal.message.split_once("denied the request: ").map_or("", |(_, own)| own);
        (refusal.code, message.split(" | ").map(|part| part.split(": ").next().unwrap()).collect::<Vec<_>>().join(" "))
    };
    eventually(|| equal(plugins_in(site.refusal(&faulty(5))), (400, "pod-security images limit-range quota".into())));
    holds(site.refusal(&faulty(5)).message, "quota: 3 of 5 replicas fit").unwrap();

    let writes = site.writes(&["sandboxquotas"]);
    assert_eq!(plugins_in(site.create(&faulty(3)).unwrap_err()), (400, "pod-security images limit-range".into()));
    // A controller would take the words of a full quota as a reason to try again.
    let large = with(
        pod("team", "p", with(privileged(), cpu("2"))),
        json!({"spec": {"containers": Vec::from_iter((0..6).map(|index| {
            with(json!({"name": format!("c{index}"), "image": IMAGE}), with(privileged(), cpu("2")))
        }))}}),
    );
    for pod in [large, pod("team", "p", with(privileged(), cpu("2")))] {
        assert_eq!(plugins_in(site.create(&pod).unwrap_err()), (400, "pod-security images".into()));
    }
    assert_eq!(site.writes(&["sandboxquotas"]), writes);
}
