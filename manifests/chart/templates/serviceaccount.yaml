apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "poolgate.metadata" . | nindent 2 }}
  {{- with .Values.serviceAccountAnnotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
