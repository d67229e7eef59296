//! The dry run in the place of a controller: its owner, and the objects that a controller makes first.

use serde_json::{Value, json};

use super::*;

const EXTENSIONS: &str = "extensions.agents.x-k8s.io/v1beta1";

fn of_kind(kind: &str, name: &str, fields: Value) -> Value {
    with(deployment(TEAM, name, 1, fields), json!({"kind": kind}))
}

fn job(name: &str, fields: Value) -> Value {
    let template = json!({"spec": with(pod_spec(fields), json!({"restartPolicy": "Never"}))});
    with(object("batch/v1", "Job", TEAM, name), json!({"spec": {"template": template}}))
}

fn cron_job(name: &str, job: &Value) -> Value {
    let spec = json!({"schedule": "0 0 * * *", "jobTemplate": {"spec": job["spec"]}});
    with(object("batch/v1", "CronJob", TEAM, name), json!({"spec": spec}))
}

fn apply_policy(site: &Install, policy: &[Value]) {
    site.create_all(policy);
    site.await_policies();
}

fn apply_webhook(site: &Install, webhook: &Value) {
    site.create(webhook).unwrap();
    let phase = if webhook["spec"]["mutating"] == true { "Mutating" } else { "Validating" };
    let name = format!("{}.clusteradmission", text(&webhook["metadata"]["name"]));
    eventually(|| holds(site.get(&Install::configuration(phase)).unwrap().to_string(), &name));
    site.await_policies();
}

#[test]
fn no_dry_run_names_an_owner_that_does_not_exist_and_none_is_refused_for_lack_of_one() {
    let site = start(enforced());
    let account = site.get(&object("v1", "ServiceAccount", TEAM, "default")).unwrap();
    let lookup = format!(
        "local missing = [o.name for o in std.get(pod.metadata, 'ownerReferences', []) if o.uid != {}];
        if missing == [] then a.allowed() else error missing[0] + ' not found'",
        account["metadata"]["uid"]
    );
    apply_webhook(&site, &pod_webhook("lookup", true, &lookup));
    let workloads = |cpus| {
        let batch = job("batch", cpu(cpus));
        let apps = ["Deployment", "StatefulSet"].map(|kind| of_kind(kind, "web", cpu(cpus)));
        apps.into_iter().chain([cron_job("nightly", &batch), batch, pool(TEAM, "agents", 1, cpu(cpus))])
    };
    workloads("1").for_each(|workload| assert_eq!(site.warnings(&workload), "", "{workload}"));

    require_registry(&site, TEAM, json!({}));
    apply_policy(&site, &cel_policy("owned", "pods", "has(object.metadata.ownerReferences)", "no"));
    workloads("2").for_each(|workload| assert_eq!(site.warnings(&workload), "", "{workload}"));
    site.refusal(&of_kind("Deployment", "web", json!({"image": "evil"}))).is(INVALID, "from elsewhere").unwrap();

    let by_kind = "object.metadata.?ownerReferences.orValue([]).exists(o, o.kind in ['ReplicaSet', 'StatefulSet'])";
    apply_policy(&site, &cel_policy("kinds", "pods", by_kind, "pods must be owned by a set"));
    let said = site.warnings(&of_kind("Deployment", "web", cpu("3")));
    holds(said, "cannot tell whether its Pod is admitted, since the ReplicaSet that will own it").unwrap();

    // A workload that is stored can own its pod, and then the answer is sure.
    site.delete(&pod_webhook("lookup", true, "")).unwrap();
    eventually(|| equal(site.get(&Install::configuration("Mutating")).unwrap().to_string().contains("lookup"), false));
    site.await_policies();
    let grow = |workload: Value| {
        let stored = site.create(&workload).unwrap();
        site.send("PATCH", &url(&stored), &json!({"spec": {"replicas": 2}}))
    };
    assert_eq!(grow(of_kind("StatefulSet", "db", cpu("4"))).warnings, [] as [String; 0]);
    holds(grow(pool(TEAM, "agents", 1, cpu("4"))).body, "pods must be owned by a set").unwrap();
}

#[test]
fn our_own_exemptions_and_matches_find_the_workload_of_a_dry_run() {
    let exemption = json!({"names": ["nightly"], "checks": ["privileged"]});
    let labelled = json!({"pod": {"metadata": {"labels": {"family": "kubernetes"}}}});
    let site = start(json!([
        {"name": "pod-security", "exemptions": [exemption]},
        {"name": "defaults", "args": labelled, "match": {"workloads": ["kubernetes"]}},
        {"name": "preflight"},
    ]));
    site.enforced_namespace("lax", json!({}));
    let in_lax = |name| with(cron_job(name, &job("", privileged())), json!({"metadata": {"namespace": "lax"}}));
    eventually(|| site.refusal(&in_lax("hourly")).is(INVALID, "privileged: must not be true"));
    assert_eq!(site.warnings(&in_lax("nightly")), "");
    site.refusal(&in_lax("hourly")).is(INVALID, "privileged: must not be true").unwrap();

    // `defaults` makes good, for a Deployment's pod, what a webhook has undone.
    let strip = "if std.objectHas(pod.metadata.labels, 'family') then a.patched('', [{op: 'remove', path: '/metadata/labels/family'}]) else a.allowed()";
    apply_policy(&site, &cel_policy("family", "pods", "'family' in object.metadata.labels", "no family"));
    let mut stripper = pod_webhook("strip", true, strip);
    stripper["spec"]["webhookConfiguration"]["reinvocationPolicy"] = "Never".into();
    apply_webhook(&site, &stripper);
    assert_eq!(site.warnings(&of_kind("Deployment", "web", json!({}))), "");
}

#[test]
fn equal_jobs_share_one_dry_run() {
    let site = start(enforced());
    let before = dry_runs(&site);
    site.create_all(&["a", "b", "c"].map(|name| job(name, cpu("1"))));
    assert_eq!(dry_runs(&site) - before, 1.0);
}

#[test]
fn the_policies_on_what_a_controller_makes_first_answer_too() {
    let site = start(enforced());
    install_crds(&site, &["v1beta1"]);
    let has_class = |at: &str| format!("has(object.spec.{at}.spec.runtimeClassName)");
    site.create(&with(object("node.k8s.io/v1", "RuntimeClass", "", "gvisor"), json!({"handler": "runsc"}))).unwrap();
    let of = |kind, name: &str, spec| with(object(EXTENSIONS, kind, TEAM, name), json!({"spec": spec}));
    let template =
        |name, spec| of("SandboxTemplate", name, json!({"podTemplate": {"spec": with(pod_spec(json!({})), spec)}}));
    let warm_pool =
        |template| of("SandboxWarmPool", "warm", json!({"replicas": 1, "sandboxTemplateRef": {"name": template}}));
    site.create(&template("early", json!({}))).unwrap();
    let navix =
        |kind, namespace, spec| with(object("agents.navix.sh/v1alpha1", kind, namespace, "t"), json!({"spec": spec}));
    site.create(&navix("SandboxTemplate", "", json!({"template": {"spec": pod_spec(json!({}))}}))).unwrap();

    let token_is_off = "object.spec.podTemplate.spec.automountServiceAccountToken == false";
    site.create_all(&cel_policy(
        "gvisor",
        "sandboxes.agents.x-k8s.io",
        &format!("{token_is_off} && {}", has_class("podTemplate")),
        "use gvisor",
    ));
    site.create_all(&cel_policy("deadline", "jobs.batch", "has(object.spec.activeDeadlineSeconds)", "set a deadline"));
    site.create_all(&cel_policy("few", "replicasets.apps", "object.spec.replicas < 3", "too many"));
    apply_policy(&site, &cel_policy("pools", "sandboxpools.agents.navix.sh", &has_class("template"), "use a class"));

    let members = json!([{"clusterID": "east", "members": [{"name": "small", "spec": {"replicas": 1}}]}]);
    for (workload, kind, why) in [
        (template("late", json!({"hostname": "a"})), "Sandbox", "use gvisor"),
        (warm_pool("early"), "Sandbox", "use gvisor"),
        (cron_job("nightly", &job("", json!({}))), "Job", "set a deadline"),
        (deployment(TEAM, "web", 3, json!({})), "ReplicaSet", "too many"),
        (
            navix("SandboxEnv", TEAM, json!({"templateRef": {"name": "t"}, "clusters": members})),
            "SandboxPool",
            "use a class",
        ),
    ] {
        let refusal = site.refusal(&workload);
        refusal.is(INVALID, &format!("its {kind} is refused")).and(refusal.is(INVALID, why)).unwrap();
    }
    assert_eq!(warnings(&site, &template("good", json!({"runtimeClassName": "gvisor"}))), "");
    assert_eq!(site.warnings(&warm_pool("good")), "");
    let nightly = cron_job("nightly", &with(job("", json!({})), json!({"spec": {"activeDeadlineSeconds": 60}})));
    assert_eq!(warnings(&site, &nightly), "");
    let unbounded = json!({"spec": {"jobTemplate": {"spec": {"activeDeadlineSeconds": null}}}});
    site.patch(&nightly, "", unbounded).unwrap_err().is(INVALID, "set a deadline").unwrap();

    site.create_all(&cel_policy(
        "one",
        "sandboxes.agents.x-k8s.io",
        "!has(object.spec.volumeClaimTemplates)",
        "no volumes",
    ));
    site.await_policies();
    let open = json!({"spec": {"volumeClaimTemplatesPolicy": "Allowed"}});
    site.patch(&template("good", json!({})), "", open).and(site.create(&warm_pool("good"))).unwrap();
    let claim = json!({"warmPoolRef": {"name": "warm"}, "volumeClaimTemplates": [{"metadata": {"name": "work"}}]});
    site.refusal(&of("SandboxClaim", "c", claim)).is(INVALID, "no volumes").unwrap();

    // What a webhook gives the Sandbox, its pod has too.
    let mut assign = admission(
        "",
        "assign",
        true,
        "a.patched('', [a.jsonPatchOp('add', '/spec/podTemplate/spec/runtimeClassName', 'gvisor')])",
    );
    let rule = json!({"apiGroups": ["agents.x-k8s.io"], "apiVersions": ["*"], "operations": ["CREATE"], "resources": ["sandboxes"]});
    assign["spec"]["webhookConfiguration"]["rules"] = json!([rule]);
    site.create_all(&cel_policy("class", "pods", "has(object.spec.runtimeClassName)", "use a class"));
    apply_webhook(&site, &assign);
    assert_eq!(site.warnings(&template("mended", json!({"hostname": "b"}))), "");

    for kind in [
        object("batch/v1", "Job", "", ""),
        object("apps/v1", "ReplicaSet", "", ""),
        object("agents.x-k8s.io/v1beta1", "Sandbox", "", ""),
    ] {
        assert_eq!(site.list(&kind), [] as [Value; 0]);
    }
}
