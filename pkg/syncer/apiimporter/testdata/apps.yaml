# A cut-down OpenAPI v3 document in the form that Kubernetes 1.34 serves.
components:
  schemas:
    io.k8s.api.apps.v1.Deployment:
      type: object
      x-kubernetes-group-version-kind: [{group: apps, version: v1, kind: Deployment}]
      properties:
        metadata: {default: {}, allOf: [{$ref: '#/components/schemas/io.k8s.apimachinery.pkg.apis.meta.v1.ObjectMeta'}]}
        spec: {default: {}, allOf: [{$ref: '#/components/schemas/io.k8s.api.apps.v1.DeploymentSpec'}]}
        status:
          type: object
          required: [replicas]
          properties:
            replicas: {type: integer, default: 0}
    io.k8s.api.apps.v1.DeploymentSpec:
      type: object
      required: [selector]
      properties:
        replicas: {type: integer, format: int32}
        selector: {type: object, x-kubernetes-map-type: atomic, additionalProperties: {type: string, default: ''}}
        metadata: {$ref: '#/components/schemas/io.k8s.apimachinery.pkg.apis.meta.v1.ObjectMeta'}
        maxSurge: {$ref: '#/components/schemas/io.k8s.apimachinery.pkg.util.intstr.IntOrString'}
        cpu: {$ref: '#/components/schemas/io.k8s.apimachinery.pkg.api.resource.Quantity'}
        tree: {$ref: '#/components/schemas/Tree'}
        args: {type: array, x-kubernetes-list-type: atomic, items: {type: string, default: ''}}
        ports:
          type: array
          x-kubernetes-list-type: map
          x-kubernetes-list-map-keys: [containerPort, protocol]
          items: {default: {}, allOf: [{$ref: '#/components/schemas/io.k8s.api.core.v1.ContainerPort'}]}
        pullSecrets:
          type: array
          x-kubernetes-patch-strategy: merge
          x-kubernetes-patch-merge-key: name
          items: {type: object, properties: {name: {type: string}}}
        history:
          type: array
          x-kubernetes-list-type: atomic
          x-kubernetes-patch-strategy: merge
          x-kubernetes-patch-merge-key: type
          items: {type: object, required: [type], properties: {type: {type: string}}}
    io.k8s.api.core.v1.ContainerPort:
      type: object
      required: [containerPort]
      properties:
        containerPort: {type: integer, default: 0}
        protocol: {type: string, enum: [SCTP, TCP, UDP]}
    Tree:
      type: object
      properties:
        children: {type: array, items: {$ref: '#/components/schemas/Tree'}}
        anything: {type: object, additionalProperties: true}
