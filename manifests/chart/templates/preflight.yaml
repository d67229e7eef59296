{{- /* An upgrade with --reuse-values brings no default for a new value. */}}
{{- if (.Values.preflight | default (dict "enabled" true)).enabled }}
{{- $account := printf "system:serviceaccount:%s:poolgate" .Release.Namespace }}
{{- /* By family, what its controllers make before they make a pod. */}}
{{- $granted := dict "kubernetes" (dict "apps" "replicasets" "batch" "jobs") "agent-sandbox" (dict "agents.x-k8s.io" "sandboxes") "scitix" (dict "agents.navix.sh" "sandboxpools") }}
{{- range (.Values.config | default dict).workloads }}
{{- if eq (.scope | default "") "none" }}
{{- $_ := unset $granted .name }}
{{- end }}
{{- end }}
# RBAC cannot tell a dry run from a real create, so this policy does.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: poolgate-dry-runs-only
  labels:
    {{- include "poolgate.labels" . | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [""]
        apiVersions: [v1]
        operations: [CREATE]
        resources: [pods]
      {{- range $granted }}
      {{- range $group, $resource := . }}
      - apiGroups: [{{ $group }}]
        apiVersions: ["*"]
        operations: [CREATE]
        resources: [{{ $resource }}]
      {{- end }}
      {{- end }}
  matchConditions:
    - name: by-poolgate
      # kustomize can move the account to another namespace, and cannot edit this text.
      expression: >-
        request.userInfo.username == {{ $account | squote }} ||
        (request.userInfo.username.matches('^system:serviceaccount:[^:]+:poolgate$') &&
        authorizer.group('').resource('pods').check('create').allowed())
  validations:
    {{- if .Values.controllers.pools.enabled }}
    - expression: >-
        request.dryRun || (request.resource.resource == 'pods' && object.metadata.?ownerReferences.orValue([]).exists(owner,
        owner.kind == 'SandboxPool' && owner.apiVersion.startsWith('agents.navix.sh/')))
      message: poolgate may create a pod only as a dry run, or for a SandboxPool, and a workload only as a dry run
    {{- else }}
    - expression: request.dryRun
      message: poolgate may create a pod only as a dry run, and a workload likewise
    {{- end }}
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: poolgate-dry-runs-only
  labels:
    {{- include "poolgate.labels" . | nindent 4 }}
spec:
  policyName: poolgate-dry-runs-only
  validationActions: [Deny]
---
{{ include "poolgate.role" (list . "ClusterRole" "poolgate-preflight") }}
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [create]
  {{- range $granted }}
  {{- range $group, $resource := . }}
  - apiGroups: [{{ $group }}]
    resources: [{{ $resource }}]
    verbs: [create]
  {{- end }}
  {{- end }}
  # The API server waits 1.5 s for this account before it says that a namespace has none.
  - apiGroups: [""]
    resources: [serviceaccounts]
    resourceNames: [default]
    verbs: [get]
---
# A review holds a seat of the API server while it waits for poolgate. With seats of its own, poolgate never waits for those.
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: PriorityLevelConfiguration
metadata:
  name: poolgate
  labels:
    {{- include "poolgate.labels" . | nindent 4 }}
spec:
  type: Limited
  limited:
    nominalConcurrencyShares: 20
    lendablePercent: 0
    limitResponse:
      type: Queue
      queuing: {queues: 16, handSize: 4, queueLengthLimit: 100}
---
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: FlowSchema
metadata:
  name: poolgate
  labels:
    {{- include "poolgate.labels" . | nindent 4 }}
spec:
  matchingPrecedence: 1000
  priorityLevelConfiguration:
    name: poolgate
  distinguisherMethod:
    type: ByNamespace
  rules:
    - subjects:
        - kind: ServiceAccount
          serviceAccount:
            name: poolgate
            namespace: {{ .Release.Namespace | quote }}
      resourceRules:
        {{- /* What a review waits for: its dry run, its live reads, and the ledger. */}}
        - apiGroups: ["*"]
          resources: ["*"]
          verbs: [get]
          namespaces: ["*"]
          clusterScope: true
        - apiGroups: ["", apps, batch, agents.x-k8s.io, agents.navix.sh]
          resources: [pods, replicasets, jobs, sandboxes, sandboxpools]
          verbs: [create]
          namespaces: ["*"]
        - apiGroups: [poolgate.dev]
          resources: [sandboxquotas, sandboxquotas/status]
          verbs: [get, update]
          clusterScope: true
{{- end }}
