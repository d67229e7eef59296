{{- if .Values.prometheusRule.enabled }}
{{- /* The labels that the ServiceMonitor's targets get. */}}
{{- $job := printf "job=\"poolgate\", namespace=%q" .Release.Namespace }}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- include "poolgate.metadata" . | nindent 2 }}
    {{- with .Values.prometheusRule.labels }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
spec:
  groups:
    - name: poolgate
      rules:
        - alert: PoolgateDown
          expr: absent(up{ {{- $job -}} } == 1)
          for: 2m
          labels:
            severity: critical
          annotations:
            summary: No poolgate replica is up.
            description: Under failurePolicy Fail, pools and pods in scope are refused. `poolgate unregister` lets them through.
        - alert: PoolgateNotReady
          expr: max(poolgate_ready{ {{- $job -}} }) == 0
          for: 2m
          labels:
            severity: critical
          annotations:
            summary: No poolgate replica is ready.
            description: The Service has no endpoint, so every call fails. /readyz says what a replica waits for.
        - alert: PoolgateUnregistered
          expr: max by (configuration) (poolgate_webhooks_registered{ {{- $job -}} }) == 0
          for: 2m
          labels:
            severity: critical
          annotations:
            summary: The {{ "{{ $labels.configuration }}" }} webhook configuration does not exist.
            description: No policy or quota is enforced. After `poolgate unregister`, `poolgate unregister --undo` resumes.
        - alert: PoolgateCertificateRejected
          expr: sum(increase(poolgate_certificate_rejections_total{ {{- $job -}} }[10m])) > 2
          for: 1m
          labels:
            severity: critical
          annotations:
            summary: Callers do not trust poolgate's certificate.
            description: If the caller is the API server, the caBundle of a webhook configuration is wrong, and its calls fail.
        - alert: PoolgateInternalErrors
          expr: |
            sum by (endpoint) (rate(poolgate_requests_total{ {{- $job }}, endpoint=~"mutate|validate", result="error"}[5m]))
              / sum by (endpoint) (rate(poolgate_requests_total{ {{- $job -}} }[5m])) > 0.01
          for: 10m
          labels:
            severity: critical
          annotations:
            summary: Over 1% of reviews at {{ "{{ $labels.endpoint }}" }} end in an internal error.
            description: The log names the plugin and the cause.
        - alert: PoolgateRejectingRequests
          expr: sum by (reason) (rate(poolgate_requests_total{ {{- $job }}, result="rejected"}[5m])) > 0
          for: 15m
          labels:
            severity: warning
          annotations:
            summary: Requests are turned away unjudged ({{ "{{ $labels.reason }}" }}).
            description: The server is overloaded, or something other than the API server is calling it.
        - alert: PoolgateSlow
          expr: |
            histogram_quantile(0.99,
              sum by (endpoint, le) (rate(poolgate_request_duration_seconds_bucket{ {{- $job -}} }[5m]))) > 1
          for: 10m
          labels:
            severity: warning
          annotations:
            summary: Over 1% of reviews at {{ "{{ $labels.endpoint }}" }} take more than a second.
            description: poolgate_plugin_duration_seconds shows which plugin takes the time.
        - alert: PoolgateCertificateExpiring
          expr: |
            poolgate_certificate_expiry_timestamp_seconds{ {{- $job -}} } - time()
              < {{ int .Values.prometheusRule.certificateExpirySeconds }}
          for: 15m
          labels:
            severity: critical
          annotations:
            summary: The certificate of {{ "{{ $labels.pod }}" }} expires in {{ "{{ $value | humanizeDuration }}" }}.
            description: It has not been renewed. Once it expires, every call from the API server fails.
        - alert: PoolgateCertificateReloadFailing
          expr: increase(poolgate_certificate_reload_errors_total{ {{- $job -}} }[15m]) > 0
          for: 5m
          labels:
            severity: warning
          annotations:
            summary: Replica {{ "{{ $labels.pod }}" }} could not load a new certificate.
            description: It goes on serving the last good one.
        - alert: PoolgateConfigInvalid
          expr: poolgate_config_valid{ {{- $job -}} } == 0
          for: 5m
          labels:
            severity: warning
          annotations:
            summary: Replica {{ "{{ $labels.pod }}" }} refused the new config.
            description: The old config stays in force, but a replica that restarts will not come up. The log gives the line.
        - alert: PoolgateNoLeader
          expr: max(poolgate_leader{ {{- $job -}} }) == 0
          for: 5m
          labels:
            severity: warning
          annotations:
            summary: No replica holds the Lease.
            description: Admission goes on, but nothing is reconciled.
        - alert: PoolgateReconcileErrors
          expr: sum by (controller) (rate(poolgate_reconcile_errors_total{ {{- $job -}} }[10m])) > 0
          for: 20m
          labels:
            severity: warning
          annotations:
            summary: The {{ "{{ $labels.controller }}" }} controller keeps failing.
            description: The leader's log has the cause.
        - alert: PoolgateWatchErrors
          expr: sum by (kind) (rate(poolgate_watch_errors_total{ {{- $job -}} }[5m])) > 0
          for: 15m
          labels:
            severity: warning
          annotations:
            summary: The watch of {{ "{{ $labels.kind }}" }} keeps failing.
            description: Verdicts may rest on a stale cache.
        - alert: PoolgateQuotaNearlyFull
          expr: |
            max by (quota, resource) (poolgate_quota_used{ {{- $job -}} })
              / max by (quota, resource) (poolgate_quota_limit{ {{- $job -}} } > 0) >= 0.9
          for: 15m
          labels:
            severity: warning
          annotations:
            summary: SandboxQuota {{ "{{ $labels.quota }}" }} has used {{ "{{ $value | humanizePercentage }}" }} of its {{ "{{ $labels.resource }}" }}.
            description: Its workloads will soon be unable to grow. `kubectl get sandboxquotaviews -A` shows who uses it.
        - alert: PoolgateExemptionExpiring
          expr: |
            min by (plugin, exemption) (poolgate_exemption_expiry_timestamp_seconds{ {{- $job -}} }) - time()
              > 0 < 14 * 24 * 3600
          labels:
            severity: warning
          annotations:
            summary: The exemption {{ "{{ $labels.exemption }}" }} of {{ "{{ $labels.plugin }}" }} expires in {{ "{{ $value | humanizeDuration }}" }}.
            description: New pods that rely on it will then be refused. `poolgate scan` shows whose they are.
    # Each sample is what was held in one minute, so sum_over_time gives the resource-hours of any period.
    - name: poolgate-usage
      interval: 1m
      rules:
        - record: tenant_namespace:poolgate_quota_used:resource_hours
          expr: max by (quota, tenant_namespace, resource) (poolgate_quota_namespace_used{ {{- $job -}} }) / 60
        - record: tenant_namespace:poolgate_quota_running:resource_hours
          expr: max by (quota, tenant_namespace, resource) (poolgate_quota_namespace_running{ {{- $job -}} }) / 60
{{- end }}
