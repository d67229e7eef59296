apiVersion: poolgate.dev/v1alpha1
kind: SandboxQuota
metadata: {name: shop}
spec:
  namespaceSelector:
    matchLabels: {team: shop}
  hard: {requests.cpu: 20}
