resources: [web.yaml, report.yaml, cache.yaml]
