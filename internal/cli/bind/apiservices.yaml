apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: apiservices.apiregistration.k8s.io
  annotations: {api-approved.kubernetes.io: "unapproved, an API that is always empty"}
spec:
  group: apiregistration.k8s.io
  scope: Cluster
  names: {plural: apiservices, singular: apiservice, kind: APIService}
  versions:
  - name: v1
    served: true
    storage: true
    schema:
      openAPIV3Schema:
        type: object
        description: A workspace has no API aggregation. This API is always empty, and is there for programs that list it.
        x-kubernetes-preserve-unknown-fields: true
        x-kubernetes-validations:
        - {rule: "false", message: "a workspace has no API aggregation, so it takes no APIService"}
