//! Jsonnet admissions among the files.

use super::*;

const LIBRARY: &str = "local lib = import 'poolgate.libsonnet';";

/// What `check` says of an admission that denies with the JSON of `expression`.
fn evaluate(expression: &str) -> String {
    let admission = pod_webhook("show", false, &format!("{LIBRARY} a.denied(std.manifestJsonMinified({expression}))"));
    let pod = pod("default", "p", json!({"resources": {"limits": {"cpu": 0.5, "memory": "1024Mi"}}}));
    verdicts(&check("", &[admission], &[pod])).remove(0)
}

#[test]
fn a_policy_sees_the_pod_as_the_api_server_would_send_it() {
    let ran = on_fixtures("check -o json cap.yaml pod-cpu-1.yaml");
    assert_eq!(ran.json()["results"][1]["reason"], "InternalError");

    let seen = evaluate("[pod.spec.containers[0].resources.requests, pod.spec.serviceAccountName, pod.spec.dnsPolicy]");
    holds(seen, r#"[{"cpu":"500m","memory":"1Gi"},"default","ClusterFirst"]"#).unwrap();
}

#[test]
fn a_missing_import_is_found_with_no_request_to_judge() {
    let ran = on_fixtures("check -o json missing-import.yaml");
    assert_verdicts(&ran, &["lib/nope/x.libsonnet"]);
    assert_eq!((ran.code, &ran.json()["results"][0]["violations"][0]["line"]), (Some(1), &json!(7)));
}

#[test]
fn an_admission_on_pods_judges_a_workloads_pod_in_the_mode_of_preflight() {
    let files = stream(&[pool("default", "p", 1, cpu("1")), pod_webhook("none", false, "a.denied('no pods')")]);
    let folder = Folder::of(&[("files.yaml", &files), ("config.yaml", "plugins: [{name: preflight}]")]);
    holds(folder.run("check files.yaml").ok(), "warning: preflight: spec.template: ClusterAdmission none: no pods")
        .unwrap();
    assert_verdicts(&folder.run("check -o json --config config.yaml files.yaml"), &["no pods", ADMITTED]);
}

#[test]
fn a_trace_is_shown_beside_the_output() {
    let admission = pod_webhook("talks", false, "std.trace('saw ' + pod.metadata.name, a.allowed())");
    let ran = check("", &[admission], &[pod("default", "p", json!({}))]);
    assert_verdicts(&ran, &[ADMITTED]);
    holds(&ran.err, "TRACE: ").and(holds(&ran.err, "saw p")).unwrap();
}

#[test]
fn the_library_has_quantities_patterns_and_image_references() {
    let rows = [
        ("lib.quantity.compare('1000m', 1)", json!(0)),
        ("lib.quantity.lessThan('1G', '1Gi')", json!(true)),
        ("lib.quantity.greaterThan(0.1, '100m')", json!(false)),
        ("lib.quantity.add('100m', 0.2)", json!("300m")),
        ("lib.quantity.sub('2Gi', '512Mi')", json!("1536Mi")),
        ("lib.quantity.mul('1250m', 4)", json!("5")),
        ("lib.quantity.sum([])", json!("0")),
        ("lib.quantity.podRequest(pod, 'cpu')", json!("500m")),
        ("lib.quantity.podLimit(pod, 'example.com/gpu')", json!("0")),
        ("[lib.regexMatch('^team-[a-z]+$', name) for name in ['team-a', 'team-1']]", json!([true, false])),
        (
            "lib.parseImage('nginx:1')",
            json!({"digest": null, "registry": "docker.io", "repository": "library/nginx", "tag": "1"}),
        ),
    ];
    let (expressions, values): (Vec<_>, Vec<_>) = rows.into_iter().unzip();
    holds(evaluate(&format!("[{}]", expressions.join(", "))), &json!(values).to_string()).unwrap();
}

#[test]
fn a_bad_argument_is_an_error_that_names_the_function() {
    for (expression, said) in [
        ("lib.quantity.add('1 GB', 1)", "quantity.add: \"1 GB\""),
        ("lib.quantity.sub(1, 2)", "no quantity is negative"),
        ("lib.quantity.mul(1, 0.5)", "0.5 is not a count"),
        ("lib.regexMatch('(', 'a')", "regexMatch: \"(\""),
        ("lib.parseImage(null)", "parseImage: cannot take null"),
    ] {
        holds(evaluate(expression), said).unwrap();
    }
}

#[test]
fn an_edit_of_a_library_that_breaks_a_policy_gets_a_warning() {
    let library = |key: &str| own("JsonnetLibrary", HOME, "shared", json!({"data": {key: "true"}}));
    let admission = pod_webhook("user", false, "if import 'lib/shared/a.libsonnet' then a.allowed()");
    let ran = check("--fail-on warning", &[library("a.libsonnet"), admission], &[library("b.libsonnet")]);
    holds(&ran.out, "ClusterAdmission user would fail").and(equal(ran.code, Some(1))).unwrap();
}
