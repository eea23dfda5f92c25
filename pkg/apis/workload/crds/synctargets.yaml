apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: synctargets.workload.kcp.io
spec:
  group: workload.kcp.io
  scope: Cluster
  names:
    plural: synctargets
    singular: synctarget
    kind: SyncTarget
    listKind: SyncTargetList
    categories: [kcp]
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources:
        status: {}
      additionalPrinterColumns:
        - {name: Ready, type: string, jsonPath: '.status.conditions[?(@.type=="Ready")].status'}
        - {name: Syncing, type: string, jsonPath: '.status.conditions[?(@.type=="Syncing")].status'}
        - {name: Cordoned, type: boolean, jsonPath: .spec.unschedulable}
        - {name: Heartbeat, type: date, jsonPath: .status.lastSyncerHeartbeatTime}
        - {name: Synced APIs, type: string, priority: 1, jsonPath: '.status.syncedResources[*].resource'}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
      schema:
        openAPIV3Schema:
          description: SyncTarget is one physical cluster that runs workloads for this location workspace.
          type: object
          properties:
            apiVersion: {type: string}
            kind: {type: string}
            metadata: {type: object}
            spec:
              description: What the operator asks of the target.
              type: object
              default: {}
              properties:
                unschedulable:
                  description: Keeps new namespaces off the target.
                  type: boolean
                  default: false
                evictAfter:
                  description: The time from which namespaces are moved off the target.
                  type: string
                  format: date-time
                supportedAPIExports:
                  description: The APIExports whose objects the target runs.
                  type: array
                  items:
                    type: object
                    required: [export]
                    properties:
                      path:
                        description: The export's workspace. Empty means the target's own.
                        type: string
                      export:
                        description: The export's name.
                        type: string
                cells:
                  description: Labels for groups of targets that share a network or storage. The syncer does not read them.
                  type: object
                  additionalProperties: {type: string}
            status:
              description: What the syncer and the placer know of the target.
              type: object
              properties:
                allocatable:
                  description: The resources that are free for workloads.
                  type: object
                  additionalProperties:
                    x-kubernetes-int-or-string: true
                capacity:
                  description: The cluster's total resources.
                  type: object
                  additionalProperties:
                    x-kubernetes-int-or-string: true
                conditions:
                  description: The target's health, and what to fix when it is not healthy.
                  type: array
                  x-kubernetes-list-type: map
                  x-kubernetes-list-map-keys: [type]
                  items:
                    type: object
                    required: [type, status]
                    properties:
                      type: {type: string}
                      status: {type: string}
                      severity: {type: string}
                      lastTransitionTime: {type: string, format: date-time}
                      reason: {type: string}
                      message: {type: string}
                syncedResources:
                  description: The exported APIs, and whether the target serves each.
                  type: array
                  items:
                    type: object
                    required: [resource]
                    properties:
                      group: {type: string}
                      resource: {type: string}
                      versions:
                        type: array
                        items: {type: string}
                      identityHash: {type: string}
                      state:
                        type: string
                        enum: [Pending, Accepted, Incompatible]
                lastSyncerHeartbeatTime:
                  description: When the syncer last reported, by its own clock.
                  type: string
                  format: date-time
                virtualWorkspaces:
                  description: The URLs at which the shards serve the target's objects.
                  type: array
                  items:
                    type: object
                    properties:
                      syncerURL: {type: string}
                      upsyncerURL: {type: string}
