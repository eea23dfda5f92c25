{{- if .Values.createNamespace }}
apiVersion: v1
kind: Namespace
metadata:
  name: {{ include "syncer.namespace" . }}
  labels:
    pod-security.kubernetes.io/enforce: restricted
{{- end }}
