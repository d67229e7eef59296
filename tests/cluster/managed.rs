//! ManagedResources.

use serde_json::{Value, json};

use crate::support::*;

/// The account `default` of the namespace `default` may do anything to its ConfigMaps, and no more.
fn start() -> Install {
    let site = Install::start(json!({"controllers": {"managedResources": {"enabled": true}}}));
    site.kubectl("create role maps --verb=* --resource=configmaps").ok();
    site.kubectl("create rolebinding maps --role=maps --serviceaccount=default:default").ok();
    eventually(|| {
        equal(site.kubectl("auth can-i create configmaps --as=system:serviceaccount:default:default").code, Some(0))
    });
    site
}

/// In `body`, `l` is the library and `map(name, value)` makes a ConfigMap.
fn resource(name: &str, body: &str, spec: Value) -> Value {
    let prelude = "local l = import 'espejote.libsonnet'; \
        local map(name, value='v') = {apiVersion: 'v1', kind: 'ConfigMap', metadata: {name: name}, data: {k: std.toString(value)}};";
    own("ManagedResource", "default", name, with(spec, json!({"template": format!("{prelude}\n{body}")})))
}

fn map(name: &str) -> Value {
    object("v1", "ConfigMap", "default", name)
}

fn has(site: &Cluster, name: &str, value: &str) -> Result<(), String> {
    equal(text(&site.get(&map(name)).unwrap_or_default()["data"]["k"]), value)
}

fn ends_in(site: &Cluster, resource: &Value, status: &str, part: &str) {
    eventually(|| {
        let live = site.get(resource).unwrap()["status"].take();
        equal(text(&live["status"]), status).and(holds(text(&live["conditions"][0]["message"]), part))
    });
}

fn maps(selection: Value) -> Value {
    with(json!({"apiVersion": "v1", "kind": "ConfigMap"}), selection)
}

#[test]
fn the_example_follows_pools_within_two_seconds_and_render_agrees() {
    take_machine(Share::Whole);
    let site = start();
    site.kubectl("apply -f examples/managed").ok();
    site.kubectl("wait --for=condition=Ready -n poolgate-system managedresource/isolate-pools").ok();
    let subject = pool("default", "p", 1, json!({}));
    let policy = object("networking.k8s.io/v1", "NetworkPolicy", "default", "isolate-p");
    site.create(&subject).unwrap();
    assert_eq!(within(2, || site.get(&policy))["spec"]["podSelector"]["matchLabels"][POOL_LABEL], "p");
    site.delete(&policy).unwrap();
    within(2, || site.get(&policy));

    let file = "examples/managed/network-policy.yaml";
    let saved = site.path("input.yaml");
    let live = poolgate(&["render", file, "--kubeconfig", &site.kubeconfig(), "--save-input", &saved]).ok();
    assert_eq!(
        (live.matches("name: isolate-p\n").count(), &poolgate(&["render", file, "--input", &saved]).ok()),
        (3, &live)
    );

    site.delete(&subject).unwrap();
    within(2, || site.is_gone(&policy));
}

#[test]
fn each_failure_has_its_type_and_changes_nothing_that_it_may_not() {
    let site = start();
    let secrets = |timeout| json!({"context": [{"name": "s", "resource": {"apiVersion": "v1", "kind": "Secret"}}], "cacheSyncTimeout": timeout});
    let cases = [
        (
            resource("account", "map('never')", json!({"serviceAccountRef": {"name": "absent"}})),
            "ServiceAccountError",
            "not found",
        ),
        (resource("waiting", "map('never')", secrets("1h")), "WaitingForCacheSync", "secrets"),
        (
            resource("sync", "map('never')", secrets("1s")),
            "DependencyConfigurationError",
            "cannot list resource \"secrets\"",
        ),
        (
            resource(
                "kind",
                "map('never')",
                json!({"context": [{"name": "x", "resource": {"apiVersion": "a/v1", "kind": "X"}}]}),
            ),
            "ControllerInstantiationError",
            "no kind",
        ),
        (
            resource(
                "trigger",
                "map('never')",
                json!({"triggers": [{"name": "t", "watchContextResource": {"name": "x"}}]}),
            ),
            "ControllerInstantiationError",
            "no entry",
        ),
        (resource("template", "[map('never'), error 'oops']", json!({})), "TemplateError", "oops"),
        (resource("return", "[map('never'), 7]", json!({})), "TemplateReturnError", "result[1]"),
        (resource("strict", "map('never') {typo: 1}", json!({})), "ApplyError", "typo"),
        // poolgate itself may do this one.
        (
            resource(
                "reach",
                "l.markForDelete({apiVersion: 'admissionregistration.k8s.io/v1', kind: 'ValidatingWebhookConfiguration', metadata: {name: 'poolgate'}})",
                json!({}),
            ),
            "ApplyError",
            "system:serviceaccount:default:default",
        ),
        (
            resource(
                "abort",
                "[l.applyGroup([map('before'), [map('x') {metadata+: {namespace: 'kube-public'}}, map('never')], map('never')], 'Abort'), map('after')]",
                json!({}),
            ),
            "ApplyError",
            "forbidden",
        ),
    ];
    let configuration = site.get(&Install::configuration("Validating")).unwrap();
    cases.iter().for_each(|(resource, ..)| drop(site.create(resource).unwrap()));
    cases.iter().for_each(|(resource, status, part)| ends_in(&site, resource, status, part));
    site.is_gone(&map("never")).and(has(&site, "before", "v")).and(has(&site, "after", "v")).unwrap();
    assert_eq!(site.get(&configuration).unwrap()["metadata"]["uid"], configuration["metadata"]["uid"]);
    holds(site.events("TemplateError"), "ManagedResource template: template, line 2")
        .and(equal(site.events("WaitingForCacheSync"), ""))
        .unwrap();
    assert!(site.replicas[0].metric("poolgate_managed_resource_errors_total{type=\"ApplyError\"") >= 3.0);

    let grant = |verb: &str| {
        site.kubectl(&format!("create role {verb} --verb={verb} --resource=secrets")).ok();
        site.kubectl(&format!("create rolebinding {verb} --role={verb} --serviceaccount=default:default")).ok();
    };
    grant("list");
    ends_in(&site, &cases[2].0, "DependencyConfigurationError", "cannot watch resource \"secrets\"");
    // Longer than two back-offs of a watch: a new listing would succeed, and clear the error.
    throughout(7, || equal(text(&site.get(&cases[2].0).unwrap()["status"]["status"]), "DependencyConfigurationError"));
    grant("watch");
    ends_in(&site, &cases[2].0, "Ready", "");
}

#[test]
fn every_trigger_renders_with_its_name_and_its_object() {
    let site = start();
    let inputs = maps(json!({"labelSelector": {"matchLabels": {"in": "yes"}}, "ignoreNames": ["ignored"]}));
    let triggers = json!([
        {"name": "tick", "interval": "300ms"},
        {"name": "one", "watchResource": maps(json!({"name": "single"}))},
        {"name": "many", "watchContextResource": {"name": "inputs"}},
    ]);
    let body = "local data = l.triggerData(); \
        if l.triggerName() == null then map('full', import 'lib/k') \
        else if data == null then map(l.triggerName()) \
        else if data.resourceEvent.name == 'poison' then error 'poisoned' \
        else map(l.triggerName(), [data.resourceEvent.name, data.resource != null, [o.kind + std.objectHas(o.metadata, 'managedFields') for o in l.context().inputs]])";
    let library = site.create(&own("JsonnetLibrary", "default", "lib", json!({"data": {"k": "1"}}))).unwrap();
    site.create(&resource(
        "r",
        body,
        json!({"context": [{"name": "inputs", "resource": inputs}], "triggers": triggers}),
    ))
    .unwrap();
    eventually(|| has(&site, "full", "1"));
    site.patch(&library, "", json!({"spec": {"data": {"k": "2"}}})).unwrap();
    eventually(|| has(&site, "full", "2"));
    for _ in 0..2 {
        eventually(|| site.delete(&map("tick")));
    }

    let input = |name| with(map(name), json!({"metadata": {"labels": {"in": "yes"}}, "data": {"a": "b"}}));
    ["ignored", "a"].iter().for_each(|name| drop(site.create(&input(name)).unwrap()));
    eventually(|| has(&site, "many", r#"["a", true, ["ConfigMapfalse"]]"#));
    site.delete(&input("a")).unwrap();
    eventually(|| has(&site, "many", r#"["a", false, [ ]]"#));
    site.create(&map("single")).unwrap();
    eventually(|| has(&site, "one", r#"["single", true, [ ]]"#));
    site.create(&input("poison")).unwrap();
    eventually(|| holds(site.events("TemplateError"), "ConfigMap poison: ManagedResource default/r"));
}

#[test]
fn force_field_managers_and_preconditions_are_honoured() {
    let site = start();
    ["taken", "kept"]
        .iter()
        .for_each(|name| drop(site.create(&with(map(name), json!({"data": {"k": "theirs"}}))).unwrap()));
    let subject = site.create(&resource("r", "map('taken')", json!({}))).unwrap();
    ends_in(&site, &subject, "ApplyError", "conflict");
    has(&site, "taken", "theirs").unwrap();

    let body = "[map('taken'), l.applyOptions(map('a'), fieldManagerSuffix=':x'), l.applyOptions(map('b'), fieldManager='mine'), l.markForDelete(map('absent'))]";
    site.patch(&subject, "", resource("r", body, json!({"applyOptions": {"force": true}}))).unwrap();
    ends_in(&site, &subject, "Ready", "");
    let manager = |name| site.get(&map(name)).unwrap()["metadata"]["managedFields"][0]["manager"].clone();
    assert_eq!([manager("a"), manager("b")], [json!("managed-resource:r:x"), json!("mine")]);
    has(&site, "taken", "v").unwrap();

    site.patch(
        &subject,
        "",
        resource("r", "[l.markForDelete(map('kept'), preconditionUID='other'), l.markForDelete(map('a'))]", json!({})),
    )
    .unwrap();
    ends_in(&site, &subject, "ApplyError", "recondition");
    has(&site, "kept", "theirs").and(site.is_gone(&map("a"))).unwrap();
}

#[test]
fn many_that_watch_their_own_output_settle_and_leave_nothing_behind() {
    let site = start();
    let watches = || site.metric("apiserver_longrunning_requests", &["resource=\"configmaps\"", "verb=\"WATCH\""]);
    let server = &site.replicas[0];
    let watches_before = watches();
    let tasks_before = server.metric("poolgate_background_tasks");
    let count: u32 = amount(40, 200);
    let resources = in_parallel(4, 0..count, |index| {
        let name = format!("r{index}");
        site.create(&resource(
            &name,
            &format!("map('{name}')"),
            json!({"triggers": [{"name": "own", "watchResource": maps(json!({"name": name}))}]}),
        ))
        .unwrap()
    });
    eventually(|| {
        equal(server.ops("/metrics").body.matches("status=\"Ready\"} 1").count(), count as usize)
            .and(equal(watches() - watches_before, f64::from(count)))
    });
    let renders = || server.metric("poolgate_reconciles_total{controller=\"managed-resources\"");
    eventually(|| equal(renders(), f64::from(2 * count)));
    throughout(3, || equal(renders(), f64::from(2 * count)));

    in_parallel(4, &resources, |resource| site.delete(resource).unwrap());
    eventually(|| {
        equal(watches(), watches_before).and(equal(server.try_metric("poolgate_managed_resource_status").ok(), None))
    });
    // Idle connections to the API server each have a task, until the client's pool lets them go after 90 s.
    let idle = amount(f64::from(count) / 2.0, 3.0);
    within(150, || {
        Some(server.metric("poolgate_background_tasks"))
            .filter(|tasks| *tasks <= tasks_before + idle)
            .ok_or("tasks are left")
    });
}
