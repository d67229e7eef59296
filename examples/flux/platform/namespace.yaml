apiVersion: v1
kind: Namespace
metadata:
  name: shop
  labels:
    team: shop
    poolgate.dev/enforce: "true"
    pod-security.kubernetes.io/enforce: baseline
