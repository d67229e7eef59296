apiVersion: v1
kind: Namespace
metadata:
  name: research
  labels: {team: research}
---
apiVersion: poolgate.dev/v1alpha1
kind: SandboxQuota
metadata:
  name: research
spec:
  namespaceSelector:
    matchLabels: {team: research}
  hard: {requests.cpu: "100"}
