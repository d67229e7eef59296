//! Admissions as resources.

use serde_json::{Value, json};

use crate::support::*;

fn ready(site: &Cluster, admission: &Value) -> Value {
    site.get(admission).unwrap()["status"]["conditions"][0].clone()
}

fn config_map(namespace: &str) -> Value {
    object("v1", "ConfigMap", namespace, "c")
}

#[test]
fn the_three_examples_take_effect_and_go_within_five_seconds() {
    let site = Install::start(json!({}));
    site.namespace("other", json!({}));
    site.kubectl("apply -f examples/admissions").ok();
    let creator = |namespace| {
        site.dry_run(&config_map(namespace)).unwrap()["metadata"]["annotations"]["example.com/creator"].clone()
    };
    within(5, || equal(creator("default"), json!("admin")));
    assert!(creator("other").is_null());

    let role = with(
        object("rbac.authorization.k8s.io/v1", "ClusterRole", "", "r"),
        json!({"metadata": {"labels": {"example.com/protected": "true"}}}),
    );
    site.create(&role).unwrap();
    let widen = || {
        site.patch(&role, "?dryRun=All", json!({"rules": [{"apiGroups": ["*"], "resources": ["*"], "verbs": ["*"]}]}))
    };
    within(5, || {
        widen()
            .err()
            .unwrap_or_default()
            .is("Forbidden", "ClusterAdmission protect-roles: the rules of r are protected")
    });

    let subject = pool("default", "p", 0, json!({}));
    let warnings = || site.send("POST", &format!("{}?dryRun=All", collection(&subject)), &subject).warnings.concat();
    within(5, || holds(warnings(), "one of: research, platform"));
    site.patch(
        &own("JsonnetLibrary", "default", "teams", json!({})),
        "",
        json!({"spec": {"data": {"owners.json": "['edited']"}}}),
    )
    .unwrap();
    within(5, || holds(warnings(), "one of: edited"));
    site.kubectl("wait --for=condition=Ready admissions,clusteradmissions --all --timeout=5s").ok();

    let writes = || site.writes(&["admissions", "mutatingwebhookconfigurations", "validatingwebhookconfigurations"]);
    let before = writes();
    throughout(2, || equal(writes(), before));

    site.kubectl("delete -f examples/admissions").ok();
    for configuration in ["Mutating", "Validating"].map(Install::configuration) {
        within(5, || equal(site.get(&configuration).unwrap()["webhooks"].to_string().contains("/dynamic"), false));
    }
    within(5, widen);
    eventually(|| equal(site.replicas[0].ops("/metrics").body.contains("record-creator"), false));
}

#[test]
fn a_bad_admission_says_why_and_holds_up_no_other() {
    let site = Install::start(json!({}));
    let deny = |name: &str, settings| {
        with(admission("default", name, false, "a.denied('bad')"), json!({"spec": {"webhookConfiguration": settings}}))
    };
    let condition = json!({"name": "c", "expression": "true"});
    let bad = [
        (admission("default", "syntax", false, "a.denied(;"), "line 2, column 10"),
        (deny("rule", json!({"rules": [{"operations": ["SHOUT"]}]})), "SHOUT"),
        (deny("cel", json!({"matchConditions": [{"name": "c", "expression": "1 +"}]})), "compilation failed"),
        (deny("twice", json!({"matchConditions": [condition, condition]})), "uplicate"),
        (deny(&"long.".repeat(50)[..249], json!({})), "253"),
        (admission("kube-system", "excluded", false, "a.denied('bad')"), "kube-system"),
    ];
    bad.iter().for_each(|(admission, _)| drop(site.create(admission).unwrap()));
    let good = site.create(&admission("default", "good", false, "a.denied('good')")).unwrap();
    within(5, || site.dry_run(&config_map("default")).err().unwrap_or_default().is("Forbidden", "default/good: good"));
    for (admission, said) in &bad {
        eventually(|| {
            equal(&ready(&site, admission)["status"], &json!("False"))
                .and(holds(text(&ready(&site, admission)["message"]), said))
        });
    }
    eventually(|| holds(site.events("TemplateError"), "Admission syntax: template, line 2, column 10"));
    site.create(&pool("default", "p", 1, privileged())).unwrap_err().is("InvalidSpec", "privileged").unwrap();

    // A typo in a policy that is in force is refused. One that is broken already can be edited and deleted.
    let typo = json!({"spec": {"template": "{"}});
    site.patch(&good, "", typo.clone()).unwrap_err().is("InvalidSpec", "spec.template: ").unwrap();
    site.patch(&bad[0].0, "", typo).unwrap();
    site.delete(&bad[0].0).unwrap();

    // A fault that shows only when it runs must not switch the policy off.
    site.patch(&good, "", json!({"spec": {"template": "import 'absent/main.libsonnet'"}})).unwrap();
    eventually(|| site.dry_run(&config_map("default")).unwrap_err().is("InternalError", "absent/main.libsonnet"));
}

#[test]
fn a_cluster_that_denies_everything_can_restart_and_be_set_free() {
    let mut site = Install::start(json!({}));
    let everything =
        json!({"rules": [{"apiGroups": ["*"], "apiVersions": ["*"], "operations": ["*"], "resources": ["*/*"]}]});
    let deny_all = |namespace| {
        with(
            admission(namespace, "deny-all", false, "a.denied('no')"),
            json!({"spec": {"webhookConfiguration": everything}}),
        )
    };
    for admission in [deny_all("default"), deny_all("")] {
        site.create(&admission).unwrap();
        eventually(|| equal(&ready(&site, &admission)["status"], &json!("True")));
    }
    let is_denied = |site: &Install| {
        site.dry_run(&object("v1", "Namespace", "", "n")).err().unwrap_or_default().is("Forbidden", "deny-all")
    };
    eventually(|| is_denied(&site));

    site.kill(0);
    site.delete(&object("v1", "Secret", HOME, "poolgate-tls")).unwrap();
    site.dry_run(&config_map("kube-system")).unwrap();
    site.add_replicas(1);
    eventually(|| is_denied(&site));

    site.delete(&deny_all("")).unwrap();
    within(5, || site.delete(&deny_all("default")));
    within(5, || site.dry_run(&config_map("default")));
}

#[test]
fn a_patch_applies_exactly_when_the_api_server_would_apply_it() {
    let site = Install::start(json!({}));
    let subject = with(config_map("default"), json!({"metadata": {"finalizers": ["a/a", "a/b"]}, "data": {"k": "v"}}));
    let stored = site.create(&with(subject.clone(), json!({"metadata": {"name": "stored"}}))).unwrap();
    let from_annotation = "a.patched('', std.parseJson(a.admissionRequest().object.metadata.annotations.patch))";
    site.create(&admission("default", "patch", true, from_annotation)).unwrap();
    eventually(|| site.dry_run(&subject).err().ok_or("not in force yet"));

    let mut outcomes = Vec::new();
    for op in ["add", "remove", "replace", "test", "copy", "move"] {
        let indices = ["0", "2", "3", "-1", "-2", "-3", "-4", "-", "01", "x"]
            .map(|index| format!("/metadata/finalizers/{index}"));
        for place in indices.iter().map(String::as_str).chain(["/data/k", "/data/absent", "/absent/k", "/data/k/x"]) {
            let patch = match op {
                "copy" | "move" => json!([{"op": op, "from": place, "path": "/data/copy"}]),
                "test" if place.ends_with("absent") => json!([{"op": op, "path": place, "value": null}]),
                _ => json!([{"op": op, "path": place, "value": if op == "test" { "a/b" } else { "a/c" }}]),
            };
            // The API server applies a PATCH with the same library as a webhook's answer.
            let line = format!(
                "patch configmap {} --dry-run=server --type=json -o=json -p={patch}",
                text(&stored["metadata"]["name"])
            );
            let expected = serde_json::from_str::<Value>(&site.kubectl(&line).out).ok();
            let asking = with(subject.clone(), json!({"metadata": {"annotations": {"patch": patch.to_string()}}}));
            match (site.dry_run(&asking), &expected) {
                (Ok(got), Some(expected)) => {
                    assert_eq!(
                        (&got["data"], &got["metadata"]["finalizers"]),
                        (&expected["data"], &expected["metadata"]["finalizers"])
                    );
                }
                (Err(refusal), None) => refusal.is("InternalError", "default/patch: the patch does not apply").unwrap(),
                (got, _) => panic!("{patch}: {got:?}, but the API server gives {expected:?}"),
            }
            outcomes.push(expected.is_some());
        }
    }
    assert!(outcomes.contains(&true) && outcomes.contains(&false));
}

#[test]
fn an_admission_in_force_stays_so_however_many_others_come() {
    let mut site = Install::start(json!({}));
    site.namespace("zoo", json!({}));
    let policy = site.create(&admission("zoo", "deny", false, "a.denied('no')")).unwrap();
    let is_denied =
        |site: &Install| site.dry_run(&config_map("zoo")).err().unwrap_or_default().is("Forbidden", "zoo/deny");
    eventually(|| is_denied(&site));

    let padding: Value = (0..190).map(|index| format!("{index:063}")).collect();
    let selector = json!({"matchExpressions": [{"key": "a", "operator": "In", "values": padding}]});
    let large = |namespace: &str, index: usize| {
        let small = admission(namespace, &format!("a{index}"), false, "a.allowed()");
        with(small, json!({"spec": {"webhookConfiguration": {"objectSelector": selector}}}))
    };
    for namespace in (0..7).map(|index| format!("a{index}")) {
        site.namespace(&namespace, json!({}));
        (0..8).for_each(|index| drop(site.create(&large(&namespace, index)).unwrap()));
    }
    site.namespace("b", json!({}));
    (0..8).for_each(|index| drop(site.create(&admission("b", &format!("a{index}"), false, "a.allowed()")).unwrap()));
    let reasons = |site: &Install| {
        let all = site.list(&own("Admission", "", "", json!({})));
        all.iter().map(|own| text(&own["status"]["conditions"][0]["reason"]).to_owned()).collect::<Vec<_>>()
    };
    eventually(|| equal(reasons(&site).contains(&String::new()), false));
    assert!(reasons(&site).contains(&"TooManyAdmissions".into()));
    is_denied(&site).unwrap();

    // An edit with no room leaves the old entry, a new leader leaves it too, and the cluster's admin still has room.
    site.patch(&policy, "", json!({"spec": {"webhookConfiguration": {"objectSelector": selector}}})).unwrap();
    eventually(|| equal(&ready(&site, &policy)["reason"], &json!("TooManyAdmissions")));
    site.stop(0);
    site.add_replicas(1);
    let late = site.create(&large("", 0)).unwrap();
    eventually(|| equal(&ready(&site, &late)["reason"], &json!("Registered")));
    throughout(2, || is_denied(&site));
}
