apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "syncer.metadata" . | nindent 2 }}
---
apiVersion: v1
kind: Secret
metadata:
  name: {{ printf "%s-token" .Values.name | quote }}
  namespace: {{ include "syncer.namespace" . }}
  annotations:
    kubernetes.io/service-account.name: {{ .Values.name | quote }}
type: kubernetes.io/service-account-token
{{- if .Values.kubeconfig }}
---
apiVersion: v1
kind: Secret
metadata:
  {{- include "syncer.metadata" . | nindent 2 }}
type: Opaque
data:
  kubeconfig: {{ b64enc .Values.kubeconfig | quote }}
{{- end }}
