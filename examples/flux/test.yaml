apiVersion: poolgate.dev/v1alpha1
kind: Test
config: poolgate.yaml
objects: [platform/]
namespace: shop
cases:
  - name: a pod with a cost center passes
    file: apps/base/web.yaml
    expect: {verdict: admitted}
  - name: a CronJob's pod needs one too
    file: apps/base/report.yaml
    expect: {verdict: denied, checks: [cost-center]}
