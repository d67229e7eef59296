{{- with .Values.config }}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "poolgate.metadata" $ | nindent 2 }}
data:
  config.yaml: |
    {{- merge (dict "apiVersion" "poolgate.dev/v1alpha1" "kind" "Config") (deepCopy .) | toYaml | nindent 4 }}
{{- end }}
