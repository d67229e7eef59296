# The built-in chain, which a config replaces whole, with a ceiling for pools and an enforced preflight.
apiVersion: poolgate.dev/v1alpha1
kind: Config
failurePolicy: Fail
plugins:
  - name: defaults
    args:
      pod:
        spec:
          securityContext:
            seccompProfile: {type: RuntimeDefault}
  - name: isolation
    args: {serviceAccountToken: false}
  - name: pool-spec
    args: {maxReplicas: 500}
  - name: pod-security
    args: {level: baseline}
  - name: limit-range
  - name: preflight
  - name: quota
  - name: resource-quota
  - name: capacity
    mode: warn
