# Kinds of one's own. docs/workloads.md has every key, and `poolgate print workloads` more examples.
apiVersion: poolgate.dev/v1alpha1
kind: Config
workloads:
  - name: runners
    apiVersion: example.com/v1
    kind: RunnerSet
    resource: runnersets
    template: spec.template
    replicas: spec.replicas
  - name: herds
    apiVersion: example.com/v1
    kind: Herd
    resource: herds
    inactive: object.spec.?suspend.orValue(false)
    podSets:
      - template: spec.leader.template
      - each: spec.groups
        template: template
        count: item.replicas * item.?hosts.orValue(1)
plugins:
  - name: pod-security
  - name: resource-quota
