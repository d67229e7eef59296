# Kubernetes alone would store this, and poolgate would then refuse its pods one by one.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: builders
spec:
  replicas: 20
  selector:
    matchLabels: {app: builders}
  template:
    metadata:
      labels: {app: builders}
    spec:
      containers:
        - name: docker
          image: registry.example/agents/dind:1
          securityContext: {privileged: true}
