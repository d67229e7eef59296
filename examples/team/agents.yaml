# 50 replicas of 1250m, where examples/cluster has 15 CPUs left.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: agents
  namespace: team-a
spec:
  replicas: 50
  selector:
    matchLabels: {app: agents}
  template:
    metadata:
      labels: {app: agents}
    spec:
      containers:
        - name: agent
          image: registry.example/agents/python:3.13
          resources:
            requests: {cpu: 1250m, memory: 1Gi}
