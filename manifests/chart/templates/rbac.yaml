{{ include "poolgate.role" (list . "ClusterRole" "poolgate") }}
rules:
  - apiGroups: [""]
    resources: [pods, nodes, namespaces, limitranges, resourcequotas]
    verbs: [get, list, watch]
  # These are watched only while a quota has a key for storage or devices.
  - apiGroups: [""]
    resources: [persistentvolumeclaims]
    verbs: [get, list, watch]
  - apiGroups: [storage.k8s.io]
    resources: [storageclasses]
    verbs: [list, watch]
  - apiGroups: [resource.k8s.io]
    resources: [resourceclaims, resourceclaimtemplates, deviceclasses]
    verbs: [get, list, watch]
  # To tell a controller from a tenant who has only named an owner.
  - apiGroups: [authorization.k8s.io]
    resources: [subjectaccessreviews]
    verbs: [create]
  - apiGroups: [node.k8s.io]
    resources: [runtimeclasses]
    verbs: [get, list, watch]
  - apiGroups: [scheduling.k8s.io]
    resources: [priorityclasses]
    verbs: [list, watch]
  - apiGroups: [agents.navix.sh]
    resources: [sandboxpools]
    verbs: [get, list, watch]
  {{- /* Workloads are read for a scale, a reference, an owner or a rollback, and watched if a quota counts them. */}}
  {{- $off := dict }}
  {{- range (.Values.config | default dict).workloads }}
  {{- if eq (.scope | default "") "none" }}
  {{- $_ := set $off .name true }}
  {{- else if and .apiVersion .resource }}
  - apiGroups: [{{ regexReplaceAll "/?[^/]*$" .apiVersion "" | quote }}]
    resources: [{{ .resource | quote }}]
    verbs: [get, list, watch]
  {{- end }}
  {{- end }}
  {{- if not (hasKey $off "scitix") }}
  - apiGroups: [agents.navix.sh]
    resources: [sandboxenvs, sandboxtemplates]
    verbs: [get, list]
  {{- end }}
  {{- if not (hasKey $off "agent-sandbox") }}
  - apiGroups: [agents.x-k8s.io]
    resources: [sandboxes]
    verbs: [get, list, watch]
  - apiGroups: [extensions.agents.x-k8s.io]
    resources: [sandboxtemplates, sandboxwarmpools, sandboxclaims]
    verbs: [get, list, watch]
  {{- end }}
  {{- if not (hasKey $off "kubernetes") }}
  - apiGroups: [""]
    resources: [replicationcontrollers]
    verbs: [get, list, watch]
  - apiGroups: [apps]
    resources: [deployments, replicasets, statefulsets, daemonsets]
    verbs: [get, list, watch]
  - apiGroups: [apps]
    resources: [controllerrevisions]
    verbs: [get, list]
  - apiGroups: [batch]
    resources: [jobs, cronjobs]
    verbs: [get, list, watch]
  {{- end }}
  {{- if not (hasKey $off "kruise") }}
  - apiGroups: [apps.kruise.io]
    resources: [clonesets, statefulsets]
    verbs: [get, list, watch]
  - apiGroups: [agents.kruise.io]
    resources: [sandboxsets, sandboxes]
    verbs: [get, list, watch]
  - apiGroups: [apps]
    resources: [controllerrevisions]
    verbs: [list]
  {{- end }}
  {{- if not (hasKey $off "jobset") }}
  - apiGroups: [jobset.x-k8s.io]
    resources: [jobsets]
    verbs: [get, list, watch]
  {{- end }}
  {{- if not (hasKey $off "lws") }}
  - apiGroups: [leaderworkerset.x-k8s.io]
    resources: [leaderworkersets]
    verbs: [get, list, watch]
  {{- end }}
  {{- if not (hasKey $off "ray") }}
  - apiGroups: [ray.io]
    resources: [rayclusters, rayjobs, rayservices]
    verbs: [get, list, watch]
  {{- end }}
  {{- if not (hasKey $off "kubeflow") }}
  - apiGroups: [kubeflow.org]
    resources: [pytorchjobs, mpijobs, notebooks]
    verbs: [get, list, watch]
  {{- end }}
  {{- if not (hasKey $off "volcano") }}
  - apiGroups: [batch.volcano.sh]
    resources: [jobs]
    verbs: [get, list, watch]
  {{- end }}
  {{- if not (hasKey $off "keda") }}
  - apiGroups: [keda.sh]
    resources: [scaledjobs]
    verbs: [get, list, watch]
  {{- end }}
  {{- if not (hasKey $off "argo-rollouts") }}
  - apiGroups: [argoproj.io]
    resources: [rollouts]
    verbs: [get, list, watch]
  {{- end }}
  {{- if not (hasKey $off "opensandbox") }}
  - apiGroups: [sandbox.opensandbox.io]
    resources: [pools, batchsandboxes]
    verbs: [get, list, watch]
  {{- end }}
  # To learn that a kind has been installed, without polling for it.
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    verbs: [list, watch]
  - apiGroups: [poolgate.dev]
    resources: [sandboxquotas, admissions, clusteradmissions, jsonnetlibraries]
    verbs: [get, list, watch]
  # To give a quota that 0.2.0 stored with no spec.workloads the list that it meant.
  - apiGroups: [poolgate.dev]
    resources: [sandboxquotas]
    verbs: [patch]
  - apiGroups: [poolgate.dev]
    resources: [sandboxquotas/status, admissions/status, clusteradmissions/status]
    verbs: [update, patch]
  - apiGroups: [poolgate.dev]
    resources: [sandboxquotaviews]
    verbs: [get, list, watch, create, update, delete]
  - apiGroups: [events.k8s.io]
    resources: [events]
    verbs: [create, patch]
  # These are made by server-side apply and watched by name, so the name limits every verb.
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations, validatingwebhookconfigurations]
    resourceNames: [poolgate]
    verbs: [get, list, watch, create, update, patch, delete]
  # This ClusterRole owns the webhook configurations, so that an uninstall removes them.
  - apiGroups: [rbac.authorization.k8s.io]
    resources: [clusterroles]
    resourceNames: [poolgate]
    verbs: [get]
  - apiGroups: [rbac.authorization.k8s.io]
    resources: [clusterroles/finalizers]
    resourceNames: [poolgate]
    verbs: [update]
---
{{ include "poolgate.role" (list . "Role" "poolgate") }}
rules:
  # RBAC cannot limit a plain create by name.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [poolgate]
    verbs: [get, list, watch, update]
  {{- if not .Values.certManager.enabled }}
  - apiGroups: [""]
    resources: [secrets]
    verbs: [create]
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [poolgate-tls]
    verbs: [get, list, watch, update]
  {{- end }}
