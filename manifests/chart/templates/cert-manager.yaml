{{- if .Values.certManager.enabled }}
{{- if not .Values.certManager.issuerRef }}
---
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  name: poolgate-self-signed
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "poolgate.labels" . | nindent 4 }}
spec:
  selfSigned: {}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  name: poolgate-ca
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "poolgate.labels" . | nindent 4 }}
spec:
  isCA: true
  commonName: poolgate-ca
  secretName: poolgate-issued-ca
  duration: {{ .Values.certManager.caDuration }}
  privateKey:
    algorithm: ECDSA
    size: 256
    # With the same key, a renewed CA still vouches for the certificate that is being served.
    rotationPolicy: Never
  issuerRef:
    kind: Issuer
    name: poolgate-self-signed
---
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  {{- include "poolgate.metadata" . | nindent 2 }}
spec:
  ca:
    secretName: poolgate-issued-ca
{{- end }}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  {{- include "poolgate.metadata" . | nindent 2 }}
spec:
  # Not poolgate-tls, which replicas with self-managed certificates still use during a switch.
  secretName: poolgate-issued-tls
  duration: {{ .Values.certManager.duration }}
  dnsNames:
    - poolgate.{{ .Release.Namespace }}.svc
  usages: [digital signature, server auth]
  privateKey:
    algorithm: ECDSA
    size: 256
    rotationPolicy: Always
  issuerRef:
    {{- .Values.certManager.issuerRef | default (dict "kind" "Issuer" "name" "poolgate") | toYaml | nindent 4 }}
{{- end }}
