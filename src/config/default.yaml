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
    args: {serviceAccountToken: false, appsKeepToken: true}
  - name: pool-spec
  - name: pod-security
    args: {level: baseline}
  - name: limit-range
  - name: preflight
    mode: warn
  - name: quota
  - name: resource-quota
  - name: capacity
    mode: warn
