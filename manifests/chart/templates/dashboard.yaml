{{- if (.Values.grafanaDashboard).enabled }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: poolgate-dashboard
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "poolgate.labels" . | nindent 4 }}
    {{- .Values.grafanaDashboard.labels | default (dict "grafana_dashboard" "1") | toYaml | nindent 4 }}
data:
  poolgate.json: {{ .Files.Get "dashboard.json" | quote }}
{{- end }}
