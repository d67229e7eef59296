# Kinds of one's own. docs/workloads.md says what these paths cannot express.
apiVersion: poolgate.dev/v1alpha1
kind: Config
workloads:
  - name: rollouts
    apiVersion: argoproj.io/v1alpha1
    kind: Rollout
    resource: rollouts
    template: spec.template
    replicas: spec.replicas
    podLabel: rollouts-pod-template-hash
  - name: sandbox-sets
    apiVersion: agents.kruise.io/v1alpha1
    kind: SandboxSet
    resource: sandboxsets
    template: spec.template
    replicas: spec.replicas
    podLabel: agents.kruise.io/created-by
  - name: opensandbox
    apiVersion: sandbox.opensandbox.io/v1alpha1
    kind: Pool
    resource: pools
    template: spec.template
    replicas: spec.capacitySpec.poolMax
    podLabel: sandbox.opensandbox.io/pool-name
plugins:
  - name: pod-security
  - name: resource-quota
