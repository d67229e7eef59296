//! Files as real repositories have them.

use super::*;

#[test]
fn an_apply_keeps_the_labels_and_the_count_that_it_does_not_name() {
    let run = |folder| on_fixtures(&format!("check -o json --objects {folder}/cluster.yaml {folder}/app.yaml"));
    assert_verdicts(&run("bare-namespace"), &["2 of 5 replicas fit"]);
    assert_verdicts(&run("omitted-replicas"), &[ADMITTED, "0 of 5 replicas fit"]);
}

#[test]
fn a_patch_is_never_judged_as_an_object() {
    for path in ["overlay", "overlay/prod", "overlay/prod/patch.yaml", "overlay/prod/kustomization.yaml"] {
        let ran = on_fixtures(&format!("check --objects overlay-quota.yaml {path}"));
        assert!(!ran.out.contains("patch.yaml"), "{}", ran.out);
        holds(ran.failed(2), "use `check -k overlay/prod`").unwrap();
    }
    let patch = deployment("", "web", 50, json!({})).to_string();
    let nested = Folder::of(&[("kustomization.yaml", "patches: [{path: patches/a.yaml}]"), ("patches/a.yaml", &patch)]);
    holds(nested.run("check patches").failed(2), "use `check -k .`").unwrap();
    // This kustomization only lists its files.
    assert_verdicts(&on_fixtures("check -o json overlay/base"), &[ADMITTED]);
}

#[test]
fn what_no_webhook_would_see_is_skipped_and_nothing_else_is_said() {
    for (file, why) in
        [("transformer.yaml", "for kustomize alone"), ("kube-system.yaml", "no webhook sees its namespace")]
    {
        let ran = on_fixtures(&format!("check --fail-on warning {file}"));
        assert_eq!(ran.err, "");
        holds(ran.ok(), why).unwrap();
    }
    assert_eq!(on_fixtures("check overlay/base").err, "");
}

#[test]
fn what_makes_pods_and_was_not_judged_is_a_warning() {
    let ran = on_fixtures("check --fail-on warning helm-release.yaml");
    holds(&ran.out, "pods that were not judged").and(equal(ran.code, Some(1))).unwrap();

    let spec = json!({"spec": {"workers": [{"template": {"spec": pod_spec(privileged())}}]}});
    let of_group =
        |api_version| check("--fail-on warning", &[], &[with(object(api_version, "Herd", "a", "h"), spec.clone())]);
    holds(of_group("example.com/v1").out, "describe the kind Herd under `workloads`").unwrap();
    of_group("kyverno.io/v1").ok();
}

#[test]
fn each_rule_of_a_sarif_report_has_the_texts_that_github_asks_for() {
    let sarif =
        on_fixtures("check -o sarif cel-policy.yaml pod-security-label.yaml helm-release.yaml absent.yaml").json();
    assert_eq!(sarif["$schema"], "https://json.schemastore.org/sarif-2.1.0.json");
    let rules = items(&sarif["runs"][0]["tool"]["driver"]["rules"]);
    assert_eq!(rules.len(), 6);
    for rule in rules {
        assert!(
            ["shortDescription", "fullDescription", "help"].iter().all(|field| text(&rule[field]["text"]).len() > 10)
        );
    }
}
