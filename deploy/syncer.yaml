apiVersion: v1
kind: Namespace
metadata:
  name: kcp-syncer
  labels:
    pod-security.kubernetes.io/enforce: restricted
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: kcp-syncer
  namespace: kcp-syncer
---
apiVersion: v1
kind: Secret
metadata:
  name: kcp-syncer-token
  namespace: kcp-syncer
  annotations:
    kubernetes.io/service-account.name: kcp-syncer
type: kubernetes.io/service-account-token
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: kcp-syncer
rules:
# Copies, and the namespaces that hold them. Each synced resource gets these verbs too.
- apiGroups: [""]
  resources: [configmaps, namespaces, secrets]
  verbs: [get, list, watch, create, patch, delete]
# Keeping tenants apart.
- apiGroups: [""]
  resources: [resourcequotas]
  verbs: [get, list, watch, create, patch, delete]
- apiGroups: [networking.k8s.io]
  resources: [networkpolicies]
  verbs: [get, list, watch, create, patch, delete]
# Importing schemas.
- apiGroups: [apiextensions.k8s.io]
  resources: [customresourcedefinitions]
  verbs: [get, list, watch]
# Showing tenants their pods and warnings, restarting a pod on request, and waking a workload whose quota has grown.
- apiGroups: [""]
  resources: [pods]
  verbs: [list, watch, delete]
- apiGroups: [""]
  resources: [events]
  verbs: [list, watch]
- apiGroups: [apps]
  resources: [replicasets]
  verbs: [list, watch, patch]
- apiGroups: [batch]
  resources: [jobs]
  verbs: [list, watch, patch]
# Passing on a tenant's resize, and their readiness gates.
- apiGroups: [""]
  resources: [pods/resize, pods/status]
  verbs: [patch]
# Keeping tenants' Endpoints from the cluster's own addresses, and reporting its capacity.
- apiGroups: [""]
  resources: [nodes]
  verbs: [list]
- apiGroups: [networking.k8s.io]
  resources: [servicecidrs]
  verbs: [list]
# Leaving replicas to an autoscaler.
- apiGroups: [autoscaling]
  resources: [horizontalpodautoscalers]
  verbs: [list, watch]
# Keeping a namespace with its data.
- apiGroups: [""]
  resources: [persistentvolumeclaims]
  verbs: [list, watch]
# Keeping the cluster's tokens from inline volumes.
- apiGroups: [storage.k8s.io]
  resources: [csidrivers]
  verbs: [list, watch]
# Letting the resolvers reach the API server.
- apiGroups: [""]
  resources: [endpoints]
  resourceNames: [kubernetes]
  verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: kcp-syncer
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: kcp-syncer
subjects:
- kind: ServiceAccount
  name: kcp-syncer
  namespace: kcp-syncer
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: kcp-dns
  namespace: kcp-syncer
rules:
# Electing a leader.
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  verbs: [get, create, update]
# Running the DNS resolver.
- apiGroups: [""]
  resources: [serviceaccounts, services]
  verbs: [get, list, watch, create, update, delete]
- apiGroups: [""]
  resources: [configmaps]
  verbs: [update]
- apiGroups: [""]
  resources: [endpoints]
  verbs: [get, list, watch]
- apiGroups: [apps]
  resources: [deployments]
  verbs: [get, list, watch, create, update, delete]
- apiGroups: [rbac.authorization.k8s.io]
  resources: [roles, rolebindings]
  verbs: [get, list, watch, create, update, delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: kcp-dns
  namespace: kcp-syncer
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: kcp-dns
subjects:
- kind: ServiceAccount
  name: kcp-syncer
  namespace: kcp-syncer
---
apiVersion: v1
kind: Secret
metadata:
  name: kcp-syncer
  namespace: kcp-syncer
type: Opaque
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: kcp-syncer
  namespace: kcp-syncer
spec:
  replicas: 2
  # A lone syncer is not ready while kcp is away, which must not hold up an upgrade.
  strategy:
    type: RollingUpdate
    rollingUpdate:
      maxSurge: 1
      maxUnavailable: 1
  selector:
    matchLabels:
      app: kcp-syncer
  template:
    metadata:
      labels:
        app: kcp-syncer
        app.kubernetes.io/name: kcp-syncer
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "8080"
    spec:
      serviceAccountName: kcp-syncer
      topologySpreadConstraints:
      - topologyKey: kubernetes.io/hostname
        maxSkew: 1
        whenUnsatisfiable: ScheduleAnyway
        labelSelector:
          matchLabels:
            app: kcp-syncer
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        seccompProfile:
          type: RuntimeDefault
      containers:
      - name: kcp-syncer
        image: kcp-syncer
        imagePullPolicy: IfNotPresent
        command: [/ko-app/syncer]
        args: [--from-kubeconfig=/kcp/kubeconfig]
        env:
        - name: NAMESPACE
          valueFrom:
            fieldRef:
              fieldPath: metadata.namespace
        - name: POD_NAME
          valueFrom:
            fieldRef:
              fieldPath: metadata.name
        ports:
        - name: http
          containerPort: 8080
        livenessProbe:
          httpGet: {path: /healthz, port: 8080}
          periodSeconds: 20
          timeoutSeconds: 5
        # Were the leader unready while kcp is away, the budget would forbid draining the standby's node.
        readinessProbe:
          httpGet: {path: "/readyz?scope=election", port: 8080}
          timeoutSeconds: 5
        resources:
          requests: {cpu: 100m, memory: 128Mi}
        securityContext:
          allowPrivilegeEscalation: false
          readOnlyRootFilesystem: true
          capabilities:
            drop: [ALL]
        terminationMessagePolicy: FallbackToLogsOnError
        volumeMounts:
        - name: kcp-config
          mountPath: /kcp/
          readOnly: true
      volumes:
      - name: kcp-config
        secret:
          secretName: kcp-syncer
          optional: false
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: kcp-syncer
  namespace: kcp-syncer
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app: kcp-syncer
---
# Tenants' pods must not reach the syncer's port. The cluster's own, such as Prometheus, may.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: kcp-syncer
  namespace: kcp-syncer
spec:
  podSelector:
    matchLabels:
      app: kcp-syncer
  policyTypes: [Ingress]
  ingress:
  - from:
    - namespaceSelector:
        matchExpressions:
        - {key: kcp.io/tenant-id, operator: DoesNotExist}
