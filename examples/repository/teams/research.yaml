# Each of these fits the quota alone, but not both.
apiVersion: agents.navix.sh/v1alpha1
kind: SandboxPool
metadata:
  name: training
  namespace: research
spec:
  replicas: 60
  template:
    spec:
      containers:
        - name: sandbox
          image: registry.example/agents/python:3.13
          resources:
            requests: {cpu: 1}
---
apiVersion: agents.navix.sh/v1alpha1
kind: SandboxPool
metadata:
  name: evals
  namespace: research
spec:
  replicas: 30
  template:
    spec:
      containers:
        - name: sandbox
          image: registry.example/agents/python:3.13
          resources:
            requests: {cpu: 2}
