{{- define "way" -}}
{caBundle: {{ .top.Values.ca }}, service: {name: hooks, namespace: {{ .top.Release.Namespace }}, path: {{ .path }}}}
{{- end }}
{{- define "common" }}
  admissionReviewVersions: [v1]
  sideEffects: None
  clientConfig: {{ include "way" . }}
  namespaceSelector: {matchLabels: {hooks: {{ .top.Values.selects }}}}
  rules:
  - {operations: [CREATE, UPDATE], apiGroups: ["", apps, example.com], apiVersions: [v1], resources: [configmaps, pods, deployments, gadgets]}
{{- end }}
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata: {name: hooks}
webhooks:
- name: mutate.example.com
  {{- include "common" (dict "top" . "path" "/mutate") }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata: {name: hooks}
webhooks:
- name: validate.example.com
  {{- include "common" (dict "top" . "path" "/validate") }}
{{- range list "Fail" "Ignore" }}
- name: {{ lower . }}.example.com
  failurePolicy: {{ . }}
  timeoutSeconds: 1
  objectSelector: {matchLabels: {hang: {{ . }}}}
  {{- include "common" (dict "top" $ "path" "/hang") }}
{{- end }}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: gadgets.example.com}
spec:
  group: example.com
  scope: Namespaced
  names: {plural: gadgets, kind: Gadget}
  conversion:
    strategy: Webhook
    webhook:
      conversionReviewVersions: [v1]
      # Its CA is left to an injector.
      clientConfig: {service: {name: hooks, namespace: {{ .Release.Namespace }}, path: /convert}}
  versions:
  - {name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object, properties: {size: {type: integer, maximum: 9}}}}}
  - {name: v2, served: true, storage: false, schema: {openAPIV3Schema: {type: object, properties: {count: {type: integer}}}}}
