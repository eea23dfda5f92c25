apiVersion: v2
name: kcp-syncer
description: Runs the workloads of kcp workspaces on this cluster
type: application
version: 0.1.0
home: https://github.com/syncer/syncer
keywords: [kcp]
