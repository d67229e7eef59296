{{- define "poolgate.selector" -}}
app.kubernetes.io/name: poolgate
{{- end }}

{{/* Helm adds its managed-by label at install time. Leaving it out keeps install.yaml truthful. */}}
{{- define "poolgate.labels" -}}
{{ include "poolgate.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
{{- end }}

{{/* The metadata of a namespaced object named poolgate. */}}
{{- define "poolgate.metadata" -}}
name: poolgate
namespace: {{ .Release.Namespace | quote }}
labels:
  {{- include "poolgate.labels" . | nindent 2 }}
{{- end }}

{{- define "poolgate.image" -}}
{{- with .Values.image -}}
{{ .repository }}{{ if .digest }}@{{ .digest }}{{ else }}:{{ .tag | default $.Chart.AppVersion }}{{ end }}
{{- end }}
{{- end }}

{{/* An upgrade with --reuse-values brings no default for a new value, so these two repeat theirs. */}}
{{- define "poolgate.webhookPort" -}}
{{ (.Values.ports).webhook | default 8443 | int }}
{{- end }}

{{- define "poolgate.opsPort" -}}
{{ (.Values.ports).ops | default 8081 | int }}
{{- end }}

{{/* The value of --controllers. */}}
{{- define "poolgate.controllers" -}}
{{- $names := list }}
{{- range list "pools" "managedResources" "nodes" "fleet" "reports" }}
{{- if (index $.Values.controllers . | default dict).enabled }}
{{- $names = append $names (kebabcase .) }}
{{- end }}
{{- end }}
{{- join "," $names }}
{{- end }}

{{/*
A binding to the ServiceAccount, then the head of its role; the caller goes on with `rules`.
Takes a list: the root context, Role or ClusterRole, and the name.
*/}}
{{- define "poolgate.role" -}}
{{- $root := index . 0 }}
{{- $kind := index . 1 }}
{{- $name := index . 2 -}}
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata:
  name: {{ $name }}
  {{- if eq $kind "Role" }}
  namespace: {{ $root.Release.Namespace | quote }}
  {{- end }}
  labels:
    {{- include "poolgate.labels" $root | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: {{ $kind }}
  name: {{ $name }}
subjects:
  - kind: ServiceAccount
    name: poolgate
    namespace: {{ $root.Release.Namespace | quote }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
metadata:
  name: {{ $name }}
  {{- if eq $kind "Role" }}
  namespace: {{ $root.Release.Namespace | quote }}
  {{- end }}
  labels:
    {{- include "poolgate.labels" $root | nindent 4 }}
{{- end }}
