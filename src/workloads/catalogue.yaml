# The built-in kinds that need no code, in the format of the config's `workloads`. Entries with one name are a family.
#
# These are built in too, and are written in Rust:
#   scitix         SandboxPool, SandboxEnv, SandboxTemplate
#   agent-sandbox  Sandbox, SandboxTemplate, SandboxWarmPool, SandboxClaim
#   kubernetes     Deployment, ReplicaSet, ReplicationController, StatefulSet, DaemonSet, Job, CronJob
#   kruise         CloneSet, Advanced StatefulSet
workloads:
  - name: jobset
    apiVersion: jobset.x-k8s.io/v1alpha2
    kind: JobSet
    resource: jobsets
    podSets:
      - each: spec.replicatedJobs
        template: template.spec.template
        count: >-
          item.?replicas.orValue(1) *
          [item.?template.spec.parallelism.orValue(1), item.?template.spec.completions.orValue(2147483647)].min()
    inactive: >-
      object.?spec.suspend.orValue(false) ||
      object.?status.conditions.orValue([]).exists(c, c.type in ['Completed', 'Failed'] && c.status == 'True')
    owns: [Job.batch]

  # A replica is a group. With no template of its own, the leader is one more worker.
  - name: lws
    apiVersion: leaderworkerset.x-k8s.io/v1
    kind: LeaderWorkerSet
    resource: leaderworkersets
    replicas: spec.replicas
    podSets:
      - template: spec.leaderWorkerTemplate.leaderTemplate
        count: "object.?spec.leaderWorkerTemplate.leaderTemplate.hasValue() ? 1 : 0"
      - template: spec.leaderWorkerTemplate.workerTemplate
        count: >-
          object.?spec.leaderWorkerTemplate.size.orValue(1) -
          (object.?spec.leaderWorkerTemplate.leaderTemplate.hasValue() ? 1 : 0)
    owns: [StatefulSet.apps]
    ownerLabel: leaderworkerset.sigs.k8s.io/name

  - &ray-cluster
    name: ray
    apiVersion: ray.io/v1
    kind: RayCluster
    resource: rayclusters
    podSets:
      - template: spec.headGroupSpec.template
      - each: spec.workerGroupSpecs
        template: template
        count: &ray-workers >-
          item.?suspend.orValue(false) ? 0 : item.?numOfHosts.orValue(1) *
          [[item.?replicas.orValue(0), item.?minReplicas.orValue(0)].max(), item.?maxReplicas.orValue(2147483647)].min()
    inactive: object.?spec.suspend.orValue(false)
  - { <<: *ray-cluster, apiVersion: ray.io/v1alpha1 }

  # One that has finished keeps its cluster, unless it says otherwise. A RayCluster that is left is booked in any case.
  - &ray-job
    name: ray
    apiVersion: ray.io/v1
    kind: RayJob
    resource: rayjobs
    podSets:
      - template: spec.rayClusterSpec.headGroupSpec.template
        count: "size(object.?spec.clusterSelector.orValue({})) > 0 ? 0 : 1"
      - each: spec.rayClusterSpec.workerGroupSpecs
        template: template
        count: >-
          size(object.?spec.clusterSelector.orValue({})) > 0 ||
          item.?suspend.orValue(false) ? 0 : item.?numOfHosts.orValue(1) *
          [[item.?replicas.orValue(0), item.?minReplicas.orValue(0)].max(), item.?maxReplicas.orValue(2147483647)].min()
      - template: spec.submitterPodTemplate
        count: >-
          object.?spec.submissionMode.orValue('') in ['', 'K8sJobMode'] &&
          !(object.?status.jobDeploymentStatus.orValue('') in ['Complete', 'Failed']) ? 1 : 0
    inactive: >-
      object.?spec.suspend.orValue(false) ||
      object.?status.jobDeploymentStatus.orValue('') in ['Complete', 'Failed'] &&
      (object.?spec.shutdownAfterJobFinishes.orValue(false) || object.?spec.deletionStrategy.hasValue())
    owns: [RayCluster.ray.io, Job.batch]
  - { <<: *ray-job, apiVersion: ray.io/v1alpha1 }

  - &ray-service
    name: ray
    apiVersion: ray.io/v1
    kind: RayService
    resource: rayservices
    podSets:
      - template: spec.rayClusterConfig.headGroupSpec.template
      - each: spec.rayClusterConfig.workerGroupSpecs
        template: template
        count: *ray-workers
    inactive: object.?spec.suspend.orValue(false)
    owns: [RayCluster.ray.io]
  - { <<: *ray-service, apiVersion: ray.io/v1alpha1 }

  - name: kubeflow
    apiVersion: kubeflow.org/v1
    kind: PyTorchJob
    resource: pytorchjobs
    podSets:
      - each: spec.pytorchReplicaSpecs
        template: template
        count: item.?replicas.orValue(1)
    inactive: &kubeflow-job-is-inactive >-
      object.?spec.runPolicy.suspend.orValue(false) ||
      object.?status.conditions.orValue([]).exists(c, c.type in ['Succeeded', 'Failed'] && c.status == 'True')

  - name: kubeflow
    apiVersion: kubeflow.org/v2beta1
    kind: MPIJob
    resource: mpijobs
    podSets:
      - template: spec.mpiReplicaSpecs.Launcher.template
      - template: spec.mpiReplicaSpecs.Worker.template
        count: object.?spec.mpiReplicaSpecs.Worker.replicas.orValue(0)
    inactive: *kubeflow-job-is-inactive
    owns: [Job.batch]

  - &notebook
    name: kubeflow
    apiVersion: kubeflow.org/v1
    kind: Notebook
    resource: notebooks
    template: spec.template
    inactive: "'kubeflow-resource-stopped' in object.?metadata.annotations.orValue({})"
    owns: [StatefulSet.apps]
  - { <<: *notebook, apiVersion: kubeflow.org/v1beta1 }
  - { <<: *notebook, apiVersion: kubeflow.org/v1alpha1 }

  - name: volcano
    apiVersion: batch.volcano.sh/v1alpha1
    kind: Job
    resource: jobs
    podSets:
      - each: spec.tasks
        template: template
        count: item.?replicas.orValue(0)
    inactive: object.?status.state.phase.orValue('') in ['Completed', 'Failed', 'Terminated', 'Aborted']

  # The count is that of one Job.
  - name: keda
    apiVersion: keda.sh/v1alpha1
    kind: ScaledJob
    resource: scaledjobs
    podSets:
      - template: spec.jobTargetRef.template
        count: >-
          [object.?spec.jobTargetRef.parallelism.orValue(1), object.?spec.jobTargetRef.completions.orValue(2147483647)].min()
    schedules: Job.batch

  - name: argo-rollouts
    apiVersion: argoproj.io/v1alpha1
    kind: Rollout
    resource: rollouts
    template: spec.template
    replicas: spec.replicas
    owns: [ReplicaSet.apps]

  - name: kruise
    apiVersion: agents.kruise.io/v1alpha1
    kind: SandboxSet
    resource: sandboxsets
    template: spec.template
    replicas: spec.replicas
    owns: [Sandbox.agents.kruise.io]
    unjudged: [spec.runtimes]

  - name: kruise
    apiVersion: agents.kruise.io/v1alpha1
    kind: Sandbox
    resource: sandboxes
    template: spec.template
    inactive: object.?spec.paused.orValue(false) || object.?status.phase.orValue('') in ['Succeeded', 'Failed']
    unjudged: [spec.runtimes]

  # It grows by itself, so it is charged for the most that it may have.
  - name: opensandbox
    apiVersion: sandbox.opensandbox.io/v1alpha1
    kind: Pool
    resource: pools
    template: spec.template
    replicas: spec.capacitySpec.poolMax
    minReplicas: spec.capacitySpec.poolMin
    hasScale: false

  # With a poolRef, its pods are those of the Pool.
  - name: opensandbox
    apiVersion: sandbox.opensandbox.io/v1alpha1
    kind: BatchSandbox
    resource: batchsandboxes
    template: spec.template
    replicas: spec.replicas
    hasScale: false
    inactive: object.?spec.poolRef.orValue('') != '' || object.?spec.pause.orValue(false)
    unjudged: [spec.shardPatches]
