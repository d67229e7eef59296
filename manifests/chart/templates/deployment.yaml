{{- $certManager := .Values.certManager.enabled }}
{{- $webhookPort := include "poolgate.webhookPort" . }}
{{- $opsPort := include "poolgate.opsPort" . }}
{{- if eq $webhookPort $opsPort }}
{{- fail "ports.webhook and ports.ops must differ" }}
{{- end }}
{{- $hasVolumes := or .Values.config $certManager .Values.clientCA.configMap -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "poolgate.metadata" . | nindent 2 }}
spec:
  replicas: {{ int .Values.replicas }}
  strategy:
    type: RollingUpdate
    rollingUpdate:
      {{- if and .Values.hostNetwork (gt (int .Values.replicas) 1) }}
      # With no spare node, a new replica can start only once an old one has freed its ports.
      maxUnavailable: 1
      {{- else }}
      maxUnavailable: 0
      {{- end }}
      maxSurge: 1
  selector:
    matchLabels:
      {{- include "poolgate.selector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- merge (include "poolgate.labels" . | fromYaml) (.Values.podLabels | default dict) | toYaml | nindent 8 }}
      {{- with .Values.podAnnotations }}
      annotations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      serviceAccountName: poolgate
      # The Service's variables would start with POOLGATE_, as the server's own settings do.
      enableServiceLinks: false
      terminationGracePeriodSeconds: 45
      {{- if .Values.hostNetwork }}
      hostNetwork: true
      dnsPolicy: ClusterFirstWithHostNet
      {{- end }}
      {{- with .Values.priorityClassName }}
      priorityClassName: {{ quote . }}
      {{- end }}
      {{- range $field := list "imagePullSecrets" "nodeSelector" "tolerations" "affinity" }}
      {{- with index $.Values $field }}
      {{ $field }}:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- end }}
      topologySpreadConstraints:
        {{- with .Values.topologySpreadConstraints }}
        {{- toYaml . | nindent 8 }}
        {{- else }}
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          matchLabelKeys: [pod-template-hash]
          labelSelector:
            matchLabels:
              {{- include "poolgate.selector" . | nindent 14 }}
        {{- end }}
      {{- with .Values.podSecurityContext }}
      securityContext:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      containers:
        - name: poolgate
          image: {{ include "poolgate.image" . | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args:
            - serve
            - --in-cluster
            - --listen=[::]:{{ $webhookPort }}
            - --ops-listen=[::]:{{ $opsPort }}
            - --namespace=$(POD_NAMESPACE)
            - --webhook-service=poolgate:443
            - --webhook-owner=poolgate
            - --log-format=json
            - --shutdown-delay=5s
            {{- if $certManager }}
            - --cert-dir=/etc/poolgate-tls
            - --webhook-ca-from=$(POD_NAMESPACE)/poolgate
            {{- else }}
            - --cert-secret=poolgate-tls
            {{- with .Values.certificates.caLifetime }}
            - --ca-lifetime={{ . }}
            {{- end }}
            {{- with .Values.certificates.certLifetime }}
            - --cert-lifetime={{ . }}
            {{- end }}
            {{- end }}
            {{- if .Values.config }}
            - --config=/etc/poolgate/config.yaml
            {{- end }}
            {{- if .Values.clientCA.configMap }}
            - --client-ca=/etc/poolgate-client-ca/ca.crt
            {{- end }}
            {{- with include "poolgate.controllers" . }}
            - --controllers={{ . }}
            {{- end }}
            {{- with .Values.controllers.nodes }}
            {{- if .enabled }}
            {{- $provider := required "controllers.nodes.provider must name a program when controllers.nodes.enabled is true" .provider }}
            - {{ print "--node-provider=" $provider | quote }}
            {{- with .monitorPeriod }}
            - --node-monitor-period={{ . }}
            {{- end }}
            {{- if not (kindIs "invalid" .maxDeletions) }}
            - --node-max-deletions={{ int .maxDeletions }}
            {{- end }}
            {{- if .dryRun }}
            - --node-dry-run
            {{- end }}
            {{- end }}
            {{- end }}
            {{- range .Values.extraArgs }}
            - {{ quote . }}
            {{- end }}
          env:
            - name: POD_NAMESPACE
              valueFrom:
                fieldRef:
                  fieldPath: metadata.namespace
            {{- with .Values.extraEnv }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          ports:
            - name: webhook
              containerPort: {{ $webhookPort }}
            - name: ops
              containerPort: {{ $opsPort }}
          livenessProbe:
            httpGet:
              path: /healthz
              port: {{ $opsPort }}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet:
              path: /readyz
              port: {{ $opsPort }}
            periodSeconds: 3
            timeoutSeconds: 3
          {{- with .Values.resources }}
          resources:
            {{- toYaml . | nindent 12 }}
          {{- end }}
          {{- with .Values.securityContext }}
          securityContext:
            {{- toYaml . | nindent 12 }}
          {{- end }}
          {{- if or $hasVolumes .Values.extraVolumeMounts }}
          # Whole directories: the kubelet never updates a subPath mount.
          volumeMounts:
            {{- if .Values.config }}
            - name: config
              mountPath: /etc/poolgate
              readOnly: true
            {{- end }}
            {{- if $certManager }}
            - name: tls
              mountPath: /etc/poolgate-tls
              readOnly: true
            {{- end }}
            {{- if .Values.clientCA.configMap }}
            - name: client-ca
              mountPath: /etc/poolgate-client-ca
              readOnly: true
            {{- end }}
            {{- with .Values.extraVolumeMounts }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          {{- end }}
      {{- if or $hasVolumes .Values.extraVolumes }}
      volumes:
        {{- if .Values.config }}
        - name: config
          configMap:
            name: poolgate
        {{- end }}
        {{- if $certManager }}
        - name: tls
          secret:
            secretName: poolgate-issued-tls
        {{- end }}
        {{- if .Values.clientCA.configMap }}
        - name: client-ca
          configMap:
            name: {{ quote .Values.clientCA.configMap }}
            items:
              - key: {{ quote .Values.clientCA.key }}
                path: ca.crt
        {{- end }}
        {{- with .Values.extraVolumes }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
      {{- end }}
