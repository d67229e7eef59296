apiVersion: poolgate.dev/v1alpha1
kind: Test
objects: [../admissions/]
cases:
  - name: a ConfigMap gets its creator
    user: ann
    object: {apiVersion: v1, kind: ConfigMap, metadata: {name: notes}}
    expect:
      verdict: admitted
      edits: {metadata: {annotations: {example.com/creator: ann}}}
  - name: a pool with no owner gets a warning
    file: ../pools/agents.yaml
    expect: {verdict: admitted, warnings: [set the label example.com/owner]}
  - name: the rules of a protected role stay
    old:
      apiVersion: rbac.authorization.k8s.io/v1
      kind: ClusterRole
      metadata: &role {name: viewer, labels: {example.com/protected: "true"}}
      rules: [{apiGroups: [""], resources: [pods], verbs: [get]}]
    object:
      apiVersion: rbac.authorization.k8s.io/v1
      kind: ClusterRole
      metadata: *role
      rules: [{apiGroups: [""], resources: [pods], verbs: [get, delete]}]
    expect: {verdict: denied, reason: Forbidden, message: the rules of viewer are protected}
