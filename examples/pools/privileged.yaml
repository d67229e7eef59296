# Refused: its pods could take over their node.
apiVersion: agents.navix.sh/v1alpha1
kind: SandboxPool
metadata:
  name: docker
spec:
  replicas: 2
  template:
    spec:
      containers:
        - name: dind
          image: docker:28-dind
          securityContext: {privileged: true}
          resources:
            requests: {cpu: 1, memory: 1Gi}
