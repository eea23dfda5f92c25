# The gateway, for any namespace. docs/gateway.md says how to make the ConfigMap and the Secret that it mounts, and to set the image.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: kcp-gateway
spec:
  replicas: 2
  selector:
    matchLabels:
      app: kcp-gateway
  template:
    metadata:
      labels:
        app: kcp-gateway
        app.kubernetes.io/name: kcp-gateway
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "8080"
    spec:
      automountServiceAccountToken: false
      topologySpreadConstraints:
      - topologyKey: kubernetes.io/hostname
        maxSkew: 1
        whenUnsatisfiable: ScheduleAnyway
        labelSelector:
          matchLabels:
            app: kcp-gateway
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        seccompProfile:
          type: RuntimeDefault
      containers:
      - name: gateway
        image: kcp-syncer
        imagePullPolicy: IfNotPresent
        command: [/ko-app/syncer, gateway]
        args:
        - --kcp-server=$(KCP_SERVER)
        - --kcp-ca-file=/kcp/ca.crt
        - --tls-cert-file=/tls/tls.crt
        - --tls-key-file=/tls/tls.key
        - --peers=kcp-gateway-peers:8443
        env:
        - name: KCP_SERVER
          valueFrom:
            configMapKeyRef: {name: kcp-gateway, key: server}
        ports:
        - {name: https, containerPort: 8443}
        - {name: http, containerPort: 8080}
        livenessProbe:
          httpGet: {path: /healthz, port: 8080}
          periodSeconds: 20
          timeoutSeconds: 5
        readinessProbe:
          httpGet: {path: /readyz, port: 8080}
          timeoutSeconds: 5
        # It goes on serving until the Service has stopped sending it connections.
        lifecycle:
          preStop:
            sleep: {seconds: 5}
        resources:
          requests: {cpu: 100m, memory: 128Mi}
        securityContext:
          allowPrivilegeEscalation: false
          readOnlyRootFilesystem: true
          capabilities:
            drop: [ALL]
        terminationMessagePolicy: FallbackToLogsOnError
        volumeMounts:
        - {name: kcp, mountPath: /kcp, readOnly: true}
        - {name: tls, mountPath: /tls, readOnly: true}
      volumes:
      - name: kcp
        configMap: {name: kcp-gateway}
      - name: tls
        secret: {secretName: kcp-gateway-tls}
---
apiVersion: v1
kind: Service
metadata:
  name: kcp-gateway
spec:
  type: LoadBalancer
  selector:
    app: kcp-gateway
  ports:
  - {name: https, port: 443, targetPort: 8443}
---
# By this name each replica finds the others. One that is stopping may still hold a tunnel.
apiVersion: v1
kind: Service
metadata:
  name: kcp-gateway-peers
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    app: kcp-gateway
  ports:
  - {name: https, port: 8443}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: kcp-gateway
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app: kcp-gateway
