# `kubectl kcp workload sync NAME --format helm` writes the values of this first part.

# The name of the syncer's objects: kcp-syncer-NAME-HASH.
name: ""
# Where the syncer and its DNS resolver run; by default the release's namespace.
namespace: ""
# Whether that namespace is part of the release, at Pod Security level restricted.
createNamespace: false
target:
  name: ""
  uid: ""
  cluster: ""
# The image of the syncer and the resolver.
image: ""
# Two or more get a PodDisruptionBudget. Use 1 on a cluster of one node.
replicas: 2
args: []
# What the syncer may write in the cluster, besides ConfigMaps and Secrets.
syncedResources: []
# What it may only read, to show it to tenants.
shownResources: []
# The rights for logs, exec and the like, which a gateway needs.
streams: false
# The right to have tenants' webhooks see their pods, through the gateway.
webhooks: false

# The syncer's kcp credentials, which `sync --credentials-file FILE` writes. Give one of these two:
# the file's content, with --set-file kubeconfig=FILE,
kubeconfig: ""
# or a Secret in the syncer's namespace that has it under the key "kubeconfig".
existingSecret: ""

# Further flags of the syncer. They override args.
extraArgs: []
resources:
  requests: {cpu: 100m, memory: 128Mi}
# These apply to the syncer's pods, not to the resolver's.
podAnnotations: {}
imagePullSecrets: []
nodeSelector: {}
tolerations: []
priorityClassName: ""

monitoring:
  # These two need the Prometheus Operator. The rules cover every syncer, so one release in a cluster is enough.
  podMonitor: false
  prometheusRule: false
  # A ConfigMap for Grafana's dashboard sidecar.
  dashboard: false
  # Labels of those objects, for your Prometheus to select them by.
  labels: {}
