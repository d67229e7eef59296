apiVersion: helm.toolkit.fluxcd.io/v2
kind: HelmRelease
metadata: {name: cache}
spec:
  interval: 10m
  chartRef: {kind: OCIRepository, name: cache}
