resources: [namespace.yaml, quota.yaml, cost-center.yaml]
