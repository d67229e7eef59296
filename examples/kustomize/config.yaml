apiVersion: poolgate.dev/v1alpha1
kind: Config
plugins:
  - name: pool-spec
    args: {maxReplicas: 500}
  - name: pod-security
  - name: preflight
  - name: quota
