# What the simulated node does to pods. Unlike kwok's own stages, these leave
# the status of a pod marked as manual to the test.
apiVersion: kwok.x-k8s.io/v1alpha1
kind: Stage
metadata:
  name: start
spec:
  resourceRef: {apiGroup: v1, kind: Pod}
  selector:
    matchExpressions:
    - {key: .metadata.deletionTimestamp, operator: DoesNotExist}
    - {key: .status.podIP, operator: DoesNotExist}
    - {key: '.metadata.labels["test.workload.kcp.io/manual"]', operator: NotIn, values: ["true"]}
    - {key: '.metadata.annotations["test.workload.kcp.io/manual"]', operator: NotIn, values: ["true"]}
  next:
    statusTemplate: |
      phase: Running
      startTime: {{ Now | Quote }}
      hostIP: {{ NodeIPWith .spec.nodeName | Quote }}
      podIP: {{ PodIPWith .spec.nodeName false .metadata.uid .metadata.name .metadata.namespace | Quote }}
      conditions:
      - {type: Initialized, status: "True", lastTransitionTime: {{ Now | Quote }} }
      - {type: ContainersReady, status: "True", lastTransitionTime: {{ Now | Quote }} }
      - {type: Ready, status: "True", lastTransitionTime: {{ Now | Quote }} }
      containerStatuses:
      {{ range .spec.containers }}
      - name: {{ .name | Quote }}
        image: {{ .image | Quote }}
        ready: true
        started: true
        resources: {} # It tells the API server that this node can resize a pod.
        restartCount: 0
        state: {running: {startedAt: {{ Now | Quote }} }}
      {{ end }}
---
apiVersion: kwok.x-k8s.io/v1alpha1
kind: Stage
metadata:
  name: finish-job
spec:
  resourceRef: {apiGroup: v1, kind: Pod}
  selector:
    matchExpressions:
    - {key: .metadata.deletionTimestamp, operator: DoesNotExist}
    - {key: .status.phase, operator: In, values: [Running]}
    - {key: '.metadata.ownerReferences.[].kind', operator: In, values: [Job]}
    - {key: '.metadata.labels["test.workload.kcp.io/manual"]', operator: NotIn, values: ["true"]}
    - {key: '.metadata.annotations["test.workload.kcp.io/manual"]', operator: NotIn, values: ["true"]}
  next:
    statusTemplate: |
      phase: Succeeded
      conditions:
      - {type: ContainersReady, status: "False", reason: PodCompleted}
      - {type: Ready, status: "False", reason: PodCompleted}
      containerStatuses:
      {{ range .spec.containers }}
      - name: {{ .name | Quote }}
        image: {{ .image | Quote }}
        ready: false
        started: false
        restartCount: 0
        state: {terminated: {exitCode: 0, reason: Completed, startedAt: {{ Now | Quote }}, finishedAt: {{ Now | Quote }} }}
      {{ end }}
---
# As a kubelet does, this ends the grace period and leaves finalizers alone.
apiVersion: kwok.x-k8s.io/v1alpha1
kind: Stage
metadata:
  name: remove
spec:
  resourceRef: {apiGroup: v1, kind: Pod}
  selector:
    matchExpressions:
    - {key: .metadata.deletionTimestamp, operator: Exists}
  next:
    delete: true
