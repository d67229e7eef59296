# Objects are named `poolgate` whatever the release is called: a cluster has one installation.

image:
  # No image is published. Build the Dockerfile, push it, and name it here.
  repository: poolgate
  # Empty means the chart's appVersion.
  tag: ""
  # sha256:..., used instead of the tag.
  digest: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

# Every replica admits; one of them, the leader, also reconciles.
replicas: 2

# The ports of the pod, on IPv4 and IPv6. Keep them above 1023. On private GKE, use 10250 for the webhook,
# but never with hostNetwork, where it is the kubelet's.
ports:
  webhook: 8443
  ops: 8081
# For an API server that cannot reach pod addresses, as on EKS with an overlay network. Each replica then
# needs a node of its own with both ports free, and no NetworkPolicy applies to it. To update a single
# replica takes a spare node.
hostNetwork: false

# The config file, without apiVersion and kind. Empty means the built-in chain, which
# `poolgate print config` shows. Anything else replaces that chain, and must have `plugins`.
# Running replicas reload a changed config. The ClusterRole may read each kind in `workloads`.
config: {}
#  failurePolicy: Fail
#  plugins:
#    - name: pool-spec
#      args: {maxReplicas: 1000}
#    - name: pod-security
#      mode: warn
#      args: {level: restricted}

# Lets the preflight plugin dry-run pods, and what controllers make before them, in every namespace. RBAC has to allow
# `create` for that, so a ValidatingAdmissionPolicy refuses poolgate's real ones. It also gets seats of its own at the
# API server.
preflight:
  enabled: true

# By default the replicas make and rotate their own certificates, in the Secret poolgate-tls.
certificates:
  # Durations such as 2160h. Empty means the server's defaults.
  caLifetime: ""
  certLifetime: ""

# Have cert-manager issue the certificate and inject its CA instead.
certManager:
  enabled: false
  # An issuer of your own, which must put ca.crt in the Secret: {name: ..., kind: ClusterIssuer}.
  # Empty means a self-signed CA that the chart asks for.
  issuerRef: {}
  caDuration: 87600h
  duration: 2160h

# Require client certificates signed by the CA in this ConfigMap, in the release's namespace.
# The API server must be set up to present one first, or every call fails.
clientCA:
  configMap: ""
  key: ca.crt

# Optional controllers. Each gets its rights only while it is enabled.
controllers:
  # Makes and updates the pods of pools that say `managedBy: poolgate.dev/pools`.
  pools:
    enabled: false
  # Applies ManagedResources. This lets poolgate get a token for any ServiceAccount.
  managedResources:
    enabled: false
  # Removes nodes whose machines are gone.
  nodes:
    enabled: false
    # Required: the path, in the container, of the program that reports on a machine.
    # Add it to the image, or mount it with extraVolumes.
    provider: ""
    # Empty or null means the server's defaults: every 5s, and 3 deletions in a period.
    monitorPeriod: ""
    maxDeletions: null
    # Log what would be done, and change nothing.
    dryRun: false
  # Watches member clusters. This lets poolgate read every Secret in its own namespace.
  fleet:
    enabled: false
  # Keeps an OpenReports Report for each workload that the config objects to.
  reports:
    enabled: false

# No CPU limit: throttling would delay every pod creation that is in scope.
# The memory limit covers six Jsonnet workers at 160Mi each, and the server.
resources:
  requests:
    cpu: 100m
    memory: 128Mi
  limits:
    memory: 1536Mi

networkPolicy:
  enabled: true
  # NetworkPolicy peers that may send reviews. Empty admits any source, because the API server's
  # address differs from cluster to cluster. The secret paths keep forged reviews out; this is a second barrier.
  webhookFrom: []
  #  - ipBlock: {cidr: 192.0.2.0/28}
  #  - namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: kube-system}}
  # Peers that may read metrics. Empty admits any source.
  metricsFrom: []

podDisruptionBudget:
  enabled: true
  maxUnavailable: 1

# These two need the Prometheus operator's CRDs.
serviceMonitor:
  enabled: false
  interval: 30s
  labels: {}
prometheusRule:
  enabled: false
  labels: {}
  # Alert when the certificate has less than this left. Keep it below what is left at renewal.
  certificateExpirySeconds: 259200

# dashboard.json in a ConfigMap, with the label that Grafana's sidecar looks for.
grafanaDashboard:
  enabled: false
  labels:
    grafana_dashboard: "1"

# These two meet the restricted Pod Security Standard.
podSecurityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  seccompProfile:
    type: RuntimeDefault
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities:
    drop: [ALL]

serviceAccountAnnotations: {}
podAnnotations: {}
podLabels: {}
priorityClassName: ""
nodeSelector: {}
tolerations: []
affinity: {}
# Empty spreads the replicas over nodes, where there is more than one.
topologySpreadConstraints: []

# More arguments for `poolgate serve`, each as --flag=value.
extraArgs: []
extraEnv: []
extraVolumes: []
extraVolumeMounts: []
