//! `poolgate.dev/enforce=warn`, and values of the label that mean nothing.

use serde_json::json;

use crate::support::*;

const TEAM: &str = "team";
const FAULT: &str = "privileged: must not be true";

#[test]
fn a_namespace_on_trial_gets_warnings_but_keeps_its_quota_and_its_sandboxes_policy() {
    let mut site = Install::start(json!({}));
    let namespace = json!({"poolgate.dev/enforce": "warn"});
    site.namespace(TEAM, namespace.clone());
    let bare = with(pod(TEAM, "p", privileged()), json!({"metadata": {"labels": null}}));
    let web = |replicas| deployment(TEAM, "web", replicas, privileged());
    for object in [&bare, &web(1)] {
        eventually(|| holds(site.warnings(object), FAULT));
    }
    holds(site.warnings(&bare), "spec.automountServiceAccountToken: must be false").unwrap();
    let stored = site.dry_run(&bare).unwrap()["spec"].take();
    assert!(stored["automountServiceAccountToken"].is_null() && stored["securityContext"]["seccompProfile"].is_null());

    site.refusal(&pool(TEAM, "p", 1, privileged())).is("InvalidSpec", FAULT).unwrap();
    site.refusal(&pod(TEAM, "p", privileged())).is("InvalidSpec", FAULT).unwrap();
    let spec =
        json!({"namespaceSelector": {"matchLabels": namespace}, "workloads": ["kubernetes"], "hard": {"replicas": 2}});
    let quota = site.create(&own("SandboxQuota", "", "q", spec)).unwrap();
    eventually(|| equal(text(&site.get(&quota).unwrap()["status"]["conditions"][0]["reason"]), "Enforced"));
    site.create(&web(3)).unwrap_err().is("InsufficientResources", "2 of 3 replicas fit").unwrap();
    site.create(&web(2)).unwrap();

    let namespace = site.get(&object("v1", "Namespace", "", TEAM)).unwrap();
    holds(poolgate(&["check", &site.file(documents([&namespace, &web(1)]))]).ok(), FAULT).unwrap();
    holds(poolgate(&["scan", "--kubeconfig", &site.kubeconfig()]).out, "Deployment team/web: denied").unwrap();

    site.kubectl("label namespace team --overwrite poolgate.dev/enforce=true").ok();
    eventually(|| site.refusal(&bare).is("InvalidSpec", FAULT));
    site.kubectl("label namespace team --overwrite poolgate.dev/enforce=warn").ok();
    // Under a quota, its pods would fail closed.
    site.delete(&quota).unwrap();
    eventually(|| {
        equal(site.get(&Install::configuration("Validating")).unwrap().to_string().contains("quota-0"), false)
    });
    site.kill(0);
    eventually(|| site.dry_run(&bare));
}

#[test]
fn any_other_value_is_reported() {
    let said = r#"the label poolgate.dev/enforce is "True", which has no effect"#;
    let site = Install::helm(Cluster::reuse(&[]), json!({"extraArgs": []}));
    site.namespace("old", json!({"poolgate.dev/enforce": "True"}));
    let site = site.with_replicas(1);
    eventually(|| holds(site.events("UnknownLabelValue"), "Namespace old: the label poolgate.dev/enforce is"));
    holds(site.kubectl("label namespace default poolgate.dev/enforce=True").err, said).unwrap();
    assert_eq!(site.kubectl("label namespace default --overwrite poolgate.dev/enforce=true").err, "");

    let old = site.file(site.get(&object("v1", "Namespace", "", "old")).unwrap());
    holds(poolgate(&["check", &old]).ok(), said).unwrap();
}
