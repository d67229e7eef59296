{{- if .Values.networkPolicy.enabled }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "poolgate.metadata" . | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "poolgate.selector" . | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - ports:
        - port: {{ include "poolgate.webhookPort" . }}
          protocol: TCP
        # The name covers old replicas while the port changes. Not every network plugin knows names.
        - port: webhook
          protocol: TCP
      {{- with .Values.networkPolicy.webhookFrom }}
      from:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    - ports:
        - port: {{ include "poolgate.opsPort" . }}
          protocol: TCP
      {{- with .Values.networkPolicy.metricsFrom }}
      from:
        {{- toYaml . | nindent 8 }}
      {{- end }}
{{- end }}
