# Every built-in plugin. Try: poolgate check --config examples/config.yaml examples/pools
apiVersion: poolgate.dev/v1alpha1
kind: Config
failurePolicy: Fail
plugins:
  - name: defaults
    args:
      pod:
        metadata:
          labels: {example.com/managed: "true"}
        spec:
          securityContext:
            seccompProfile: {type: RuntimeDefault}
      container:
        securityContext: {allowPrivilegeEscalation: false}
      pool:
        spec: {defaultIdleTimeout: 30m}
  - name: sidecar
    args:
      initContainers:
        - name: proxy
          image: registry.example/platform/proxy:2.1
          restartPolicy: Always
          resources:
            limits: {cpu: 100m, memory: 64Mi}
      env:
        - {name: HTTPS_PROXY, value: "http://127.0.0.1:3128"}
  - name: isolation
    args:
      runtimeClasses: [gvisor, kata-fc]
  - name: pool-spec
    args: {maxReplicas: 1000}
  - name: images
    mode: warn
    args:
      allow: [registry.example/agents/, registry.example/platform/]
      forbidLatest: true
  - name: pod-security
    args: {level: baseline}
    exemptions:
      # The operator's gateway sets up iptables.
      - checks: [capabilities]
        containers: [egress-init]
        values: [NET_ADMIN]
        images: [registry.example/platform/egress-init]
        users: ["system:serviceaccount:agentbox-system:*"]
  - name: quota
  - name: resource-quota
  - name: capacity
    mode: warn
