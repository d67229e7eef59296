//! A bad quota, a bad pool or a bad network harms only what it touches.

use std::{fs, process::Command};

use serde_json::{Value, json};

use crate::support::*;

fn quota(team: &str, hard: Value) -> Value {
    own("SandboxQuota", "", team, json!({"namespaceSelector": {"matchLabels": {"team": team}}, "hard": hard}))
}

fn teams(values: Value) -> Install {
    teams_on(Cluster::reuse(&[]), values)
}

fn teams_on(cluster: Cluster, values: Value) -> Install {
    let site = Install::helm(cluster, with(json!({"extraArgs": []}), values));
    ["a", "b"].iter().for_each(|team| site.namespace(team, json!({"team": team})));
    site
}

fn summary(site: &Cluster, quota: &Value) -> String {
    text(&site.get(quota).unwrap()["status"]["summary"]).to_owned()
}

#[test]
fn a_quota_that_cannot_be_read_is_refused_and_if_stored_blocks_only_what_it_may_select() {
    let site = teams_on(Cluster::start(&[]), json!({})).with_replicas(1);
    let expression = |expression| json!({"poolSelector": {"matchExpressions": [expression]}});
    let faults = [
        (expression(json!({"key": "k", "operator": "In"})), "In and NotIn need values"),
        (expression(json!({"key": "k", "operator": "Exists", "values": ["v"]})), "In and NotIn need values"),
        (json!({"hard": {"memory": "10Ei"}}), "10Ei"),
        (json!({"hard": {"memory": "1e30"}}), "1e30"),
    ];
    let bad = |spec: &Value| with(quota("a", json!({"replicas": 10})), json!({"spec": spec}));
    for (spec, said) in &faults {
        site.dry_run(&bad(spec)).unwrap_err().is("Invalid", said).unwrap();
    }
    for amount in [
        "8Ei",
        "8191Pi",
        "9E",
        "1e18",
        "1E18",
        "1E+3",
        "2e5",
        "3e9",
        "4E12",
        "5e15",
        "1T",
        "9223372036854775807",
        "1.5Gi",
        ".5",
        "100m",
        "1e-3",
        "+2k",
        "007",
    ] {
        site.dry_run(&quota("a", json!({"memory": amount}))).unwrap();
    }

    // Each is stored under a schema that checks less, as an earlier release's did. Then the CRD is upgraded.
    let mut crd = site
        .get(&object("apiextensions.k8s.io/v1", "CustomResourceDefinition", "", "sandboxquotas.poolgate.dev"))
        .unwrap();
    let strict = crd["spec"].clone();
    crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["spec"] =
        json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true});
    let good = site.create(&quota("b", json!({"replicas": 10}))).unwrap();
    for (index, (spec, said)) in faults.iter().enumerate() {
        site.patch(&crd, "", json!({"spec": crd["spec"]})).unwrap();
        let stored = eventually(|| site.create(&bad(spec)));
        site.patch(&crd, "", json!({"spec": strict})).unwrap();
        eventually(|| site.dry_run(&bad(spec)).unwrap_err().is("Invalid", said));
        site.patch(&stored, "/status", json!({"status": null})).unwrap();
        eventually(|| holds(summary(&site, &stored), said));
        let ready = site.get(&stored).unwrap()["status"]["conditions"][0].take();
        assert_eq!((&ready["status"], &ready["reason"]), (&json!("False"), &json!("InvalidSpec")));

        let name = format!("p{index}");
        site.create(&pool("a", &name, 1, json!({})))
            .unwrap_err()
            .is("InternalError", "SandboxQuota a cannot be read")
            .unwrap();
        site.create(&pool("b", &name, 1, json!({}))).unwrap();
        eventually(|| equal(summary(&site, &good), format!("replicas: {}/10", index + 1)));

        site.patch(&stored, "", json!({"spec": {"poolSelector": null, "hard": {"memory": null}}})).unwrap();
        eventually(|| equal(summary(&site, &stored), "replicas: 0/10"));
        assert_eq!(site.get(&stored).unwrap()["status"]["conditions"][0]["status"], "True");
        site.delete(&stored).unwrap();
    }
}

#[test]
fn a_creation_whose_name_is_taken_gives_its_room_back_unless_a_tenant_could_be_holding_it() {
    let site = teams(json!({"extraArgs": ["--reservation-ttl=10m"]})).with_replicas(1);
    site.create(&admission("b", "slow", false, "a.allowed()")).unwrap();
    let quotas = ["a", "b"].map(|team| {
        let limit = site.create(&quota(team, json!({"requests.cpu": 10}))).unwrap();
        eventually(|| equal(summary(&site, &limit), "requests.cpu: 0/10"));
        site.create(&pool(team, "p", 5, cpu("1"))).unwrap();
        eventually(|| equal(summary(&site, &limit), "requests.cpu: 5/10"));
        limit
    });
    for team in ["b", "a"] {
        assert_eq!(site.create(&pool(team, "p", 5, cpu("1"))).unwrap_err().reason, "AlreadyExists");
    }
    eventually(|| site.create(&pool("a", "second", 5, cpu("1"))));
    eventually(|| equal(summary(&site, &quotas[0]), "requests.cpu: 10/10"));

    assert_eq!(summary(&site, &quotas[1]), "requests.cpu: 5/10 (+5 reserved)");
    let refusal = site.create(&pool("b", "second", 1, cpu("1"))).unwrap_err();
    refusal.is("InsufficientResources", "10 of 10 used (5 of that reserved for requests").unwrap();
    let too_dear = site.create(&pool("b", "second", 1, cpu("6"))).unwrap_err();
    too_dear.is("InsufficientResources", "5 of 10 used, each replica needs 6").unwrap();
}

#[test]
fn a_ledger_that_cannot_be_written_holds_up_no_other_quota() {
    let site = teams(json!({"extraArgs": ["--reservation-ttl=10m"]})).with_replicas(1);
    let stuck = site.create(&quota("a", json!({"replicas": "1M"}))).unwrap();
    let other = site.create(&quota("b", json!({"replicas": 1}))).unwrap();
    site.create(&pool("b", "fills", 1, json!({}))).unwrap();
    site.create(&pool("a", "first", 1, json!({}))).unwrap();
    eventually(|| equal(summary(&site, &stuck), "replicas: 1/1M"));

    // The API server refuses each write of one ledger, as it does at etcd's limit.
    let rules = json!([{"apiGroups": ["poolgate.dev"], "apiVersions": ["*"], "operations": ["UPDATE"], "resources": ["sandboxquotas/status"]}]);
    let policy = |kind, spec| with(object("admissionregistration.k8s.io/v1", kind, "", "stuck"), json!({"spec": spec}));
    let validations = json!([{"expression": "object.metadata.name != 'a'", "reason": "RequestEntityTooLarge"}]);
    site.create(&policy(
        "ValidatingAdmissionPolicy",
        json!({"matchConstraints": {"resourceRules": rules}, "validations": validations}),
    ))
    .unwrap();
    let binding =
        policy("ValidatingAdmissionPolicyBinding", json!({"policyName": "stuck", "validationActions": ["Deny"]}));
    site.create(&binding).unwrap();
    eventually(|| site.patch(&stuck, "/status?dryRun=All", json!({})).err().ok_or("not in force yet"));
    site.patch(&other, "", json!({"spec": {"hard": {"replicas": 6}}})).unwrap();
    std::thread::scope(|scope| {
        let waiting = scope.spawn(|| site.create(&pool("a", "p", 1, json!({}))));
        eventually(|| holds(site.replicas[0].log(), "cannot write the quota ledger"));
        let results = in_parallel(40, 0..40, |index| site.create(&pool("b", &format!("p{index}"), 1, json!({}))));
        let refusals: Vec<_> = results.into_iter().filter_map(Result::err).collect();
        refusals.iter().try_for_each(|refusal| refusal.is("InsufficientResources", "0 of 1 replicas fit")).unwrap();
        assert_eq!(refusals.len(), 35);
        waiting.join().unwrap().unwrap_err().is("InternalError", "could not be written in time").unwrap();
    });
    site.delete(&binding).unwrap();
    eventually(|| site.create(&pool("a", "p", 1, json!({}))));
}

#[test]
fn a_pool_that_cannot_be_priced_or_parsed_is_not_free_and_the_others_are_counted() {
    let sidecar = json!({"containers": [with(json!({"name": "s", "image": IMAGE}), cpu("1"))]});
    let plugins =
        json!([{"name": "puppet", "args": {"watch": true}}, {"name": "sidecar", "args": sidecar}, {"name": "quota"}]);
    let mut site = teams(json!({"config": {"plugins": plugins}}));
    site.program = puppet().into();
    let annotated = |name, annotations: Value| {
        with(pool("a", name, 1, cpu("1")), json!({"spec": {"template": {"metadata": {"annotations": annotations}}}}))
    };
    site.create(&annotated("hangs", json!({"hang": ""}))).unwrap();
    site.create(&annotated("fails", json!({"fail-while": site.kubeconfig()}))).unwrap();
    let padded = site.create(&pool("a", "padded", 1, with(cpu("1"), json!({"args": vec![""; 200_000]})))).unwrap();
    let mut widgets = object("apiextensions.k8s.io/v1", "CustomResourceDefinition", "", "widgets.example.com");
    let version = |name, storage| json!({"name": name, "served": true, "storage": storage, "schema": {"openAPIV3Schema": {"type": "object"}}});
    let names = json!({"kind": "Widget", "plural": "widgets"});
    widgets["spec"] = json!({"group": "example.com", "scope": "Namespaced", "names": names, "versions": [version("v1alpha1", true), version("v1beta1", false)]});
    site.create(&widgets).unwrap();
    eventually(|| site.create(&object("example.com/v1alpha1", "Widget", "a", "w")));
    site.kubectl("create clusterrole widgets --verb=get,list,watch --resource=widgets.example.com").ok();
    site.kubectl("create clusterrolebinding widgets --clusterrole=widgets --serviceaccount=poolgate-system:poolgate")
        .ok();
    site.await_rbac();
    let site = site.with_replicas(1);

    let limit = site.create(&quota("a", json!({"requests.cpu": 10}))).unwrap();
    eventually(|| equal(summary(&site, &limit), "requests.cpu: 6/10"));
    site.create(&pool("a", "sound", 3, cpu("1")))
        .unwrap_err()
        .is("InsufficientResources", "2 of 3 replicas fit")
        .unwrap();
    site.patch(&padded, "", json!({"metadata": {"annotations": {"a": "b"}}})).unwrap();
    site.scale(&padded, 2).unwrap_err().is("InvalidSpec", "past 200000 values").unwrap();
    site.scale(&padded, 0).unwrap();
    eventually(|| equal(summary(&site, &limit), "requests.cpu: 4/10"));
    site.delete(&padded).unwrap();

    // One version is watched, and the other is asked for.
    let asking = annotated("asks", json!({"widget": "w"}));
    let warnings = site.send("POST", &format!("{}?dryRun=All", collection(&asking)), &asking).warnings.concat();
    holds(warnings, "example.com/v1beta1").unwrap();
}

#[test]
fn a_watch_that_is_cut_resumes_and_does_not_list_again() {
    let mut site = teams(json!({}));
    let path = site.relay_api();
    let site = site.with_replicas(1);
    let server = &site.replicas[0];
    let lists = || site.metric("apiserver_request_total", &["resource=\"nodes\"", "verb=\"LIST\""]);
    let before = lists();

    path.remove(&site.address);
    path.cut();
    eventually(|| equal(server.try_metric("poolgate_watch_errors_total{kind=\"Node\"")? > 1.0, true));
    site.create(&node("n", json!({"cpu": 1}))).unwrap();
    path.add(&site.address, None);
    eventually(|| equal(server.metric("poolgate_cache_objects{kind=\"Node\""), 1.0));
    assert!(before > 0.0);
    assert_eq!(lists(), before);
}

#[test]
fn commands_reach_a_cluster_through_the_proxies_that_kubectl_would_use() {
    let site = teams(json!({}));
    let proxy = Proxy::to(&site.address);
    let direct = fs::read_to_string(site.kubeconfig()).unwrap();
    let server = format!("server: https://{}", site.address);
    // A name that is not loopback's. Only the proxy sees it, and leads it to the test's own API server.
    let named = direct.replace(&server, "server: https://cluster.invalid\n      tls-server-name: 127.0.0.1");
    let with_url = direct.replace(&server, &format!("{server}\n      proxy-url: http://user:secret@{}", proxy.address));
    for (kubeconfig, https_proxy, no_proxy, expected) in [
        (&direct, format!("http://{}", proxy.address), "", ""),
        (&direct, format!("http://{}", proxy.address), ",127.0.0.1", ""),
        (&named, proxy.address.clone(), "localhost,", "connect cluster.invalid:443"),
        (&with_url, String::new(), "*", "proxy-authorization: basic"),
    ] {
        for command in ["scan", "unregister"] {
            let mut run = Command::new(BINARY);
            run.env_clear().env("HTTPS_PROXY", &https_proxy).env("NO_PROXY", no_proxy);
            Ran::of(run.args([command, "--kubeconfig", &site.file(kubeconfig)])).ok();
            let requests = proxy.take_requests();
            assert!(requests.contains(expected) && requests.is_empty() == expected.is_empty(), "{requests}");
        }
    }
}

#[test]
fn a_pod_with_an_old_annotation_is_stored_with_its_default_profiles() {
    let profiles = json!({"seccompProfile": {"type": "RuntimeDefault"}, "appArmorProfile": {"type": "RuntimeDefault"}});
    let defaults = json!({"name": "defaults", "args": {"pod": {"spec": {"securityContext": profiles}}}});
    let site = teams(json!({"config": {"plugins": [defaults]}})).with_replicas(1);
    for (key, value) in [
        ("seccomp.security.alpha.kubernetes.io/pod", "unconfined"),
        ("seccomp.security.alpha.kubernetes.io/pod", "runtime/default"),
        ("container.seccomp.security.alpha.kubernetes.io/main", "unconfined"),
        ("container.apparmor.security.beta.kubernetes.io/main", ""),
        ("container.apparmor.security.beta.kubernetes.io/main", "localhost/own"),
    ] {
        let given = with(pod("a", "p", json!({})), json!({"metadata": {"annotations": {key: value}}}));
        eventually(|| equal(&site.dry_run(&given).unwrap()["spec"]["securityContext"], &profiles));
    }
}
