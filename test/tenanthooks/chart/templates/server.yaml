apiVersion: v1
kind: Secret
metadata: {name: hooks}
type: kubernetes.io/tls
data: {tls.crt: {{ .Values.certificate }}, tls.key: {{ .Values.key }}}
---
apiVersion: v1
kind: Service
metadata: {name: hooks}
spec: {selector: {app: hooks}, ports: [{port: 443, targetPort: https}]}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: hooks}
spec:
  selector: {matchLabels: {app: hooks}}
  template:
    metadata: {labels: {app: hooks, test.workload.kcp.io/manual: "true"}}
    spec:
      containers:
      - name: hooks
        image: {{ .Values.image }}
        env: [{name: WEBHOOK_PORT, value: "{{ .Values.port }}"}]
        ports: [{name: https, containerPort: {{ .Values.port }}}]
        volumeMounts: [{name: tls, mountPath: /tls}]
      volumes: [{name: tls, secret: {secretName: hooks}}]
