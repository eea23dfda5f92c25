apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
# Only the test's own network namespace can reach the node.
authentication:
  anonymous: {enabled: true}
  webhook: {enabled: false}
authorization: {mode: AlwaysAllow}
clusterDNS: [192.168.77.1]
clusterDomain: cluster.local
cgroupDriver: cgroupfs
# A changed Secret reaches its pods this soon.
syncFrequency: 10s
