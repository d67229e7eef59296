# Stands in for a cluster (--objects examples/cluster): a team that has used 85 of its 100 CPUs.
apiVersion: v1
kind: Namespace
metadata:
  name: team-a
  labels: {team: a}
---
apiVersion: poolgate.dev/v1alpha1
kind: SandboxQuota
metadata:
  name: team-a
spec:
  namespaceSelector:
    matchLabels: {team: a}
  hard: {pools: 10, replicas: 200, requests.cpu: "100"}
---
apiVersion: agents.navix.sh/v1alpha1
kind: SandboxPool
metadata:
  name: training
  namespace: team-a
spec:
  replicas: 85
  template:
    spec:
      containers:
        - name: sandbox
          image: registry.example/agents/python:3.13
          resources:
            requests: {cpu: 1, memory: 1Gi}
