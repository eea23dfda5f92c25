apiVersion: apps/v1
kind: Deployment
metadata:
  name: web
spec:
  replicas: 2
  selector:
    matchLabels: {app: web}
  template:
    metadata:
      labels: {app: web}
    spec:
      containers:
      - name: web
        image: nginx:stable
        ports:
        - containerPort: 80
        envFrom:
        - configMapRef: {name: web}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: web
data:
  GREETING: hello
---
apiVersion: v1
kind: Service
metadata:
  name: web
spec:
  selector: {app: web}
  ports:
  - port: 80
