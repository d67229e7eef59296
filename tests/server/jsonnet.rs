//! Jsonnet admissions from files, and the cage that they run in.

use std::{
    sync::atomic::{AtomicBool, Ordering},
    thread,
};

use serde_json::{Value, json};

use crate::{commands::on_file, support::*};

fn serve(objects: &[Value]) -> Server {
    Server::with("plugins: [{name: pod-security}]", &documents(objects))
}

fn ask(server: &Server, namespace: &str, admission: &str, name: &str) -> Value {
    server.review(&format!("/dynamic/{namespace}/{admission}"), &creation(&object("v1", "ConfigMap", namespace, name)))
}

fn error(response: &Value) -> &str {
    assert_eq!(response["status"]["reason"], "InternalError", "{response}");
    text(&response["status"]["message"])
}

const ADD_DATA: &str = "a.patched('', a.assertPatch([a.jsonPatchOp('add', '/data', {k: 'v'})]))";

#[test]
fn verdicts_follow_the_mode_and_the_failure_policy() {
    let set = |name, body, spec| with(admission("t", name, true, body), json!({"spec": spec}));
    let server = serve(&[
        admission("t", "patch", true, ADD_DATA),
        admission("t", "validating", false, ADD_DATA),
        admission("t", "deny", false, "a.denied('no', warnings=['mind'])"),
        set("warn", "a.denied('no')", json!({"mode": "warn"})),
        set("audit", ADD_DATA, json!({"mode": "audit"})),
        set("ignore", "error 'oops'", json!({"webhookConfiguration": {"failurePolicy": "Ignore"}})),
    ]);
    assert_eq!(
        patch_of(&ask(&server, "t", "patch", "c")),
        json!([{"op": "add", "path": "/data", "value": {"k": "v"}}])
    );
    let denied = ask(&server, "t", "deny", "c");
    assert_eq!(
        denied["status"],
        json!({"status": "Failure", "code": 403, "reason": "Forbidden", "message": "Admission t/deny: no"})
    );
    assert_eq!(denied["warnings"], json!(["Admission t/deny: mind"]));
    for (name, said) in [
        ("validating", "patch is dropped"),
        ("warn", "t/warn: no"),
        ("audit", "would apply"),
        ("ignore", "line 2, column 1: oops"),
    ] {
        let response = ask(&server, "t", name, "c");
        assert!(response["allowed"] == true && response["patch"].is_null(), "{response}");
        assert_eq!(response["warnings"].is_null(), name == "audit");
        holds(response.to_string(), said).unwrap();
    }
    assert_eq!(server.metric("poolgate_admission_requests_total{admission=\"t/deny\",result=\"denied\""), 1.0);
}

#[test]
fn what_goes_wrong_is_an_error_that_names_the_admission() {
    let cases = [
        ("a.patched('', [a.jsonPatchOp('remove', '/absent')])", "the patch does not apply"),
        ("a.patched('', [a.jsonPatchOp('delete', '/a')])", "line 2, column 16: unknown patch op delete"),
        ("a.admissionRequest().nope", "line 2, column 1: the object has no field \"nope\""),
        ("{allowed: 'yes'}", "result cannot be used"),
        ("importstr '/etc/hostname'", "cannot import \"/etc/hostname\""),
        ("import 'secret/k'", "no JsonnetLibrary secret in the namespace t"),
        ("std.extVar('HOME')", "unknown ext var"),
        ("local f(x) = 1 + f(x); f(1)", "stack overflow"),
        ("a.denied(std.repeat('x', 2000000))", "larger than 1 MiB"),
    ];
    let mut objects: Vec<_> =
        cases.iter().enumerate().map(|(index, (body, _))| admission("t", &format!("a{index}"), true, body)).collect();
    objects.push(own("JsonnetLibrary", "other", "secret", json!({"data": {"k": "{allowed: true}"}})));
    objects.push(admission(
        "t",
        "unlabel",
        true,
        "a.patched('', [a.jsonPatchOp('remove', '/metadata/labels')]) {request: 1}",
    ));
    objects.push(with(admission("t", "first", false, ""), json!({"spec": {"template": "[1, error 'here']"}})));
    let server = serve(&objects);
    holds(error(&ask(&server, "t", "first", "c")), "template, line 1, column 5: here").unwrap();
    for (index, (_, expected)) in cases.iter().enumerate() {
        let response = ask(&server, "t", &format!("a{index}"), "c");
        holds(error(&response), &format!("Admission t/a{index}: ")).and(holds(error(&response), expected)).unwrap();
    }
    let escape = server.review("/dynamic/t/unlabel", &creation(&pod("t", "p", json!({}))));
    holds(error(&escape), "must not change the label").unwrap();
    holds(error(&ask(&server, "t", "absent", "c")), "does not exist").unwrap();
    holds(
        error(&server.review("/dynamic/t/a0", &creation(&object("v1", "ConfigMap", "other", "c")))),
        "outside its namespace",
    )
    .unwrap();
}

#[test]
fn a_library_that_reads_the_request_at_top_level_sees_each_one() {
    let source = "local name = (import 'espejote.libsonnet').ALPHA.admission.admissionRequest().object.metadata.name; {name: name}";
    let library = own("JsonnetLibrary", "poolgate-system", "l", json!({"data": {"k": source}}));
    let server = serve(&[library, admission("t", "echo", false, "a.denied((import 'lib/l/k').name)")]);
    for name in (0..300).map(|number| format!("c{number}")) {
        assert_eq!(ask(&server, "t", "echo", &name)["status"]["message"], format!("Admission t/echo: {name}"));
    }
    assert_eq!(server.children().len(), 1);
}

const ENDLESS: &str = "local fib(n) = if n < 2 then n else fib(n - 1) + fib(n - 2); fib(100)";

#[test]
fn a_flood_of_runaway_templates_fails_only_its_own_requests() {
    let brackets = format!("{}{}", "[".repeat(50_000), "]".repeat(50_000));
    let bodies = [
        ENDLESS,
        "std.makeArray(1e9, function(x) x)",
        "std.foldl(function(s, _) s + s, std.range(1, 60), 'x')",
        &brackets,
    ];
    let hostile = |(index, body)| {
        with(
            admission("flood", &format!("a{index}"), false, body),
            json!({"spec": {"timeoutSeconds": if index == 0 { 1 } else { 5 }}}),
        )
    };
    let calm = with(admission("calm", "ok", false, "a.allowed()"), json!({"spec": {"timeoutSeconds": 30}}));
    let server = serve(&bodies.into_iter().enumerate().map(hostile).chain([calm]).collect::<Vec<_>>());
    for (index, said) in
        ["did not finish in time", "ran out of memory", "the template", "stack"].into_iter().enumerate()
    {
        holds(
            error(
                &server
                    .review(&format!("/dynamic/flood/a{index}"), &creation(&object("v1", "ConfigMap", "flood", "c"))),
            ),
            said,
        )
        .unwrap();
    }

    let done = AtomicBool::new(false);
    thread::scope(|scope| {
        scope.spawn(|| {
            in_parallel(12, 0..36, |index| error(&ask(&server, "flood", &format!("a{}", index % 4), "c")).len());
            done.store(true, Ordering::Relaxed);
        });
        within(PATIENCE, || {
            assert_eq!(ask(&server, "calm", "ok", "c")["allowed"], true);
            assert_eq!(server.review("/validate", &creation(&pod("a", "p", json!({}))))["allowed"], true);
            equal(done.load(Ordering::Relaxed), true)
        });
    });
    assert!(server.metric("poolgate_jsonnet_workers_killed_total{cause=\"crashed\"") >= 1.0);
}

#[test]
fn a_busy_worker_does_not_outlive_a_killed_server() {
    let mut server = serve(&[with(admission("t", "a", false, ENDLESS), json!({"spec": {"timeoutSeconds": 30}}))]);
    let url = format!("https://{}/dynamic/t/a?timeout=30s", server.address());
    let review = creation(&object("v1", "ConfigMap", "t", "c"));
    thread::spawn(move || Http::unverified().send("POST", &url, &[], review.to_string().as_bytes()));
    let is_busy = |pid: &u32| stat(*pid).is_some_and(|fields| fields[11].parse::<u32>().unwrap() > 20);
    let worker = eventually(|| server.children().into_iter().find(is_busy).ok_or("no busy worker"));
    server.kill();
    eventually(|| equal(stat(worker).is_none_or(|fields| fields[0] == "Z"), true));
}

#[test]
fn check_matches_rules_and_selectors_and_owns_up_to_match_conditions() {
    let settings = json!({"objectSelector": {"matchLabels": {"x": "1"}}, "matchConditions": [{"name": "cel", "expression": "true"}]});
    let policy = with(
        admission("t", "deny", false, "a.denied('no')"),
        json!({"apiVersion": "espejote.io/v1alpha1", "spec": {"webhookConfiguration": settings}}),
    );
    let labelled =
        |kind, namespace| with(object("v1", kind, namespace, "c"), json!({"metadata": {"labels": {"x": "1"}}}));
    let objects = [
        policy,
        labelled("ConfigMap", "t"),
        labelled("ConfigMap", "other"),
        labelled("Secret", "t"),
        object("v1", "ConfigMap", "t", "plain"),
    ];
    let out = on_file(documents(&objects), "check {}").out;
    for expected in [
        "document 2: ConfigMap t/c: denied (Forbidden)",
        "cannot evaluate the matchCondition \"cel\"",
        "1 admitted, 1 denied, 0 unusable, 3 skipped",
    ] {
        holds(&out, expected).unwrap();
    }
    holds(
        on_file(admission("t", "a", false, "a.denied('no'").to_string(), "check {}").out,
        "spec.template: template, line 2, column 14: syntax error",
    )
    .unwrap();
}
