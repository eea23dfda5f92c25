# An operator that runs in the cluster and works on its own workspace.
apiVersion: v1
kind: Namespace
metadata:
  name: greeter
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: greeter
  namespace: greeter
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: greeter
  namespace: greeter
rules:
- apiGroups: [""]
  resources: [configmaps]
  verbs: [list, watch, update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: greeter
  namespace: greeter
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: greeter
subjects:
- kind: ServiceAccount
  name: greeter
  namespace: greeter
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: greeter
  namespace: greeter
spec:
  selector:
    matchLabels:
      app: greeter
  template:
    metadata:
      labels:
        app: greeter
    spec:
      serviceAccountName: greeter
      containers:
      - name: greeter
        image: ko://github.com/syncer/syncer/examples/greeter
        env:
        - name: NAMESPACE
          valueFrom:
            fieldRef:
              fieldPath: metadata.namespace
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: first
  namespace: greeter
  labels:
    greet: "true"
data:
  name: world
