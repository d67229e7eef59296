# The config for examples/custom_plugin.rs.
apiVersion: poolgate.dev/v1alpha1
kind: Config
plugins:
  - name: pod-security
  - name: require-label
    args: {label: example.com/cost-center}
