apiVersion: apps/v1
kind: Deployment
metadata: {name: web}
spec:
  replicas: 2
  selector:
    matchLabels: {app: web}
  template:
    metadata:
      labels: {app: web, cost-center: shop}
    spec:
      containers:
        - name: web
          image: eu.registry.example/shop/web:1.4
          resources:
            requests: {cpu: 1}
