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
      targetPort: 8443
    {{- if .Values.serviceMonitor.enabled }}
    - name: ops
      port: 8081
      targetPort: 8081
    {{- end }}
