//! Each kind at `kubectl apply`, beside what `check`, `probe` and `scan` say of it.

use serde_json::{Value, json};

use super::*;

struct Case {
    object: Value,
    /// How the message about a privileged container begins.
    path: String,
    has_scale: bool,
}

const IN_TEMPLATE: &str = "in the SandboxTemplate \"old\", ";

fn extension(version: &str, kind: &str, name: &str, spec: Value) -> Value {
    workload(&format!("extensions.agents.x-k8s.io/{version}"), kind, name, spec)
}

/// What the references lead to: under the name `old`, with a fault, and under `new`, with none.
fn referred(version: &str) -> Vec<Value> {
    let named = |(name, fields): (&str, Value)| {
        let pod = template(name, fields);
        [
            extension(version, "SandboxTemplate", name, json!({"podTemplate": pod})),
            extension(version, "SandboxWarmPool", name, json!({"replicas": 2, "sandboxTemplateRef": {"name": name}})),
            with(object(NAVIX, "SandboxTemplate", "", name), json!({"spec": {"template": pod}})),
        ]
    };
    [("old", privileged()), ("new", json!({}))].into_iter().flat_map(named).collect()
}

fn cases(version: &str, name: &str, is_bad: bool) -> Vec<Case> {
    let pod = template(name, if is_bad { privileged() } else { json!({}) });
    let reference = json!({"name": if is_bad { "old" } else { "new" }});
    let case = |object, path: &str, has_scale| Case { object, path: path.into(), has_scale };
    let replicated = |api_version, kind| workload(api_version, kind, name, json!({"replicas": 2, "template": pod}));
    let scaled =
        |kind| case(with(app(kind, name, pod.clone()), json!({"spec": {"replicas": 2}})), "spec.template.", true);
    let cron_job = json!({"schedule": "0 0 1 1 *", "jobTemplate": {"spec": job_spec(pod.clone())}});
    let clusters = json!([{"clusterID": "east", "members": [{"name": name, "spec": {"replicas": 2}}]}]);
    let by_template = format!("spec.sandboxTemplateRef.name: {IN_TEMPLATE}spec.podTemplate.");
    let claim = |spec| extension(version, "SandboxClaim", name, spec);
    let mut cases = vec![
        scaled("Deployment"),
        scaled("ReplicaSet"),
        scaled("StatefulSet"),
        case(app("DaemonSet", name, pod.clone()), "spec.template.", false),
        case(workload("batch/v1", "Job", name, job_spec(pod.clone())), "spec.template.", false),
        case(workload("batch/v1", "CronJob", name, cron_job), "spec.jobTemplate.spec.template.", false),
        case(
            replicated(
                if version == "v1beta1" { "apps.kruise.io/v1beta1" } else { "apps.kruise.io/v1alpha1" },
                "CloneSet",
            ),
            "spec.template.",
            true,
        ),
        case(replicated("argoproj.io/v1alpha1", "Rollout"), "spec.template.", true),
        case(
            workload(&format!("agents.x-k8s.io/{version}"), "Sandbox", name, json!({"podTemplate": pod})),
            "spec.podTemplate.",
            false,
        ),
        case(extension(version, "SandboxTemplate", name, json!({"podTemplate": pod})), "spec.podTemplate.", false),
        case(
            extension(version, "SandboxWarmPool", name, json!({"replicas": 2, "sandboxTemplateRef": reference})),
            &by_template,
            true,
        ),
        match version {
            "v1beta1" => case(
                claim(json!({"warmPoolRef": reference})),
                &format!("spec.warmPoolRef.name: {IN_TEMPLATE}spec.podTemplate."),
                false,
            ),
            _ => case(claim(json!({"sandboxTemplateRef": reference})), &by_template, false),
        },
    ];
    // It is in scope in every namespace, so none can be stored from before the policy.
    if name != "stored" {
        let env = workload(NAVIX, "SandboxEnv", name, json!({"templateRef": reference, "clusters": clusters}));
        cases.push(case(env, &format!("spec.templateRef.name: {IN_TEMPLATE}spec.template."), false));
        cases.push(case(replicated(NAVIX, "SandboxPool"), "spec.template.", false));
    }
    cases
}

fn config() -> Value {
    let defaults = json!({"name": "defaults", "args": {"pod": {"spec": {"enableServiceLinks": false}}}});
    json!({"workloads": [rollouts()], "plugins": [defaults, {"name": "pod-security"}]})
}

fn every_kind_is_judged_on_a_cluster_that_serves(versions: &[&str]) {
    let version = versions[versions.len() - 1];
    let site = Install::start(json!({"config": config()}));
    install_crds(&site, versions);
    site.namespace(TEAM, json!({}));
    let referred = referred(version);
    let stored = cases(version, "stored", true);
    for object in referred.iter().chain(stored.iter().map(|case| &case.object)) {
        site.create(object).unwrap();
    }
    enforce(&site);

    let config = site.file(config());
    // Among files, a v1alpha1 claim is warned if it lacks the pool that a later controller would wait for.
    let spec = json!({"replicas": 0, "sandboxTemplateRef": {"name": "new"}});
    let shadow = workload(&format!("extensions.agents.x-k8s.io/{version}"), "SandboxWarmPool", "shadow-pool-new", spec);
    let objects = site.file(documents(referred.iter().chain([&shadow])));
    let check = |file: &str| poolgate(&["check", "--config", &config, "--objects", &objects, file]);
    for case in cases(version, "bad", true) {
        let file = site.file(&case.object);
        let expected = format!(": {}{FAULT}", case.path);
        holds(site.kubectl(&format!("apply -f {file}")).failed(1), &expected).unwrap();
        let checked = check(&file);
        holds(&checked.out, &expected).unwrap();
        checked.failed(1);
    }
    for Case { object, .. } in cases(version, "good", false) {
        let file = site.file(&object);
        let applied = site.kubectl(&format!("apply -f {file}"));
        assert_eq!(applied.err, "", "{object}");
        applied.ok();
        assert!(!site.get(&object).unwrap()["spec"].to_string().contains("enableServiceLinks"), "{object}");
        assert!(check(&file).ok().ends_with(": admitted\n1 admitted, 0 denied, 0 unusable\n"), "{object}");
    }

    for case in &stored {
        site.patch(&case.object, "", json!({"metadata": {"annotations": {"seen": "yes"}}})).unwrap();
        if case.has_scale {
            site.scale(&case.object, 3).unwrap_err().is("InvalidSpec", &format!("{}{FAULT}", case.path)).unwrap();
            site.scale(&case.object, 1).unwrap();
        }
    }

    let kubeconfig = site.kubeconfig();
    let run =
        |args: &[&str]| poolgate(&[args, &["--config", &config, "--kubeconfig", &kubeconfig, "-n", TEAM]].concat());
    let scan: Value = serde_json::from_str(&run(&["scan", "-o", "json"]).out).unwrap();
    let refused =
        items(&scan["results"]).iter().filter(|result| result["name"] == "stored" && result["allowed"] == false);
    let mut kinds: Vec<_> = refused.map(|result| text(&result["kind"])).collect();
    let mut expected: Vec<_> = stored.iter().map(|case| text(&case.object["kind"])).collect();
    kinds.sort_unstable();
    expected.sort_unstable();
    assert_eq!(kinds, expected);
    holds(run(&["probe", "sandboxwarmpool/stored", "--replicas=3"]).out, IN_TEMPLATE).unwrap();
    holds(run(&["probe", "deployment/good", "--replicas=7"]).ok(), "Deployment team/good: 7 of 7 replicas fit")
        .unwrap();
    holds(run(&["probe", "sandboxenv/good"]).ok(), "SandboxPool team/good: 2 of 2 replicas fit").unwrap();

    let edit = json!({"spec": {"template": template("new", privileged())}});
    let reply = site.send("PATCH", &url(&object(NAVIX, "SandboxTemplate", "", "new")), &edit);
    assert_eq!(reply.code, 200);
    holds(reply.warnings.concat(), "SandboxEnv team/good, member").unwrap();
}

#[test]
fn every_kind_is_judged_where_agent_sandbox_serves_only_v1beta1() {
    every_kind_is_judged_on_a_cluster_that_serves(&["v1beta1"]);
}

#[test]
fn every_kind_is_judged_where_agent_sandbox_serves_only_v1alpha1() {
    every_kind_is_judged_on_a_cluster_that_serves(&["v1alpha1"]);
}

#[test]
fn with_the_scope_all_a_familys_pods_are_judged_everywhere_in_either_version() {
    let config =
        json!({"workloads": [{"name": "agent-sandbox", "scope": "all"}], "plugins": [{"name": "pod-security"}]});
    let site = Install::start(json!({"config": config}));
    install_crds(&site, &["v1beta1", "v1alpha1"]);
    site.namespace(TEAM, json!({}));
    for version in ["v1beta1", "v1alpha1"] {
        let spec = json!({"podTemplate": template("s", privileged())});
        let sandbox = workload(&format!("agents.x-k8s.io/{version}"), "Sandbox", "s", spec);
        eventually(|| site.dry_run(&sandbox).err().unwrap_or_default().is("InvalidSpec", FAULT));
    }
    let suspended = json!({"replicas": 0, "podTemplate": template("s", json!({}))});
    let sandbox = site.create(&workload("agents.x-k8s.io/v1alpha1", "Sandbox", "s", suspended)).unwrap();
    site.scale(&sandbox, 1).unwrap();

    let labelled =
        |labels| with(workload("v1", "Pod", "p", pod_spec(privileged())), json!({"metadata": {"labels": labels}}));
    site.dry_run(&labelled(json!({"agents.x-k8s.io/sandbox-name-hash": "a"})))
        .unwrap_err()
        .is("InvalidSpec", FAULT)
        .unwrap();
    site.dry_run(&labelled(json!({}))).unwrap();
    site.dry_run(&app("Deployment", "d", template("d", privileged()))).unwrap();
}

#[test]
fn a_missing_crd_or_right_is_logged_and_counted_and_holds_nothing_up() {
    let mut site = Install::helm(Cluster::reuse(&[]), json!({"extraArgs": []}));
    let role = object("rbac.authorization.k8s.io/v1", "ClusterRole", "", "poolgate");
    let mut rules = items(&site.get(&role).unwrap()["rules"]).to_vec();
    rules.retain(|rule| rule["apiGroups"] != json!(["apps"]) && rule["apiGroups"] != json!(["agents.navix.sh"]));
    site.patch(&role, "", json!({"rules": rules})).unwrap();
    site.await_rbac();
    site = site.with_replicas(1);
    // It is refused rights on purpose, which `Install` would take for a fault of the chart.
    let server = site.replicas.remove(0);
    assert_eq!(server.ops("/readyz").code, 200);

    for (resource, cause) in [
        ("deployments.apps", "forbidden"),
        ("sandboxpools.agents.navix.sh", "forbidden"),
        ("clonesets.apps.kruise.io", "missing-crd"),
    ] {
        let series = format!("poolgate_workloads_unavailable{{resource=\"{resource}\",cause=\"{cause}\"");
        eventually(|| equal(server.try_metric(&series)?, 1.0));
        eventually(|| holds(server.log(), resource));
    }
    site.namespace(TEAM, json!({}));
    enforce(&site);
    let deployment = site.create(&app("Deployment", "d", template("d", json!({})))).unwrap();
    let reply = site.send("PATCH", &format!("{}/scale", url(&deployment)), &json!({"spec": {"replicas": 3}}));
    assert_eq!(reply.code, 200);
    holds(reply.warnings.concat(), "the new pods are not judged").unwrap();
    // Once in each phase, since the Deployment may ask to be fitted.
    assert_eq!(server.metric("poolgate_workload_read_errors_total{kind=\"Deployment\""), 2.0);
}
