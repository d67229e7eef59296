{{- if .Values.controllers.pools.enabled }}
---
{{ include "poolgate.role" (list . "ClusterRole" "poolgate-pools") }}
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [create, delete, patch]
  - apiGroups: [""]
    resources: [pods/status]
    verbs: [patch]
  - apiGroups: [""]
    resources: [persistentvolumeclaims]
    verbs: [get, list, watch, create, delete]
  - apiGroups: [apps]
    resources: [controllerrevisions]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [agents.navix.sh]
    resources: [sandboxpools/status]
    verbs: [patch]
  - apiGroups: [agents.navix.sh]
    resources: [sandboxpools/finalizers]
    verbs: [update]
{{- end }}
{{- if .Values.controllers.managedResources.enabled }}
---
{{ include "poolgate.role" (list . "ClusterRole" "poolgate-managed-resources") }}
rules:
  - apiGroups: [poolgate.dev]
    resources: [managedresources]
    verbs: [get, list, watch]
  - apiGroups: [poolgate.dev]
    resources: [managedresources/status]
    verbs: [patch]
  # Each ManagedResource reads and writes as its own ServiceAccount.
  - apiGroups: [""]
    resources: [serviceaccounts/token]
    verbs: [create]
{{- end }}
{{- if .Values.controllers.nodes.enabled }}
---
{{ include "poolgate.role" (list . "ClusterRole" "poolgate-nodes") }}
rules:
  - apiGroups: [""]
    resources: [nodes]
    verbs: [patch, update, delete]
  - apiGroups: [storage.k8s.io]
    resources: [volumeattachments]
    verbs: [list, delete]
{{- end }}
{{- if .Values.controllers.fleet.enabled }}
---
{{ include "poolgate.role" (list . "Role" "poolgate-fleet") }}
rules:
  # The members' kubeconfigs.
  - apiGroups: [""]
    resources: [secrets]
    verbs: [list, watch]
{{- end }}
{{- if (.Values.controllers.reports).enabled }}
---
{{ include "poolgate.role" (list . "ClusterRole" "poolgate-reports") }}
rules:
  - apiGroups: [openreports.io]
    resources: [reports]
    verbs: [get, list, watch, create, update, delete]
  # The other kinds of workload may be watched already.
  - apiGroups: [agents.navix.sh]
    resources: [sandboxenvs, sandboxtemplates]
    verbs: [watch]
{{- end }}
