# A base for those who keep the syncer in Git. An overlay supplies what
# `kubectl kcp workload sync` would: the image, the target's arguments, the
# kubeconfig and a rule for each synced resource. See docs/plugin.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
- syncer.yaml
