# Apply this in each member cluster of a fleet. It makes the read-only identity with which the
# `fleet` controller watches that cluster. A token for the member's kubeconfig comes from:
#
#   kubectl -n poolgate-fleet create token poolgate-fleet-member --duration 720h
#
# The namespace is not poolgate-system, so deleting these objects spares a member's own poolgate.
apiVersion: v1
kind: Namespace
metadata:
  name: poolgate-fleet
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: poolgate-fleet-member
  namespace: poolgate-fleet
automountServiceAccountToken: false
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: poolgate-fleet-member
rules:
  - apiGroups: [""]
    resources: [pods, nodes, namespaces, limitranges, resourcequotas]
    verbs: [get, list, watch]
  - apiGroups: [node.k8s.io]
    resources: [runtimeclasses]
    verbs: [get, list, watch]
  - apiGroups: [scheduling.k8s.io]
    resources: [priorityclasses]
    verbs: [get, list, watch]
  - apiGroups: [agents.navix.sh]
    resources: [sandboxpools]
    verbs: [get, list, watch]
  - apiGroups: [poolgate.dev]
    resources: [sandboxquotas]
    verbs: [get, list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: poolgate-fleet-member
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: poolgate-fleet-member
subjects:
  - kind: ServiceAccount
    name: poolgate-fleet-member
    namespace: poolgate-fleet
