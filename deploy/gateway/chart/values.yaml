# The syncer's image.
image: ""
kcp:
  # kcp's address, as https://HOST[:PORT].
  server: ""
  # The authority of kcp's certificate, with --set-file kcp.ca=FILE. Empty for the system's.
  ca: ""
tls:
  # A Secret of type kubernetes.io/tls, for the name at which tenants and syncers reach the gateway.
  secret: kcp-gateway-tls
  # Whether it has a ca.crt, by which replicas know each other while a private certificate rotates.
  hasCA: false
# A Secret with the keys ca.crt and token, if kcp's front proxy maps streams to the gateway.
frontProxySecret: ""

replicas: 2
service:
  type: LoadBalancer
  port: 443
  nodePort: null
  annotations: {}
extraArgs: []
resources:
  requests: {cpu: 100m, memory: 128Mi}
imagePullSecrets: []
nodeSelector: {}
tolerations: []
priorityClassName: ""
