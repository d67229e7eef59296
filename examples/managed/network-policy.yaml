# Keeps a deny-all NetworkPolicy for every SandboxPool, in any namespace. Needs --controllers managed-resources.
apiVersion: poolgate.dev/v1alpha1
kind: ManagedResource
metadata:
  name: isolate-pools
  namespace: poolgate-system
spec:
  serviceAccountRef: {name: isolate-pools}
  context:
    - name: pools
      resource: {apiVersion: agents.navix.sh/v1alpha1, kind: SandboxPool, namespace: ""}
    - name: policies
      resource:
        apiVersion: networking.k8s.io/v1
        kind: NetworkPolicy
        namespace: ""
        labelSelector:
          matchLabels: {app.kubernetes.io/managed-by: isolate-pools}
  triggers:
    - name: pool
      watchContextResource: {name: pools}
    # Puts back a policy that someone edits or deletes.
    - name: policy
      watchContextResource: {name: policies}
  applyOptions: {force: true}
  template: |
    local lib = import 'poolgate.libsonnet';
    local id(object) = [object.metadata.namespace, object.metadata.name];

    local wanted = [
      {
        apiVersion: 'networking.k8s.io/v1',
        kind: 'NetworkPolicy',
        metadata: {
          name: 'isolate-' + pool.metadata.name,
          namespace: pool.metadata.namespace,
          labels: { 'app.kubernetes.io/managed-by': 'isolate-pools' },
        },
        spec: {
          podSelector: { matchLabels: { 'agentbox.navix.sh/sandbox-pool': pool.metadata.name } },
          policyTypes: ['Ingress', 'Egress'],
        },
      }
      for pool in lib.context().pools
    ];
    local kept = std.set(std.map(id, wanted));

    wanted + [
      lib.markForDelete(policy, preconditionUID=policy.metadata.uid)
      for policy in lib.context().policies
      if !std.setMember(id(policy), kept)
    ]
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: isolate-pools
  namespace: poolgate-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: isolate-pools
rules:
  - {apiGroups: [agents.navix.sh], resources: [sandboxpools], verbs: [list, watch]}
  - {apiGroups: [networking.k8s.io], resources: [networkpolicies], verbs: [list, watch, create, patch, delete]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: isolate-pools
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: isolate-pools}
subjects:
  - {kind: ServiceAccount, name: isolate-pools, namespace: poolgate-system}
