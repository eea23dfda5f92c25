apiVersion: v2
name: kcp-gateway
description: The gateway through which kcp workspaces get kubectl logs, exec and port-forward
version: 0.1.0
kubeVersion: ">=1.30.0-0"
