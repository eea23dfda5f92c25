{{- /* ../../gateway.yaml says what each part is for. */}}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ .Release.Name | quote }}
data:
  server: {{ required "set kcp.server to kcp's address, as https://HOST[:PORT]" .Values.kcp.server | quote }}
  ca.crt: {{ toJson .Values.kcp.ca }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ .Release.Name | quote }}
spec:
  replicas: {{ int .Values.replicas }}
  selector:
    matchLabels:
      app: {{ .Release.Name | quote }}
  template:
    metadata:
      labels:
        app: {{ .Release.Name | quote }}
        app.kubernetes.io/name: kcp-gateway
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "8080"
    spec:
      automountServiceAccountToken: false
      {{- range $key := list "imagePullSecrets" "nodeSelector" "tolerations" "priorityClassName" }}
      {{- with get $.Values $key }}
      {{ $key }}: {{ toJson . }}
      {{- end }}
      {{- end }}
      topologySpreadConstraints:
      - topologyKey: kubernetes.io/hostname
        maxSkew: 1
        whenUnsatisfiable: ScheduleAnyway
        labelSelector:
          matchLabels:
            app: {{ .Release.Name | quote }}
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        seccompProfile:
          type: RuntimeDefault
      containers:
      - name: gateway
        image: {{ required "set image to the syncer's image" .Values.image | quote }}
        imagePullPolicy: IfNotPresent
        command: [/ko-app/syncer, gateway]
        args:
        - --kcp-server=$(KCP_SERVER)
        {{- if .Values.kcp.ca }}
        - --kcp-ca-file=/kcp/ca.crt
        {{- end }}
        - --tls-cert-file=/tls/tls.crt
        - --tls-key-file=/tls/tls.key
        - --peers={{ .Release.Name }}-peers:8443
        {{- if .Values.tls.hasCA }}
        - --tls-ca-file=/tls/ca.crt
        {{- end }}
        {{- if .Values.frontProxySecret }}
        - --front-proxy-ca-file=/front-proxy/ca.crt
        - --front-proxy-token-file=/front-proxy/token
        {{- end }}
        {{- range .Values.extraArgs }}
        - {{ toJson . }}
        {{- end }}
        env:
        - name: KCP_SERVER
          valueFrom:
            configMapKeyRef: {name: {{ .Release.Name | quote }}, key: server}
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
        lifecycle:
          preStop:
            sleep: {seconds: 5}
        resources: {{ toJson .Values.resources }}
        securityContext:
          allowPrivilegeEscalation: false
          readOnlyRootFilesystem: true
          capabilities:
            drop: [ALL]
        terminationMessagePolicy: FallbackToLogsOnError
        volumeMounts:
        - {name: kcp, mountPath: /kcp, readOnly: true}
        - {name: tls, mountPath: /tls, readOnly: true}
        {{- if .Values.frontProxySecret }}
        - {name: front-proxy, mountPath: /front-proxy, readOnly: true}
        {{- end }}
      volumes:
      - name: kcp
        configMap: {name: {{ .Release.Name | quote }} }
      - name: tls
        secret: {secretName: {{ quote .Values.tls.secret }} }
      {{- with .Values.frontProxySecret }}
      - name: front-proxy
        secret: {secretName: {{ quote . }} }
      {{- end }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ .Release.Name | quote }}
  {{- with .Values.service.annotations }}
  annotations: {{ toJson . }}
  {{- end }}
spec:
  type: {{ quote .Values.service.type }}
  selector:
    app: {{ .Release.Name | quote }}
  ports:
  - name: https
    port: {{ int .Values.service.port }}
    targetPort: 8443
    {{- with .Values.service.nodePort }}
    nodePort: {{ int . }}
    {{- end }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ .Release.Name }}-peers
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    app: {{ .Release.Name | quote }}
  ports:
  - {name: https, port: 8443}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ .Release.Name | quote }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app: {{ .Release.Name | quote }}
