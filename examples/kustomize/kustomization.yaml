# An overlay for one target. In this directory, write the two files that it names, and apply it:
#
#   mkdir -p target
#   kubectl kcp workload sync west --syncer-image IMAGE --format kustomize -o target/kustomization.yaml --credentials-file kcp.kubeconfig
#   kubectl --context west apply -k .
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
- ../../deploy
components:
- target
# The kubeconfig must stay out of Git. Any other way to fill this Secret will do.
secretGenerator:
- name: kcp-syncer
  namespace: kcp-syncer
  behavior: merge
  files:
  - kubeconfig=kcp.kubeconfig
