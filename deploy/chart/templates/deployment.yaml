{{- $budget := gt (int .Values.replicas) 1 }}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "syncer.metadata" . | nindent 2 }}
spec:
  replicas: {{ int .Values.replicas }}
  strategy:
    {{- if include "syncer.elects" . }}
    type: RollingUpdate
    rollingUpdate:
      maxSurge: 1
      maxUnavailable: 1
    {{- else }}
    type: Recreate
    {{- end }}
  selector:
    {{- include "syncer.selector" . | nindent 4 }}
  template:
    metadata:
      labels:
        app: {{ .Values.name | quote }}
        app.kubernetes.io/name: kcp-syncer
      {{- /* A Prometheus that heeds both the annotations and the PodMonitor would count everything twice. */}}
      {{- $scrape := dict "prometheus.io/scrape" (toString (not .Values.monitoring.podMonitor)) "prometheus.io/port" "8080" }}
      annotations:
        {{- toYaml (mergeOverwrite $scrape .Values.podAnnotations) | nindent 8 }}
    spec:
      serviceAccountName: {{ .Values.name | quote }}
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
          {{- include "syncer.selector" . | nindent 10 }}
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        seccompProfile:
          type: RuntimeDefault
      containers:
      - name: kcp-syncer
        image: {{ .Values.image | quote }}
        imagePullPolicy: IfNotPresent
        command: [/ko-app/syncer]
        args:
        - --from-kubeconfig=/kcp/kubeconfig
        - {{ print "--sync-target-name=" .Values.target.name | toJson }}
        - {{ print "--sync-target-uid=" .Values.target.uid | toJson }}
        - {{ print "--from-cluster=" .Values.target.cluster | toJson }}
        - {{ print "--dns-image=" .Values.image | toJson }}
        - --shared-dns=true
        {{- range concat .Values.args .Values.extraArgs }}
        - {{ toJson . }}
        {{- end }}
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
        readinessProbe:
          httpGet: {path: {{ ternary "/readyz?scope=election" "/readyz" $budget | quote }}, port: 8080}
          timeoutSeconds: 5
        resources: {{ toJson .Values.resources }}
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
          secretName: {{ .Values.existingSecret | default .Values.name | quote }}
          optional: false
{{- if $budget }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "syncer.metadata" . | nindent 2 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    {{- include "syncer.selector" . | nindent 4 }}
{{- end }}
