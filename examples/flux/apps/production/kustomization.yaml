namespace: shop
resources: [../base]
replicas:
  - {name: web, count: 30}
