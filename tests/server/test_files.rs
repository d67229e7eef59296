//! `poolgate test`.

use serde_json::{Value, json};

use crate::support::*;

/// Runs one case with the built-in chain, under a quota of 10 CPUs.
fn run(case: Value, flags: &str) -> Ran {
    let test = json!({"objects": ["../cluster"], "cases": [with(json!({"name": "it <works>\u{ffff}"}), case)]});
    let folder = Folder::of(&[
        ("tests/test.yaml", &test.to_string()),
        ("tests/pools.yaml", &stream(&[pool("", "good", 1, cpu("1")), pool("", "bad", 1, privileged())])),
        ("cluster/quota.yaml", &own("SandboxQuota", "", "q", json!({"hard": {"requests.cpu": 10}})).to_string()),
    ]);
    folder.run(&format!("test tests{flags}"))
}

#[test]
fn the_examples_pass_their_tests() {
    holds(poolgate(&["test", "examples"]).ok(), " passed, 0 failed, 0 unusable").unwrap();
}

#[test]
fn each_expectation_can_pass_and_can_fail_with_what_it_got() {
    let [bad, large] = [pool("", "p", 1, with(privileged(), cpu("1"))), pool("", "p", 12, cpu("1"))];
    let pod = pod("", "p", cpu("1"));
    let token = |value| json!({"spec": {"automountServiceAccountToken": value}});
    for (object, field, right, wrong, got) in [
        (&bad, "verdict", json!("denied"), json!("admitted"), "denied (InvalidSpec): pod-security"),
        (&pod, "verdict", json!("admitted"), json!("denied"), "admitted"),
        (&bad, "reason", json!("InvalidSpec"), json!("Forbidden"), "denied (InvalidSpec)"),
        (&bad, "message", json!("must not be true"), json!("hostPID"), "denied (InvalidSpec)"),
        (&bad, "checks", json!(["privileged"]), json!(["capabilities"]), r#"["privileged"]"#),
        (&bad, "checks", json!(["privileged"]), json!([]), r#"["privileged"]"#),
        (&pod, "warnings", json!([]), json!(["careful"]), "[]"),
        (&pod, "edits", token(false), token(true), r#"[{"op":"add""#),
        (&pod, "edits", token(false), json!({}), r#"[{"op":"add""#),
        (&pod, "edits", token(false), json!({"metadata": {"name": "p"}}), r#"[{"op":"add""#),
        (&pod, "edits", token(false), with(token(false), json!({"metadata": {"name": "p"}})), r#"[{"op":"add""#),
        (&large, "fit", json!(10), json!(12), "10"),
    ] {
        run(json!({"object": object, "expect": {field: right}}), "").ok();
        let ran = run(json!({"object": object, "expect": {field: wrong}}), "");
        holds(&ran.out, &format!(", {field}\n    expected: "))
            .and(holds(&ran.out, &format!("got:      {got}")))
            .unwrap();
        assert_eq!(ran.code, Some(1));
    }
}

#[test]
fn an_edit_of_an_object_that_is_denied_fails_with_the_denial() {
    let edits = json!({"spec": {"automountServiceAccountToken": false}});
    let ran = run(json!({"object": pod("", "p", privileged()), "expect": {"edits": edits}}), "");
    holds(ran.out, "got:      denied (InvalidSpec): pod-security").unwrap();
}

#[test]
fn a_case_holds_for_every_object_of_its_file_unless_it_names_one() {
    let case = json!({"file": "pools.yaml", "expect": {"verdict": "denied"}});
    holds(run(case.clone(), "").out, "SandboxPool default/good, verdict").unwrap();
    run(with(case, json!({"subject": "bad"})), "").ok();
}

#[test]
fn a_case_that_could_not_fail_is_unusable() {
    let good = pool("", "p", 1, json!({}));
    let expect = json!({"verdict": "admitted"});
    for (case, said) in [
        (json!({"object": good}), "it expects nothing"),
        (json!({"object": good, "expect": {}}), "it expects nothing"),
        (json!({"object": good, "expect": {"verdcit": "denied"}}), "unknown field `verdcit`"),
        (json!({"object": object("v1", "Service", "", "web"), "expect": expect}), "nothing judged Service default/web"),
        (json!({"file": "absent.yaml", "expect": expect}), "absent.yaml"),
        (json!({"file": "pools.yaml", "subject": "other", "expect": expect}), "no object in it has the name"),
        (json!({"object": good, "old": pool("", "q", 1, json!({})), "expect": expect}), "is not a version of"),
        (json!({"expect": expect}), "either a `file` or an `object`"),
    ] {
        holds(run(case, "").failed(2), said).unwrap();
    }
    holds(poolgate(&["test", "examples/pools"]).failed(2), "there is no Test in it").unwrap();
}

#[test]
fn a_policy_that_crashes_or_does_not_parse_passes_no_case() {
    let crashes = pod_webhook("broken", false, "error 'oops'");
    let warns = with(crashes.clone(), json!({"spec": {"mode": "warn"}}));
    let run = |policy: &Value, subject: Value, verdict| {
        let test =
            json!({"cases": [{"name": "a", "file": "files.yaml", "subject": "p", "expect": {"verdict": verdict}}]});
        let files = stream(&[policy.clone(), subject]);
        Folder::of(&[("files.yaml", &files), ("test.yaml", &test.to_string())]).run("test test.yaml")
    };
    for ran in [
        run(&crashes, pod("", "p", json!({})), "denied"),
        run(&warns, pod("", "p", json!({})), "admitted"),
        run(&crashes, pool("", "p", 1, json!({})), "admitted"),
    ] {
        holds(&ran.out, "expected: no InternalError").and(equal(ran.code, Some(1))).unwrap();
    }
    holds(run(&pod_webhook("typo", false, "{"), pod("", "p", json!({})), "admitted").failed(2), "is not in force")
        .unwrap();
}

#[test]
fn a_test_with_a_misspelt_api_version_is_not_passed_over() {
    let folder = Folder::of(&[("test.yaml", "{apiVersion: poolgate/v1alpha1, kind: Test, cases: []}")]);
    holds(folder.run("test .").failed(2), "apiVersion: must be poolgate.dev/v1alpha1").unwrap();
}

#[test]
fn junit_tells_a_pass_from_a_failure_and_an_error() {
    let junit = |expect| run(json!({"object": pool("", "p", 1, cpu("1")), "expect": expect}), " -o junit").out;
    let passed = junit(json!({"verdict": "admitted"}));
    holds(&passed, r#"failures="0" errors="0""#).and(holds(&passed, r#"<testcase name="it &lt;works&gt;?""#)).unwrap();
    holds(junit(json!({"verdict": "denied"})), r#"<failure message="verdict: expected denied, got admitted">"#)
        .unwrap();
    holds(junit(json!({})), r#"failures="0" errors="1""#).unwrap();
}
