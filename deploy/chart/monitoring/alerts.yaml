# Alerts for every syncer that a Prometheus scrapes. The labels cluster, namespace, job
# and app tell one target's replicas from another's; those that a setup lacks do no harm.
groups:
- name: kcp-syncer
  rules:
  - alert: KcpSyncerDown
    expr: |
      group by (cluster, namespace, job, app) (last_over_time(kcp_syncer_leader[6h]))
        unless group by (cluster, namespace, job, app) (kcp_syncer_leader)
      or absent_over_time(kcp_syncer_leader[6h])
    for: 5m
    labels: {severity: critical}
    annotations:
      summary: No replica of a syncer can be scraped.
      runbook_url: https://github.com/syncer/syncer/blob/main/docs/monitoring.md#kcpsyncerdown
  - alert: KcpSyncerNoLeader
    expr: max by (cluster, namespace, job, app) (kcp_syncer_leader) == 0
    for: 5m
    labels: {severity: critical}
    annotations:
      summary: No replica of a syncer is syncing.
      runbook_url: https://github.com/syncer/syncer/blob/main/docs/monitoring.md#kcpsyncernoleader
  - alert: KcpSyncerSeveralLeaders
    expr: sum by (cluster, namespace, job, app) (kcp_syncer_leader) > 1
    for: 10m
    labels: {severity: warning}
    annotations:
      summary: Several replicas of a syncer are syncing at once.
      runbook_url: https://github.com/syncer/syncer/blob/main/docs/monitoring.md#kcpsyncerseveralleaders
  - alert: KcpSyncerHeartbeatStale
    expr: max by (cluster, namespace, job, app) (kcp_syncer_heartbeat_age_seconds) > 60
    for: 2m
    labels: {severity: critical}
    annotations:
      summary: kcp accepts no heartbeat from a syncer, so its workloads may be moved.
      runbook_url: https://github.com/syncer/syncer/blob/main/docs/monitoring.md#kcpsyncerheartbeatstale
  - alert: KcpSyncerNotReady
    expr: min by (cluster, namespace, job, app) (kcp_syncer_ready) == 0
    for: 10m
    labels: {severity: warning}
    annotations:
      summary: A syncer cannot use a server, a watch, its SyncTarget or its Lease.
      runbook_url: https://github.com/syncer/syncer/blob/main/docs/monitoring.md#kcpsyncernotready
  - alert: KcpSyncerDeletionsHeld
    expr: max by (cluster, namespace, job, app) (kcp_syncer_held_deletions) > 0
    for: 5m
    labels: {severity: warning}
    annotations:
      summary: Many sources have vanished, and deleting their copies needs approval.
      runbook_url: https://github.com/syncer/syncer/blob/main/docs/monitoring.md#kcpsyncerdeletionsheld
  - alert: KcpSyncerFinalizersStuck
    expr: max by (cluster, namespace, job, app) (kcp_syncer_finalizers_waiting) > 0
    for: 30m
    labels: {severity: warning}
    annotations:
      summary: Deleted or leaving objects have been waiting for a syncer's finalizer.
      runbook_url: https://github.com/syncer/syncer/blob/main/docs/monitoring.md#kcpsyncerfinalizersstuck
  - alert: KcpSyncerFallingBehind
    expr: max by (cluster, namespace, job, app, queue) (kcp_syncer_queue_age_seconds) > 120
    for: 10m
    labels: {severity: warning}
    annotations:
      summary: Changes wait over two minutes in a syncer's queue.
      runbook_url: https://github.com/syncer/syncer/blob/main/docs/monitoring.md#kcpsyncerfallingbehind
  - alert: KcpSyncerKeysParked
    expr: max by (cluster, namespace, job, app, side) (kcp_syncer_parked_keys) > 0
    for: 15m
    labels: {severity: warning}
    annotations:
      summary: Objects wait for a failing server, workspace or API.
      runbook_url: https://github.com/syncer/syncer/blob/main/docs/monitoring.md#kcpsyncerkeysparked
  - alert: KcpSyncerRequestsFailing
    expr: |
      sum by (cluster, namespace, job, app, side) (rate(kcp_syncer_client_requests_total{code=~"0|401|429|5.."}[5m]))
        / sum by (cluster, namespace, job, app, side) (rate(kcp_syncer_client_requests_total[5m])) > 0.2
    for: 15m
    labels: {severity: warning}
    annotations:
      summary: Over a fifth of a syncer's requests to one side fail.
      runbook_url: https://github.com/syncer/syncer/blob/main/docs/monitoring.md#kcpsyncerrequestsfailing
  - alert: KcpSyncerObjectsFailing
    expr: max by (cluster, namespace, job, app) (kcp_syncer_objects{state="failed"}) > 0
    for: 1h
    labels: {severity: info}
    annotations:
      summary: Some objects cannot be applied to the cluster.
      runbook_url: https://github.com/syncer/syncer/blob/main/docs/monitoring.md#kcpsyncerobjectsfailing
  - alert: KcpSyncerWorkspaceAtQuota
    expr: max by (cluster, namespace, job, app) (kcp_syncer_workspaces{quota="full"}) > 0
    for: 15m
    labels: {severity: info}
    annotations:
      summary: Some workspaces use all of a limit of their quota.
      runbook_url: https://github.com/syncer/syncer/blob/main/docs/monitoring.md#kcpsyncerworkspaceatquota
