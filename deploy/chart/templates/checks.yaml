{{- /* What the schema cannot say in words that help. Every mistake is reported at once. */}}
{{- $v := .Values }}
{{- $missing := list }}
{{- range $key, $value := dict "name" $v.name "image" $v.image "target.name" $v.target.name "target.uid" $v.target.uid "target.cluster" $v.target.cluster }}
  {{- if not $value }}{{ $missing = append $missing $key }}{{ end }}
{{- end }}
{{- $problems := list }}
{{- if $missing }}
  {{- $problems = append $problems (printf "missing values: %s; `kubectl kcp workload sync NAME --syncer-image IMAGE --format helm -o FILE` writes them, for -f FILE" (join ", " $missing)) }}
{{- end }}
{{- if eq (empty $v.kubeconfig) (empty $v.existingSecret) }}
  {{- $problems = append $problems "give either --set-file kubeconfig=FILE or existingSecret; `kubectl kcp workload sync --credentials-file FILE` writes the file" }}
{{- else if and $v.kubeconfig (not (hasKey (fromYaml $v.kubeconfig) "clusters")) }}
  {{- $problems = append $problems "kubeconfig must be the content of a kubeconfig, as valid YAML with clusters in it; for a file's name use --set-file, not --set" }}
{{- end }}
{{- if and (gt (int $v.replicas) 1) (not (include "syncer.elects" .)) }}
  {{- $problems = append $problems "with --leader-elect=false all replicas would sync at once; set replicas to 1" }}
{{- end }}
{{- if $problems }}{{ fail (printf "\n  %s" (join "\n  " $problems)) }}{{ end }}
