use async_trait::async_trait;
use serde_json::{Value, json};

use super::{BAD, BASELINE, FAULT, GOOD, object, warns};
use crate::{
    engine::Manager,
    framework::{Context, Error, Handle, Hook, Hooks, Plugin, Registry},
    objects::{Pod, Pool},
    testing::{Gate, pod, with, yaml},
};

fn deployment(replicas: u32, template: &str) -> Value {
    object("apps/v1", "Deployment", "web", &format!("{{replicas: {replicas}, template: {template}}}"))
}

fn replica_set(template: &str, owner_uid: &str) -> Value {
    let owner = format!("{{apiVersion: apps/v1, kind: Deployment, name: web, uid: {owner_uid}, controller: true}}");
    let set = object("apps/v1", "ReplicaSet", "web-1", &format!("{{template: {template}}}"));
    with(&set, &format!("metadata: {{ownerReferences: [{owner}]}}"))
}

fn quota(cpu: u32, used: u32) -> Value {
    with(
        &object("v1", "ResourceQuota", "q", &format!("hard: {{cpu: {cpu}}}")),
        &format!("status: {{used: {{cpu: {used}}}}}"),
    )
}

#[test]
fn a_volume_that_a_claim_displaces_is_not_judged() {
    let template = "{spec: {containers: [{name: a}], volumes: [{name: data, hostPath: {path: /}}]}}";
    let set = object("apps/v1", "StatefulSet", "db", &format!("template: {template}"));
    let gate = Gate::new(BASELINE);
    gate.create(&set).invalid("spec.template.spec.volumes[0]");
    gate.create(&with(&set, "spec: {volumeClaimTemplates: [{metadata: {name: data}}]}")).admitted();
}

#[test]
fn an_old_fault_is_excused_until_the_workload_asks_for_more_pods() {
    let gate = Gate::new(BASELINE);
    gate.update(&deployment(3, BAD), &deployment(1, BAD)).admitted();
    gate.update(&deployment(3, BAD), &deployment(4, BAD)).invalid(FAULT);

    let job = object("batch/v1", "Job", "j", &format!("template: {BAD}"));
    let suspended = with(&job, "spec: {suspend: true}");
    gate.update(&job, &with(&job, "metadata: {finalizers: [a]}")).admitted();
    gate.update(&job, &suspended).admitted();
    gate.update(&suspended, &job).invalid(FAULT);
}

#[test]
fn a_replica_set_passes_only_if_its_owner_is_there() {
    let gate = Gate::over(BASELINE, [deployment(1, BAD)]);
    let owned = gate.create(&replica_set(BAD, "web"));
    owned.admitted();
    warns(&owned.warnings, FAULT);
    gate.create(&replica_set(BAD, "forged")).invalid(FAULT);
}

#[test]
fn a_rollback_passes_and_the_same_template_as_a_new_one_does_not() {
    let change = |gate: Gate, replicas| gate.update(&deployment(2, GOOD), &deployment(replicas, BAD));
    let rollback = change(Gate::over(BASELINE, [replica_set(BAD, "web")]), 2);
    rollback.admitted();
    warns(&rollback.warnings, "admitted as it is a rollback, but new pods would be refused");
    change(Gate::over(BASELINE, [replica_set(BAD, "web")]), 3).invalid(FAULT);
    change(Gate::over(BASELINE, [replica_set(BAD, "another")]), 2).invalid(FAULT);
}

#[test]
fn a_rollback_may_differ_in_its_metadata_alone() {
    let unconfined = "{container.apparmor.security.beta.kubernetes.io/a: unconfined}";
    let annotated = |object: &Value, annotations: &str| {
        with(object, &format!("spec: {{template: {{metadata: {{annotations: {annotations}}}}}}}"))
    };
    let current = annotated(&deployment(2, GOOD), "{restartedAt: now}");
    let change = |earlier: Value| Gate::over(BASELINE, [earlier]).update(&current, &annotated(&current, unconfined));
    change(annotated(&replica_set(GOOD, "web"), unconfined)).admitted();
    change(replica_set(GOOD, "web")).invalid("apparmor");
}

#[test]
fn a_new_template_that_keeps_an_old_fault_is_told_that_its_pods_will_be_refused() {
    let old = deployment(2, BAD);
    let restarted = with(&old, "spec: {template: {metadata: {annotations: {restartedAt: now}}}}");
    let verdict = Gate::new(BASELINE).update(&old, &restarted);
    verdict.admitted();
    warns(&verdict.warnings, &format!("new pods would be refused: spec.template.{FAULT}"));
    assert_eq!(Gate::new("[{name: pod-security, mode: warn}]").update(&old, &restarted).warnings, "");
}

#[test]
fn a_verdict_that_hangs_on_edits_from_which_the_controller_may_be_exempt_is_a_warning() {
    let create = |pod: &str, template: &str| {
        let exempt = "exemptions: [{users: ['system:serviceaccount:kube-system:*']}]";
        let plugins = format!("[{{{pod}, {exempt}}}, {{name: images, args: {{forbidLatest: true}}}}]");
        Gate::new(&plugins).create(&deployment(1, template))
    };
    let sidecar = "name: sidecar, args: {containers: [{name: log, image: 'log:latest'}]}";
    let doubtful = create(sidecar, GOOD);
    doubtful.admitted();
    warns(&doubtful.warnings, "depends on the controller's account");
    create(sidecar, "{spec: {containers: [{name: a, image: a}]}}").invalid("spec.template.spec.containers[0].image");
}

#[test]
fn only_an_exemption_that_the_controller_may_have_counts() {
    let create = |exemption: &str| {
        let gate = Gate::new(&format!("[{{name: pod-security, exemptions: [{exemption}]}}]"));
        let request = json!({"operation": "CREATE", "object": deployment(1, BAD), "userInfo": {"username": "alice"}});
        gate.request(&[crate::framework::Phase::Validate], request)
    };
    create("{users: [alice]}").invalid(FAULT);
    create("{users: ['system:serviceaccount:ci:*']}").invalid(FAULT);
    create("{checks: [capabilities], users: ['system:*']}").invalid(FAULT);
    for exemption in [
        "{users: ['system:serviceaccount:kube-system:replicaset-controller']}",
        "{checks: [privileged], groups: ['system:serviceaccounts:kube-system']}",
    ] {
        let verdict = create(exemption);
        verdict.admitted();
        warns(&verdict.warnings, &format!("spec.template.{FAULT}"));
    }
}

#[test]
fn an_estimate_refuses_only_the_families_that_its_match_names() {
    let warned = Gate::over("[{name: resource-quota}]", [quota(3, 0)]).create(&deployment(5, GOOD));
    warned.admitted();
    warns(&warned.warnings, "resource-quota: 3 of 5 replicas fit");

    let gate = Gate::over("[{name: resource-quota, match: {workloads: [kubernetes]}}]", [quota(3, 0)]);
    gate.create(&deployment(5, GOOD)).short("3 of 5 replicas fit");
    gate.create(&object("batch/v1", "Job", "j", &format!("{{parallelism: 9, completions: 3, template: {GOOD}}}")))
        .admitted();
    let clone_set = object("apps.kruise.io/v1beta1", "CloneSet", "c", &format!("{{replicas: 5, template: {GOOD}}}"));
    assert_eq!(gate.create(&clone_set).warnings, "");
}

#[test]
fn a_deployments_own_pods_are_among_the_replicas_that_fit() {
    let running = |owner: &str| {
        let metadata = format!(
            "metadata: {{name: {owner}-x, ownerReferences: [{{kind: ReplicaSet, name: {owner}, controller: true}}]}}"
        );
        with(&pod("containers: [{name: a, resources: {requests: {cpu: 1}}}]"), &metadata)
    };
    let objects = [quota(4, 2), running("web-abc"), running("web-two-abc")];
    let gate = Gate::over("[{name: resource-quota, match: {workloads: [kubernetes]}}]", objects);
    gate.update(&deployment(1, GOOD), &deployment(4, GOOD)).short("3 of 4 replicas fit");
}

#[test]
fn a_match_on_workloads_takes_their_pods_by_label_or_by_owner() {
    let gate = Gate::new("[{name: pod-security, match: {workloads: [kubernetes, agent-sandbox]}}]");
    let bare = with(&pod("{}"), BAD);
    gate.create(&bare).admitted();
    gate.create(&with(&bare, "metadata: {labels: {agents.x-k8s.io/sandbox-name-hash: a}}")).invalid(FAULT);
    let owned = "metadata: {ownerReferences: [{apiVersion: batch/v1, kind: Job, controller: true}]}";
    gate.create(&with(&bare, owned)).invalid(FAULT);
    gate.create(&deployment(1, BAD)).invalid(FAULT);
    gate.create(&object("apps.kruise.io/v1alpha1", "CloneSet", "c", &format!("template: {BAD}"))).admitted();
}

#[test]
fn a_family_that_is_switched_off_is_not_judged() {
    let config = format!("{{workloads: [{{name: kubernetes, scope: none}}], plugins: {BASELINE}}}");
    Gate::build(&Registry::builtin(), &config, []).create(&deployment(1, BAD)).admitted();
}

#[test]
fn the_example_kinds_are_judged_by_their_paths() {
    let gate = Gate::build(
        &Registry::builtin(),
        include_str!("../../../tests/fixtures/release/0.2.0/configs/workloads.yaml"),
        [],
    );
    for (api_version, kind) in [
        ("argoproj.io/v1alpha1", "Rollout"),
        ("agents.kruise.io/v1alpha1", "SandboxSet"),
        ("sandbox.opensandbox.io/v1alpha1", "Pool"),
    ] {
        gate.create(&object(api_version, kind, "a", &format!("template: {BAD}")))
            .invalid(&format!("spec.template.{FAULT}"));
        let by_reference = gate.create(&object(api_version, kind, "a", "templateRef: {name: t}"));
        by_reference.admitted();
        warns(&by_reference.warnings, "spec.template is not set, so the pods are neither judged nor priced");
    }
}

/// Says what it is given, and edits the pool and its template.
struct Witness(Hooks);

#[async_trait]
impl Plugin for Witness {
    fn name(&self) -> &'static str {
        "witness"
    }

    fn hooks(&self) -> Hooks {
        self.0
    }

    async fn pre_create_pod(&self, cx: &mut Context<'_>, _: &mut Pod, pool: Option<&Pool>) -> Result<(), Error> {
        cx.warn(format!("a pod of {:?}", pool.map(|pool| pool.kind().to_string())));
        Ok(())
    }

    async fn pre_create_pool(&self, cx: &mut Context<'_>, pool: &mut Pool) -> Result<(), Error> {
        let image = &pool.template()["spec"]["containers"][0]["image"];
        cx.warn(format!("{} {} of {} times {image}", pool.kind().group(), pool.kind(), pool.replicas()));
        pool.set("metadata.labels.seen", "yes");
        pool.set("spec.jobTemplate.spec.template.spec.priorityClassName", "low");
        Ok(())
    }
}

#[test]
fn a_plugin_is_given_other_kinds_only_if_it_says_so_and_never_edits_their_templates() {
    let cron_job =
        object("batch/v1", "CronJob", "c", &format!("jobTemplate: {{spec: {{parallelism: 2, template: {GOOD}}}}}"));
    let create = |hooks| {
        let plugin: Box<dyn Plugin> = Box::new(Witness(hooks));
        Gate(Manager::new(Handle::default(), [plugin])).create(&cron_job)
    };
    let hooks = Hooks::validate(&[Hook::CreatePod]) | Hooks::mutate(&[Hook::CreatePool]);
    let released = create(hooks);
    assert_eq!(released.warnings, "witness: a pod of None\n");
    assert!(released.patch.is_empty());

    let declared = create(hooks.for_any_workload());
    assert_eq!(declared.warnings, "witness: batch CronJob of 2 times \"a:1\"\nwitness: a pod of Some(\"CronJob\")\n");
    assert_eq!(declared.patch, [yaml("{op: add, path: /metadata/labels, value: {seen: 'yes'}}")]);
}

#[test]
fn an_update_that_takes_a_claim_template_away_answers_for_the_volume_that_it_hid() {
    let spec = "{volumes: [{name: d, hostPath: {path: /}}], containers: [{name: c, image: 'a:1'}]}";
    let bare = object("apps.kruise.io/v1alpha1", "CloneSet", "a", &format!("template: {{spec: {spec}}}"));
    let covered = with(&bare, "spec: {volumeClaimTemplates: [{metadata: {name: d}}]}");
    let gate = Gate::new(BASELINE);
    gate.create(&covered).admitted();
    gate.update(&covered, &bare).invalid("spec.template.spec.volumes[0].hostPath");
}
