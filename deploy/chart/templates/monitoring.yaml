{{- with .Values.monitoring }}
{{- if .podMonitor }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  {{- include "syncer.metadata" $ | nindent 2 }}
  labels: {{ toJson .labels }}
spec:
  selector:
    {{- include "syncer.selector" $ | nindent 4 }}
  podTargetLabels: [app]
  podMetricsEndpoints:
  - port: http
{{- end }}
{{- if .prometheusRule }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- include "syncer.metadata" $ | nindent 2 }}
  labels: {{ toJson .labels }}
spec:
  {{- $.Files.Get "monitoring/alerts.yaml" | nindent 2 }}
{{- end }}
{{- if .dashboard }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ printf "%s-dashboard" $.Values.name | quote }}
  namespace: {{ include "syncer.namespace" $ }}
  labels: {{ toJson (mergeOverwrite (dict "grafana_dashboard" "1") .labels) }}
data:
  kcp-syncer.json: {{ $.Files.Get "monitoring/dashboard.json" | toJson }}
{{- end }}
{{- end }}
