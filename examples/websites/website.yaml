# For a workspace.
apiVersion: samples.example.com/v1
kind: Website
metadata:
  name: blog
spec:
  image: nginx:1.29
  replicas: 2
