apiVersion: v1
kind: Service
metadata:
  {{- include "poolgate.metadata" . | nindent 2 }}
spec:
  selector:
    {{- include "poolgate.selector" . | nindent 4 }}
  ports:
    - name: webhook
      port: 443
      # By name, so that it reaches old and new replicas while the port changes.
      targetPort: webhook
    {{- if .Values.serviceMonitor.enabled }}
    - name: ops
      port: 8081
      targetPort: ops
    {{- end }}
