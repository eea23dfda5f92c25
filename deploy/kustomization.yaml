# A base for those who keep the syncer in Git. An overlay adds the component that
# `kubectl kcp workload sync --format kustomize` writes, and the kubeconfig.
# See docs/install.md and examples/kustomize.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
- syncer.yaml
