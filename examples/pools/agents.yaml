# An ordinary pool. Its pods pass the built-in chain, but only 12 fit in team-a of examples/cluster.
apiVersion: agents.navix.sh/v1alpha1
kind: SandboxPool
metadata:
  name: agents
spec:
  replicas: 50
  idleImage: registry.example/agents/idle:1.0
  defaultIdleTimeout: 30m
  template:
    spec:
      initContainers:
        - name: setup
          image: registry.example/agents/setup:1.0
      containers:
        - name: sandbox
          image: registry.example/agents/python:3.13
          securityContext: {runAsUser: 0}
          resources:
            requests: {cpu: 1250m, memory: 2Gi}
            limits: {memory: 2Gi}
