{{- define "syncer.namespace" -}}
{{ .Values.namespace | default .Release.Namespace | quote }}
{{- end }}

{{- define "syncer.metadata" -}}
name: {{ .Values.name | quote }}
namespace: {{ include "syncer.namespace" . }}
{{- end }}

{{- define "syncer.roleName" -}}
{{ printf "kcp-dns-%s" (trimPrefix "kcp-syncer-" (.Values.name | default "")) | quote }}
{{- end }}

{{- define "syncer.selector" -}}
matchLabels:
  app: {{ .Values.name | quote }}
{{- end }}

{{- define "syncer.subjects" -}}
- kind: ServiceAccount
  {{- include "syncer.metadata" . | nindent 2 }}
{{- end }}

{{/* Empty if the last --leader-elect turns the election off. */}}
{{- define "syncer.elects" -}}
{{- $elects := true }}
{{- range concat .Values.args .Values.extraArgs }}
  {{- if regexMatch "^--leader[-_]elect(=|$)" . }}
    {{- $elects = not (regexMatch "=(?i:0|f|false)$" .) }}
  {{- end }}
{{- end }}
{{- if $elects }}true{{ end }}
{{- end }}

{{/* One rule for each API group, from a list of resources and their verbs. */}}
{{- define "syncer.rules" }}
{{- $groups := dict }}
{{- range first . }}
  {{- $parts := splitn "." 2 . }}
  {{- $group := $parts._1 | default "" }}
  {{- $_ := set $groups $group (append (get $groups $group | default list) $parts._0) }}
{{- end }}
{{- range $group, $resources := $groups }}
- apiGroups: [{{ quote $group }}]
  resources: {{ toJson $resources }}
  verbs: [{{ last $ }}]
{{- end }}
{{- end }}
