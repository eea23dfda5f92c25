apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "syncer.metadata" . | nindent 2 }}
spec:
  podSelector:
    {{- include "syncer.selector" . | nindent 4 }}
  policyTypes: [Ingress]
  ingress:
  - from:
    - namespaceSelector:
        matchExpressions:
        - {key: kcp.io/tenant-id, operator: DoesNotExist}
