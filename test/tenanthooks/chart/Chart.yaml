apiVersion: v2
name: hooks
description: An operator's webhooks, as any chart for Kubernetes has them.
version: 1.0.0
