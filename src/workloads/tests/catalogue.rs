//! The counts and the prices are those that each project's controller arrives at. docs/workloads.md names the commits.

use serde_json::{Value, json};

use super::{BAD, BASELINE, FAULT, GOOD, object, warns};
use crate::{
    framework::Registry,
    json::Object,
    resources::{PodResources, Quantity},
    testing::{Gate, with, yaml},
    workloads::{Workloads, catalogue},
};

const RAY: &str = "ray.io/v1";
const CLUSTER: &str = "{headGroupSpec: {template: POD}, workerGroupSpecs: [{replicas: 2, template: POD}]}";
const HERDS: &str = "
plugins: [{name: pod-security}, {name: resource-quota, match: {workloads: [herds]}}]
workloads:
  - name: herds
    apiVersion: example.com/v1
    kind: Herd
    resource: herds
    inactive: object.spec.suspend
    podSets: [{each: spec.groups, template: template, count: item.size}]";

/// `POD` stands for a template of one CPU.
fn of(api_version: &str, kind: &str, spec: &str) -> Value {
    object(api_version, kind, "a", &spec.replace("POD", GOOD))
}

fn patched(base: &Value, patch: &str) -> Value {
    with(base, &patch.replace("POD", GOOD))
}

/// Its pods, and the CPU that they request.
#[track_caller]
fn asks(object: &Value, pods: u32, cpu: &str) {
    let workloads = Workloads::default();
    let kind = workloads.by_type(object["apiVersion"].as_str().unwrap(), object["kind"].as_str().unwrap()).unwrap();
    let pool = kind.pool(Object::new(object.clone()));
    assert_eq!(pool.evaluation().map_or(&[][..], |own| &own.faults), []);
    let mut sum = (0, Quantity::ZERO);
    for planned in kind.pods(&pool, "ns") {
        let count = planned.origin.count.unwrap() * pool.replicas();
        let each = PodResources::of(planned.pod.spec_view()).cost().requests.amount("cpu");
        sum = (sum.0 + count, sum.1 + each * count);
    }
    assert_eq!(sum, (pods, cpu.parse().unwrap()));
}

fn condition(name: &str, status: &str) -> String {
    format!("status: {{conditions: [{{type: {name}, status: '{status}'}}]}}")
}

#[test]
fn every_entry_of_the_catalogue_is_in_force_and_serves_as_a_config() {
    let entries = catalogue::entries().unwrap();
    let kinds = |workloads: Workloads| workloads.iter().map(|own| own.kind()).collect::<Vec<_>>();
    let (built_in, configured) = (kinds(Workloads::default()), kinds(Workloads::configure(&entries).unwrap()));
    for entry in &entries {
        let named = (entry.api_version.as_deref().unwrap(), entry.kind.as_deref().unwrap());
        for kinds in [&built_in, &configured] {
            assert!(kinds.iter().any(|kind| (kind.api_version, kind.name) == named), "{named:?}");
        }
    }
}

#[test]
fn a_job_set_has_the_pods_that_its_jobs_run_at_once() {
    let jobs = "replicatedJobs:
        - {template: {spec: {template: POD}}}
        - {replicas: 3, template: {spec: {parallelism: 4, completions: 2, template: POD}}}
        - {replicas: 2, template: {spec: {parallelism: 5, completions: null, template: POD}}}";
    let set = of("jobset.x-k8s.io/v1alpha2", "JobSet", jobs);
    asks(&set, 17, "17");
    asks(&with(&set, &condition("Completed", "False")), 17, "17");
    for inactive in ["spec: {suspend: true}", &condition("Completed", "True"), &condition("Failed", "True")] {
        asks(&with(&set, inactive), 0, "0");
    }
}

#[test]
fn a_leader_worker_set_has_groups_whose_size_includes_the_leader() {
    let set = of("leaderworkerset.x-k8s.io/v1", "LeaderWorkerSet", "leaderWorkerTemplate: {workerTemplate: POD}");
    asks(&set, 1, "1");
    let set = with(&set, "spec: {replicas: 2, leaderWorkerTemplate: {size: 3}}");
    asks(&set, 6, "6");
    let leader = GOOD.replace("cpu: 1", "cpu: 10");
    asks(&with(&set, &format!("spec: {{leaderWorkerTemplate: {{leaderTemplate: {leader}}}}}")), 6, "24");
}

#[test]
fn a_ray_group_is_clamped_and_then_multiplied_by_its_hosts() {
    for (group, workers) in [
        ("", 0),
        ("minReplicas: 2", 2),
        ("replicas: 1, minReplicas: 2", 2),
        ("replicas: 9, maxReplicas: 3, numOfHosts: 4", 12),
        ("replicas: 9, suspend: true", 0),
    ] {
        let cluster = format!("{{headGroupSpec: {{template: POD}}, workerGroupSpecs: [{{template: POD, {group}}}]}}");
        for (kind, spec) in [
            ("RayCluster", cluster.clone()),
            ("RayService", format!("rayClusterConfig: {cluster}")),
            ("RayJob", format!("{{submissionMode: HTTPMode, rayClusterSpec: {cluster}}}")),
        ] {
            asks(&of(RAY, kind, &spec), 1 + workers, &(1 + workers).to_string());
            asks(&with(&of(RAY, kind, &spec), "spec: {suspend: true}"), 0, "0");
        }
    }
}

#[test]
fn ray_adds_an_autoscaler_to_the_head_and_an_init_container_to_the_workers() {
    let cluster = with(&of(RAY, "RayCluster", CLUSTER), "spec: {enableInTreeAutoscaling: true}");
    asks(&cluster, 3, "3500m");
    asks(&with(&cluster, "spec: {autoscalerOptions: {resources: {requests: {cpu: 2}}}}"), 3, "5");
    let privileged = with(&cluster, "spec: {autoscalerOptions: {securityContext: {privileged: true}}}");
    Gate::new(BASELINE).create(&privileged).invalid("spec.autoscalerOptions.securityContext.privileged: must not");

    let small = CLUSTER.replace("POD", &GOOD.replace("cpu: 1", "cpu: 100m"));
    asks(&of(RAY, "RayCluster", &small), 3, "500m");
}

#[test]
fn a_ray_job_has_a_submitter_and_keeps_its_cluster_when_it_has_finished() {
    let job = of(RAY, "RayJob", &format!("rayClusterSpec: {CLUSTER}"));
    asks(&job, 4, "3500m");
    asks(&patched(&job, "spec: {submitterPodTemplate: POD}"), 4, "4");
    asks(&with(&job, "spec: {submissionMode: SidecarMode}"), 3, "3500m");
    asks(&with(&job, "spec: {clusterSelector: {ray.io/cluster: other}}"), 1, "500m");
    let finished = with(&job, "status: {jobDeploymentStatus: Complete}");
    asks(&finished, 3, "3");
    asks(&with(&finished, "spec: {shutdownAfterJobFinishes: true}"), 0, "0");
    asks(&with(&job, "spec: {shutdownAfterJobFinishes: true}"), 4, "3500m");
}

#[test]
fn kubeflows_jobs_have_their_own_defaults() {
    let roles = "pytorchReplicaSpecs: {Master: {template: POD}, Worker: {replicas: 3, template: POD}}";
    let pytorch = of("kubeflow.org/v1", "PyTorchJob", roles);
    let small = of("kubeflow.org/v1", "PyTorchJob", &roles.replace("POD", &GOOD.replace("cpu: 1", "cpu: 10m")));
    asks(&small, 4, "160m");
    asks(&with(&small, "spec: {pytorchReplicaSpecs: {Master: null}}"), 3, "30m");

    let mpi =
        of("kubeflow.org/v2beta1", "MPIJob", "mpiReplicaSpecs: {Launcher: {template: POD}, Worker: {template: POD}}");
    asks(&mpi, 1, "1");
    for job in [pytorch, with(&mpi, "spec: {mpiReplicaSpecs: {Worker: {replicas: 3}}}")] {
        asks(&job, 4, "4");
        for inactive in
            ["spec: {runPolicy: {suspend: true}}", &condition("Succeeded", "True"), &condition("Failed", "True")]
        {
            asks(&with(&job, inactive), 0, "0");
        }
    }
}

#[test]
fn the_other_kinds_are_counted_until_they_are_inactive() {
    let (kruise, open_sandbox) = ("agents.kruise.io/v1alpha1", "sandbox.opensandbox.io/v1alpha1");
    let tasks = "tasks: [{template: POD}, {replicas: 3, template: POD}]";
    let stopped = "metadata: {annotations: {kubeflow-resource-stopped: ''}}";
    let cases: [(_, _, &[&str]); 9] = [
        (of("kubeflow.org/v1beta1", "Notebook", "template: POD"), 1, &[stopped]),
        (of("batch.volcano.sh/v1alpha1", "Job", tasks), 3, &["status: {state: {phase: Aborted}}"]),
        (of("keda.sh/v1alpha1", "ScaledJob", "jobTargetRef: {parallelism: 3, completions: 2, template: POD}"), 2, &[]),
        (of("argoproj.io/v1alpha1", "Rollout", "template: POD"), 1, &["spec: {replicas: 0}"]),
        (of("apps.kruise.io/v1beta1", "StatefulSet", "template: POD"), 1, &["spec: {replicas: 0}"]),
        (of(kruise, "SandboxSet", "{replicas: 3, template: POD}"), 3, &[]),
        (of(kruise, "Sandbox", "template: POD"), 1, &["spec: {paused: true}", "status: {phase: Failed}"]),
        (of(open_sandbox, "Pool", "{capacitySpec: {poolMin: 1, poolMax: 5}, template: POD}"), 5, &[]),
        (of(open_sandbox, "BatchSandbox", "template: POD"), 1, &["spec: {poolRef: warm}", "spec: {pause: true}"]),
    ];
    for (object, pods, inactive) in cases {
        asks(&object, pods, &pods.to_string());
        inactive.iter().for_each(|patch| asks(&with(&object, patch), 0, "0"));
    }
}

#[test]
fn the_faults_of_every_set_come_in_one_answer() {
    let refused = Gate::new(BASELINE).create(&of(RAY, "RayCluster", &CLUSTER.replace("POD", BAD)));
    refused.invalid(&format!("spec.headGroupSpec.template.{FAULT}"));
    refused.invalid(&format!("spec.workerGroupSpecs[0].template.{FAULT}"));
}

#[test]
fn what_cannot_be_judged_in_advance_is_said() {
    let batch = of("sandbox.opensandbox.io/v1alpha1", "BatchSandbox", "{template: POD, shardPatches: [{spec: {}}]}");
    warns(&Gate::new(BASELINE).create(&batch).warnings, "what spec.shardPatches does to the pods is neither judged");
}

#[test]
fn an_expression_that_fails_makes_nothing_free() {
    let quota = with(&object("v1", "ResourceQuota", "q", "hard: {cpu: 5}"), "status: {used: {cpu: 0}}");
    let gate = Gate::build(&Registry::builtin(), HERDS, [quota]);
    let herd = |size: Value| {
        let groups = json!([{"size": 1, "template": yaml(GOOD)}, {"size": size, "template": yaml(GOOD)}]);
        object("example.com/v1", "Herd", "a", &json!({"groups": groups}).to_string())
    };
    gate.create(&herd(4.into())).admitted();
    // With no `suspend`, `inactive` fails.
    gate.create(&herd(5.into())).short("cpu");
    gate.create(&with(&herd(5.into()), "spec: {suspend: true}")).admitted();
    for size in [json!(null), json!("many"), json!(-1), json!(0.5)] {
        gate.create(&herd(size)).invalid("spec.groups[1]: its pods cannot be counted by `item.size`");
    }
    gate.create(&herd(i64::MAX.into())).short("cpu");

    let groups = vec![json!({"size": 0, "template": yaml(GOOD)}); 101];
    gate.create(&object("example.com/v1", "Herd", "a", &json!({"groups": groups}).to_string())).invalid("100");
}

#[test]
fn a_set_may_go_or_move_while_another_keeps_an_old_fault() {
    let cluster = |groups: &[&str]| {
        let groups: Vec<_> = groups.iter().map(|pod| format!("{{replicas: 1, template: {pod}}}")).collect();
        of(
            RAY,
            "RayCluster",
            &format!("{{headGroupSpec: {{template: POD}}, workerGroupSpecs: [{}]}}", groups.join(",")),
        )
    };
    let gate = Gate::new(BASELINE);
    gate.update(&cluster(&[GOOD, BAD]), &cluster(&[BAD])).admitted();
    gate.update(&cluster(&[GOOD, BAD]), &cluster(&[BAD, BAD])).invalid(FAULT);
}

#[test]
fn a_path_or_an_expression_that_misses_brings_a_warning() {
    let gate = Gate::build(&Registry::builtin(), HERDS, []);
    let warnings =
        gate.create(&of("example.com/v1", "Herd", "groups: [{size: 1, template: {containers: []}}]")).warnings;
    warns(&warnings, "spec.groups[0].template has no spec.containers");
    warns(&warnings, "it is taken as active, since `object.spec.suspend` failed");
}
