//! Deployments, ReplicaSets, ReplicationControllers, StatefulSets, DaemonSets, Jobs and CronJobs.

use async_trait::async_trait;
use serde::Deserialize;
use serde_json::json;

use super::{
    family::Family,
    kind::{Controller, WorkloadKind, same_fields},
    planned::PlannedPod,
    reader::Reader,
    rollback::{History, REPLICA_SET},
};
use crate::{
    framework::{Accounts, Violation},
    json::{Json, Path},
    objects::{Count, Intermediate, KUBERNETES, Kind, Layout, Pool, Role, selector::Selector},
};

const DEPLOYMENT: Kind = Kind::new("apps/v1", "Deployment", "deployments");
const REPLICATION_CONTROLLER: Kind = Kind::new("v1", "ReplicationController", "replicationcontrollers");
const STATEFUL_SET: Kind = Kind::new("apps/v1", "StatefulSet", "statefulsets");
const DAEMON_SET: Kind = Kind::new("apps/v1", "DaemonSet", "daemonsets");
const JOB: Kind = Kind::new("batch/v1", "Job", "jobs");
const CRON_JOB: Kind = Kind::new("batch/v1", "CronJob", "cronjobs");

const CONTROLLER_MANAGER: Accounts = Accounts {
    users: &["system:serviceaccount:kube-system:", "system:kube-controller-manager"],
    groups: &["system:serviceaccounts:kube-system", "system:serviceaccounts", "system:authenticated"],
};

/// Stands for a value that the controller derives from the template.
pub(super) const HASH: &str = "0000000000";

/// A controller that makes pods from one template, with additions of its own.
pub(super) struct Templated {
    pub add: fn(&mut PlannedPod, &Pool),
    pub history: Option<History>,
}

#[async_trait]
impl Controller for Templated {
    fn pods(&self, pool: &Pool, namespace: &str) -> Vec<PlannedPod> {
        let Some(mut planned) = PlannedPod::of(pool, namespace) else { return Vec::new() };
        (self.add)(&mut planned, pool);
        vec![planned]
    }

    fn same_pods(&self, pool: &Pool, other: &Pool) -> bool {
        pool.template_view() == other.template_view()
            && same_fields(pool, other, &["volumeClaimTemplates"])
            && job_but_for_count(pool).eq(job_but_for_count(other))
    }

    async fn excuse(
        &self,
        reader: Reader<'_>,
        pool: &Pool,
        old: Option<&Pool>,
        _: &[Violation],
    ) -> Option<&'static str> {
        self.history?.excuse(reader, pool, old).await
    }
}

pub(super) fn family() -> Family {
    let workload = |layout, add, history| WorkloadKind {
        creator: Some(&CONTROLLER_MANAGER),
        ..WorkloadKind::new(layout, Templated { add, history })
    };
    let layout = |kind, role, count| Layout { role, ..Layout::new(KUBERNETES, kind, "spec.template", count) };
    let replicated = |kind, role| layout(kind, role, Count::at("spec.replicas"));
    let deployment =
        Layout { min_available, ..replicated(DEPLOYMENT, Role::Owner { children: &[REPLICA_SET], label: None }) };
    let replication_controller = Layout { adopts: plain_selector, ..replicated(REPLICATION_CONTROLLER, Role::Pods) };
    // One pod is judged. A quota books one for each node that would take it.
    let daemon_set = layout(DAEMON_SET, Role::Daemon, Count::fixed(1));
    let job_count = Count {
        most: job_limit,
        when_resumed: suspended_parallelism,
        // An Indexed Job can be resized only if both change together.
        twin: Some("spec.completions".into()),
        ..Count::at("spec.parallelism")
    };
    let job = Layout { is_pool: false, ..layout(JOB, Role::Child, job_count) };
    let cron_count = Count { most: cron_job_limit, ..Count::at("spec.jobTemplate.spec.parallelism") };
    let cron_job = Layout {
        role: Role::Schedule { child: &JOB },
        is_pool: false,
        ..Layout::new(KUBERNETES, CRON_JOB, "spec.jobTemplate.spec.template", cron_count)
    };
    let workloads = vec![
        workload(deployment, deployment_pod, Some(History::REPLICA_SETS)),
        workload(replicated(REPLICA_SET, Role::Child), |_, _| {}, None),
        workload(replication_controller, |_, _| {}, None),
        workload(
            Layout { is_ownable: true, ..replicated(STATEFUL_SET, Role::Pods) },
            stateful_set_pod,
            Some(History::REVISIONS),
        ),
        workload(daemon_set, daemon_set_pod, Some(History::REVISIONS)),
        WorkloadKind { has_scale: false, ..workload(job, job_pod, None) },
        WorkloadKind { has_scale: false, ..workload(cron_job, cron_job_pod, None) },
    ];
    Family::new(KUBERNETES, workloads)
}

fn replica_set_of(deployment: &Pool) -> Intermediate {
    let spec = deployment.spec_view();
    let mut own = json!({
        "replicas": deployment.replicas(),
        "minReadySeconds": spec.get("minReadySeconds"),
        "selector": spec.get("selector"),
        "template": spec.get("template"),
    });
    let hash = json!({"pod-template-hash": HASH});
    json_patch::merge(
        &mut own,
        &json!({"selector": {"matchLabels": hash}, "template": {"metadata": {"labels": hash}}}),
    );
    let labels = &own["template"]["metadata"]["labels"];
    let metadata = json!({"labels": labels, "annotations": deployment.metadata().get("annotations")});
    Intermediate::new(REPLICA_SET, deployment.owner_reference(), "spec.template", metadata, own)
}

fn job_of(cron_job: &Pool) -> Intermediate {
    let job = cron_job.spec_view().get("jobTemplate");
    let given = |map| job.get("metadata").get(map);
    let metadata = json!({"labels": given("labels"), "annotations": given("annotations")});
    Intermediate::new(JOB, cron_job.owner_reference(), "spec.template", metadata, json!(job.get("spec")))
}

/// What a CronJob says of its Jobs, which a policy may go by. Any other kind says nothing.
fn job_but_for_count(cron_job: &Pool) -> impl Iterator<Item = (&str, Json<'_>)> {
    let job = cron_job.spec_view().get("jobTemplate");
    let spec = job.get("spec").entries().filter(|(field, _)| *field != "parallelism");
    spec.chain([("metadata", job.get("metadata"))])
}

fn min_available(deployment: Json<'_>, replicas: u32) -> u32 {
    let strategy = deployment.get("spec").get("strategy");
    if strategy.get("type") == "Recreate" {
        return 0;
    }
    let most = strategy.get("rollingUpdate").get("maxUnavailable");
    let percent = most.text().trim_end_matches('%').parse::<u8>().unwrap_or(25);
    let unavailable = most.as_u64().unwrap_or(u64::from(replicas) * u64::from(percent) / 100);
    // With no surge either, the controller lets one pod go all the same.
    let surge = strategy.get("rollingUpdate").get("maxSurge");
    let unavailable = unavailable.max(u64::from(surge.as_u64() == Some(0) || surge == "0%"));
    replicas.saturating_sub(unavailable.try_into().unwrap_or(u32::MAX))
}

fn plain_selector(controller: Json<'_>) -> Option<Selector> {
    let match_labels = Deserialize::deserialize(controller.get("spec").get("selector")).ok()?;
    Some(Selector { match_labels, ..Selector::default() })
}

fn job_limit(job: Json<'_>) -> u32 {
    let has_ended = |condition: Json<'_>| {
        condition.get("status") == "True" && matches!(condition.get("type").text(), "Complete" | "Failed")
    };
    if job.get("spec").get("suspend") == true || job.get("status").get("conditions").items().any(has_ended) {
        return 0;
    }
    completions_left(job)
}

fn completions_left(job: Json<'_>) -> u32 {
    let completions = job.get("spec").get("completions");
    if completions.is_null() {
        return u32::MAX;
    }
    completions.as_count().saturating_sub(job.get("status").get("succeeded").as_count())
}

fn suspended_parallelism(job: Json<'_>) -> Option<u32> {
    let parallelism = job.get("spec").get("parallelism");
    let asked = if parallelism.is_null() { 1 } else { parallelism.as_count() };
    (job.get("spec").get("suspend") == true).then(|| asked.min(completions_left(job)))
}

fn cron_job_limit(cron_job: Json<'_>) -> u32 {
    let spec = cron_job.get("spec");
    if spec.get("suspend") == true { 0 } else { job_limit(spec.get("jobTemplate")) }
}

fn deployment_pod(planned: &mut PlannedPod, deployment: &Pool) {
    planned.origin.intermediate = Some(replica_set_of);
    planned.owned_by(REPLICA_SET, &format!("{}-{HASH}", deployment.own_name()));
    planned.label("pod-template-hash", HASH);
}

pub(super) fn stateful_set_pod(planned: &mut PlannedPod, set: &Pool) {
    let ordinal = set.spec_view().get("ordinals").get("start").as_count().to_string();
    let name = format!("{}-{ordinal}", set.own_name());
    planned.label("controller-revision-hash", &format!("{}-{HASH}", set.own_name()));
    planned.label("statefulset.kubernetes.io/pod-name", &name);
    planned.label("apps.kubernetes.io/pod-index", &ordinal);
    planned.pod.set("metadata.name", name.as_str());
    planned.pod.set("spec.hostname", name);
    planned.pod.set("spec.subdomain", set.spec_view().get("serviceName"));
    planned.add_claim_volumes(set);
}

fn daemon_set_pod(planned: &mut PlannedPod, _: &Pool) {
    planned.label("controller-revision-hash", HASH);
    planned.label("pod-template-generation", "1");
    let mut taints = vec![
        ("not-ready", "NoExecute"),
        ("unreachable", "NoExecute"),
        ("disk-pressure", "NoSchedule"),
        ("memory-pressure", "NoSchedule"),
        ("pid-pressure", "NoSchedule"),
        ("unschedulable", "NoSchedule"),
    ];
    if planned.pod.spec_view().get("hostNetwork") == true {
        taints.push(("network-unavailable", "NoSchedule"));
    }
    for (taint, effect) in taints {
        let toleration = json!({"key": format!("node.kubernetes.io/{taint}"), "operator": "Exists", "effect": effect});
        planned.pod.push("spec.tolerations", toleration);
    }
}

fn job_pod(planned: &mut PlannedPod, job: &Pool) {
    add_job_metadata(planned, job.own_name(), job.spec_view());
}

fn cron_job_pod(planned: &mut PlannedPod, cron_job: &Pool) {
    let name = format!("{}-{HASH}", cron_job.own_name());
    planned.origin.intermediate = Some(job_of);
    planned.owned_by(JOB, &name);
    add_job_metadata(planned, &name, cron_job.spec_view().get("jobTemplate").get("spec"));
}

/// The API server puts the labels in a Job's template, after the mutating webhooks.
fn add_job_metadata(planned: &mut PlannedPod, name: &str, spec: Json<'_>) {
    if spec.get("manualSelector") != true {
        for key in ["job-name", "batch.kubernetes.io/job-name"] {
            planned.label(key, name);
        }
        for key in ["controller-uid", "batch.kubernetes.io/controller-uid"] {
            planned.label(key, HASH);
        }
    }
    if spec.get("completionMode") == "Indexed" {
        const INDEX: &str = "batch.kubernetes.io/job-completion-index";
        planned.label(INDEX, "0");
        planned.pod.set(Path::from("metadata.annotations").key(INDEX), "0");
    }
}
