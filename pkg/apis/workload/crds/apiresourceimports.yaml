apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: apiresourceimports.apiresource.kcp.io
spec:
  group: apiresource.kcp.io
  scope: Cluster
  names:
    plural: apiresourceimports
    singular: apiresourceimport
    kind: APIResourceImport
    listKind: APIResourceImportList
    categories: [kcp]
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources:
        status: {}
      additionalPrinterColumns:
        - {name: Target, type: string, jsonPath: .spec.location}
        - {name: Kind, type: string, jsonPath: .spec.kind}
        - {name: Group, type: string, jsonPath: .spec.groupVersion.group}
        - {name: Version, type: string, jsonPath: .spec.groupVersion.version}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
      schema:
        openAPIV3Schema:
          description: APIResourceImport is one version of one API, as one target's cluster serves it. Syncers write it.
          type: object
          required: [spec]
          properties:
            apiVersion: {type: string}
            kind: {type: string}
            metadata: {type: object}
            spec:
              type: object
              required: [location, groupVersion, scope, plural, kind, openAPIV3Schema]
              properties:
                location:
                  description: The name of the SyncTarget.
                  type: string
                groupVersion:
                  type: object
                  required: [version]
                  properties:
                    group:
                      description: Empty for the core group.
                      type: string
                    version: {type: string}
                scope:
                  type: string
                  enum: [Namespaced, Cluster]
                plural: {type: string}
                singular: {type: string}
                kind: {type: string}
                listKind: {type: string}
                shortNames:
                  type: array
                  items: {type: string}
                categories:
                  type: array
                  items: {type: string}
                openAPIV3Schema:
                  description: The structural schema of this version.
                  type: object
                  x-kubernetes-map-type: atomic
                  x-kubernetes-preserve-unknown-fields: true
                subResources:
                  type: array
                  items:
                    type: object
                    required: [name]
                    properties:
                      name:
                        type: string
                        enum: [status, scale]
                columnDefinitions:
                  description: The columns that kubectl get prints.
                  type: array
                  items:
                    type: object
                    required: [name, type]
                    properties:
                      name: {type: string}
                      type: {type: string}
                      format: {type: string}
                      description: {type: string}
                      priority: {type: integer, format: int32}
                      jsonPath: {type: string}
                schemaUpdateStrategy:
                  description: Read by kcp v0.11 only.
                  type: string
                  enum: [UpdateNever, UpdateUnpublished, UpdatePublished]
            status:
              type: object
              properties:
                conditions:
                  type: array
                  items:
                    type: object
                    required: [type, status]
                    properties:
                      type: {type: string}
                      status: {type: string}
                      lastTransitionTime: {type: string, format: date-time}
                      reason: {type: string}
                      message: {type: string}
