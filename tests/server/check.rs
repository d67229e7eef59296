//! `check` as one `kubectl apply`.

mod cel;
mod files;
mod output;
mod policies;
mod repositories;

use std::process::Command;

use serde_json::{Value, json};

use crate::support::*;

pub const ADMITTED: &str = "admitted";

/// Runs `poolgate` among the fixtures.
fn on_fixtures(line: &str) -> Ran {
    Ran::of(Command::new(BINARY).args(line.split(' ')).current_dir(repo("tests/fixtures/check")))
}

/// Runs `check -o json`. `cluster` is given as `--objects`.
fn check(flags: &str, cluster: &[Value], objects: &[Value]) -> Ran {
    let folder = Folder::of(&[("cluster.yaml", &stream(cluster)), ("files.yaml", &stream(objects))]);
    folder.run(format!("check -o json --objects cluster.yaml files.yaml {flags}").trim_end())
}

/// For each object that was judged, `admitted` or its denial.
#[track_caller]
fn verdicts(ran: &Ran) -> Vec<String> {
    let output = ran.json();
    let judged = items(&output["results"]).iter().filter(|result| result["judged"] == true);
    judged.map(|result| result["message"].as_str().unwrap_or(ADMITTED).to_owned()).collect()
}

/// Each verdict must hold its part.
#[track_caller]
pub fn assert_verdicts(ran: &Ran, parts: &[&str]) {
    let verdicts = verdicts(ran);
    let agree = verdicts.len() == parts.len() && verdicts.iter().zip(parts).all(|(own, part)| own.contains(part));
    assert!(agree, "{verdicts:#?} are not {parts:#?}\n{}", ran.err);
}

fn quota(cpus: u64) -> Value {
    let workloads = ["scitix", "agent-sandbox", "kubernetes"];
    own("SandboxQuota", "", "q", json!({"workloads": workloads, "hard": {"requests.cpu": cpus}}))
}

/// Of one CPU a replica.
fn sized(name: &str, replicas: u64) -> Value {
    pool("default", name, replicas, cpu("1"))
}

fn extension(kind: &str, name: &str, spec: Value) -> Value {
    with(object("extensions.agents.x-k8s.io/v1beta1", kind, "default", name), json!({"spec": spec}))
}

#[test]
fn what_the_api_server_would_find_invalid_is_denied_in_every_kind() {
    let main = json!({"name": "main", "image": "registry.example/a:1"});
    let dear = json!({"resources": {"requests": {"cpu": 2}, "limits": {"cpu": 1}}});
    let cases = [
        (json!({"containers": [main, main]}), r#"spec.containers[1].name: "main" is a duplicate"#),
        (json!({"containers": [main], "volumes": [{"name": "Data"}]}), r#"spec.volumes[0].name: "Data" must be"#),
        (json!({"containers": [with(main.clone(), dear)]}), "requests.cpu: 2 must not be more than its limit, 1"),
    ];
    for (spec, fault) in cases {
        let template = json!({"spec": {"template": {"spec": spec}}});
        let ray = json!({"spec": {"headGroupSpec": template["spec"]}});
        let objects = [
            with(object("v1", "Pod", "default", "bare"), json!({"spec": spec})),
            with(deployment("default", "web", 1, json!({})), template.clone()),
            with(object("ray.io/v1", "RayCluster", "default", "ray"), ray),
            with(sized("agents", 1), template),
        ];
        let ran = check("", &[], &objects);
        assert_verdicts(&ran, &[fault; 4]);
        holds(&ran.out, "its Pod: the API server would find it invalid: spec.template.spec.").unwrap();
        assert!(items(&ran.json()["results"]).iter().all(|result| items(&result["violations"]).len() == 1));
    }
}

#[test]
fn each_admitted_workload_uses_up_room() {
    let ran = on_fixtures("check -o json three-pools.yaml");
    assert_verdicts(&ran, &[ADMITTED, "40 of 60 replicas fit", "40 of 60 replicas fit"]);
    assert_eq!(ran.code, Some(1));
    assert_verdicts(&on_fixtures("check -o json --each three-pools.yaml"), &[ADMITTED; 3]);
}

#[test]
fn an_object_that_exists_or_came_earlier_is_updated() {
    assert_verdicts(&on_fixtures("check -o json shrink.yaml --objects shrink-cluster.yaml"), &[ADMITTED]);

    let files = [sized("a", 8), sized("a", 11), sized("b", 3), sized("a", 7), sized("b", 3), quota(10)];
    assert_verdicts(&check("", &[], &files), &[ADMITTED, "10 of 11", "2 of 3", ADMITTED, ADMITTED]);
}

#[test]
fn an_update_keeps_what_no_manifest_has_set_and_may_keep_an_old_fault() {
    let live = with(sized("a", 8), json!({"metadata": {"uid": "u"}}));
    let dearer = with(pool("default", "a", 0, cpu("2")), json!({"spec": {"replicas": null}}));
    assert_verdicts(&check("", &[quota(10), live], &[dearer]), &["5 of 8 replicas fit"]);

    let faulty = |replicas| pool("default", "a", replicas, privileged());
    assert_verdicts(&check("", &[faulty(2)], &[faulty(1), faulty(3)]), &[ADMITTED, "[privileged]"]);
}

#[test]
fn settings_and_templates_count_wherever_they_stand() {
    let limit = json!({"type": "Container", "defaultRequest": {"cpu": "2"}, "max": {"cpu": "3"}});
    let range = with(object("v1", "LimitRange", "default", "r"), json!({"spec": {"limits": [limit]}}));
    let files = [
        extension("SandboxWarmPool", "warm", json!({"replicas": 6, "sandboxTemplateRef": {"name": "t"}})),
        pool("default", "large", 1, json!({"resources": {"limits": {"cpu": "4"}}})),
        extension("SandboxTemplate", "t", json!({"podTemplate": {"spec": pod_spec(json!({}))}})),
        range,
        quota(10),
    ];
    assert_verdicts(&check("", &[], &files), &["5 of 6 replicas fit", "limit-range", ADMITTED]);
}

#[test]
fn a_templates_edit_reprices_the_pools_before_it() {
    let template = |cpus| extension("SandboxTemplate", "t", json!({"podTemplate": {"spec": pod_spec(cpu(cpus))}}));
    let warm = extension("SandboxWarmPool", "warm", json!({"replicas": 4, "sandboxTemplateRef": {"name": "t"}}));
    let files = [quota(10), template("1"), warm, template("3"), template("2"), sized("a", 3)];
    assert_verdicts(&check("", &[], &files), &[ADMITTED, ADMITTED, "replicas fit", ADMITTED, "2 of 3"]);
}

#[test]
fn a_resource_quota_counts_the_pods_of_earlier_workloads() {
    let limit = with(object("v1", "ResourceQuota", "default", "r"), json!({"spec": {"hard": {"pods": 5}}}));
    let files = [sized("a", 3), sized("b", 3), sized("a", 2), sized("b", 3), limit];
    assert_verdicts(&check("", &[], &files), &[ADMITTED, "2 of 3 replicas fit", ADMITTED, ADMITTED]);
}

#[test]
fn what_nothing_judges_is_skipped_and_a_misspelt_kind_is_unusable() {
    let folder = Folder::of(&[("service.yaml", &object("v1", "Service", "", "web").to_string())]);
    let said = folder.run("check service.yaml").ok();
    holds(&said, "Service default/web: skipped")
        .and(holds(&said, "0 admitted, 0 denied, 0 unusable, 1 skipped"))
        .unwrap();

    for (api_version, kind, nearest) in [
        ("agents.navix.sh/v1alpha1", "SandboxPoll", "SandboxPool"),
        ("admission.k8s.io/v1", "ADMISSIONREVIEW", "AdmissionReview"),
        ("apps/v1", "Deploymnet", "Deployment"),
        ("v1", "Deployment", "apps/v1"),
        ("batch/v1beta1", "CronJob", "batch/v1,"),
        ("v1beta1", "LimitRange", "a kind of v1,"),
    ] {
        holds(check("", &[], &[object(api_version, kind, "", "a")]).failed(2), nearest).unwrap();
    }
}

#[test]
fn scan_shows_every_plugin_that_objects_and_takes_a_requester() {
    let config = "plugins:
      - {name: images, args: {allow: [elsewhere.example/]}}
      - {name: pod-security, exemptions: [{checks: [capabilities], groups: ['system:serviceaccounts:operator']}]}";
    let folder = Folder::of(&[("config.yaml", config)]);
    std::fs::copy(repo("tests/fixtures/check/gateway-pod.yaml"), folder.path("pod.yaml")).unwrap();
    let plugins = |flags: &str| {
        let said = folder.run(&format!("scan --config config.yaml --objects pod.yaml{flags}")).out;
        ["images: ", "pod-security: "].map(|plugin| said.contains(plugin))
    };
    assert_eq!(plugins(""), [true, true]);
    assert_eq!(plugins(" --as system:serviceaccount:operator:manager"), [true, false]);
    assert_eq!(plugins(" --as ann --as-group system:serviceaccounts:operator"), [true, false]);
    assert_eq!(plugins(" --as ann"), [true, true]);
}
