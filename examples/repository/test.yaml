apiVersion: poolgate.dev/v1alpha1
kind: Test
config: poolgate.yaml
objects: [cluster/]
cases:
  - name: twenty evals fit beside training
    file: teams/research.yaml
    subject: evals
    expect: {verdict: denied, fit: 20}
  - name: no pod has over four CPUs
    object:
      apiVersion: v1
      kind: Pod
      metadata: {name: large}
      spec: {containers: [{name: main, image: busybox, resources: {limits: {cpu: 4500m}}}]}
    expect: {verdict: denied, checks: [cpu-cap]}
