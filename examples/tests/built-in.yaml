apiVersion: poolgate.dev/v1alpha1
kind: Test
objects: [../cluster/]
namespace: team-a
cases:
  - name: no privileged pools
    file: ../pools/privileged.yaml
    expect: {verdict: denied, reason: InvalidSpec, checks: [privileged]}
  - name: no privileged Deployments
    file: ../deployment.yaml
    expect: {verdict: denied, checks: [privileged]}
  - name: a pool that is privileged already may be applied again
    file: ../pools/privileged.yaml
    old: ../pools/privileged.yaml
    expect: {verdict: admitted}
  - name: twelve fit
    file: ../pools/agents.yaml
    expect: {verdict: denied, reason: InsufficientResources, fit: 12}
  - name: a pod gets no token
    file: ../reviews/pod.json
    expect: {edits: {spec: {automountServiceAccountToken: false}}}
