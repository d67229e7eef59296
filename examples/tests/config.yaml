apiVersion: poolgate.dev/v1alpha1
kind: Test
config: ../config.yaml
cases:
  - name: a tenant may not set up iptables
    object: &gateway
      apiVersion: v1
      kind: Pod
      metadata: {name: gateway}
      spec:
        containers:
          - name: egress-init
            image: registry.example/platform/egress-init:1
            securityContext: {capabilities: {add: [NET_ADMIN]}}
    expect: {verdict: denied, checks: [capabilities]}
  - name: the operator may, and its pod gets the proxy and a runtime
    object: *gateway
    user: system:serviceaccount:agentbox-system:operator
    expect:
      verdict: admitted
      warnings: []
      edits: {spec: {runtimeClassName: gvisor, initContainers: [{name: proxy}]}}
