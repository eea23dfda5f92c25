# For `promtool test rules`. In each case west is ill and east is well, or ill only briefly.
rule_files: [../chart/monitoring/alerts.yaml]
evaluation_interval: 1m
tests:
- name: all replicas gone, not just replaced
  interval: 1m
  input_series:
  - {series: 'kcp_syncer_leader{app="west", pod="a"}', values: 1x5 stale}
  - {series: 'kcp_syncer_leader{app="east", pod="a"}', values: 1x5 stale}
  - {series: 'kcp_syncer_leader{app="east", pod="b"}', values: _x7 1x400}
  promql_expr_test:
  - expr: ALERTS{alertname="KcpSyncerDown", alertstate="firing"}
    eval_time: 9m
    exp_samples: []
  - expr: ALERTS{alertname="KcpSyncerDown", alertstate="firing"}
    eval_time: 15m
    exp_samples:
    - {labels: 'ALERTS{alertname="KcpSyncerDown", alertstate="firing", app="west", severity="critical"}', value: 1}
  - expr: ALERTS{alertname="KcpSyncerDown", alertstate="firing"}
    eval_time: 380m
    exp_samples: []
- name: nothing was ever scraped
  interval: 1m
  input_series:
  - {series: up, values: 1x20}
  promql_expr_test:
  - expr: ALERTS{alertname="KcpSyncerDown", alertstate="firing"}
    eval_time: 10m
    exp_samples:
    - {labels: 'ALERTS{alertname="KcpSyncerDown", alertstate="firing", severity="critical"}', value: 1}
- name: only standbys
  interval: 1m
  input_series:
  - {series: 'kcp_syncer_leader{app="west", pod="a"}', values: 0x20}
  - {series: 'kcp_syncer_leader{app="west", pod="b"}', values: 0x20}
  - {series: 'kcp_syncer_leader{app="east", pod="a"}', values: 0x20}
  - {series: 'kcp_syncer_leader{app="east", pod="b"}', values: 0 0 1x20}
  promql_expr_test:
  - expr: ALERTS{alertname="KcpSyncerNoLeader", alertstate="firing"}
    eval_time: 3m
    exp_samples: []
  - expr: ALERTS{alertname="KcpSyncerNoLeader", alertstate="firing"}
    eval_time: 6m
    exp_samples:
    - {labels: 'ALERTS{alertname="KcpSyncerNoLeader", alertstate="firing", app="west", severity="critical"}', value: 1}
- name: no election
  interval: 1m
  input_series:
  - {series: 'kcp_syncer_leader{app="west", pod="a"}', values: 1x20}
  - {series: 'kcp_syncer_leader{app="west", pod="b"}', values: 1x20}
  - {series: 'kcp_syncer_leader{app="east", pod="a"}', values: 1x20}
  - {series: 'kcp_syncer_leader{app="east", pod="b"}', values: 1 1 0x20}
  promql_expr_test:
  - expr: ALERTS{alertname="KcpSyncerSeveralLeaders", alertstate="firing"}
    eval_time: 8m
    exp_samples: []
  - expr: ALERTS{alertname="KcpSyncerSeveralLeaders", alertstate="firing"}
    eval_time: 11m
    exp_samples:
    - {labels: 'ALERTS{alertname="KcpSyncerSeveralLeaders", alertstate="firing", app="west", severity="warning"}', value: 1}
- name: kcp is away
  interval: 1m
  input_series:
  - {series: 'kcp_syncer_heartbeat_age_seconds{app="west", pod="a"}', values: 10+60x20}
  - {series: 'kcp_syncer_heartbeat_age_seconds{app="west", pod="b"}', values: 0x20}
  - {series: 'kcp_syncer_heartbeat_age_seconds{app="east", pod="a"}', values: 70 19x20}
  promql_expr_test:
  - expr: ALERTS{alertname="KcpSyncerHeartbeatStale", alertstate="firing"}
    eval_time: 2m
    exp_samples: []
  - expr: ALERTS{alertname="KcpSyncerHeartbeatStale", alertstate="firing"}
    eval_time: 4m
    exp_samples:
    - {labels: 'ALERTS{alertname="KcpSyncerHeartbeatStale", alertstate="firing", app="west", severity="critical"}', value: 1}
- name: an unready leader beside a ready standby
  interval: 1m
  input_series:
  - {series: 'kcp_syncer_ready{app="west", pod="a"}', values: 0x90}
  - {series: 'kcp_syncer_ready{app="west", pod="b"}', values: 1x90}
  - {series: 'kcp_syncer_ready{app="east", pod="a"}', values: 0 0 1x90}
  promql_expr_test:
  - expr: ALERTS{alertname="KcpSyncerNotReady", alertstate="firing"}
    eval_time: 8m
    exp_samples: []
  - expr: ALERTS{alertname="KcpSyncerNotReady", alertstate="firing"}
    eval_time: 11m
    exp_samples:
    - {labels: 'ALERTS{alertname="KcpSyncerNotReady", alertstate="firing", app="west", severity="warning"}', value: 1}
- name: the guard holds
  interval: 1m
  input_series:
  - {series: 'kcp_syncer_held_deletions{app="west", pod="a"}', values: 40x90}
  - {series: 'kcp_syncer_held_deletions{app="west", pod="b"}', values: 0x90}
  - {series: 'kcp_syncer_held_deletions{app="east", pod="a"}', values: 40 40 0x90}
  promql_expr_test:
  - expr: ALERTS{alertname="KcpSyncerDeletionsHeld", alertstate="firing"}
    eval_time: 3m
    exp_samples: []
  - expr: ALERTS{alertname="KcpSyncerDeletionsHeld", alertstate="firing"}
    eval_time: 6m
    exp_samples:
    - {labels: 'ALERTS{alertname="KcpSyncerDeletionsHeld", alertstate="firing", app="west", severity="warning"}', value: 1}
- name: a finalizer stays
  interval: 1m
  input_series:
  - {series: 'kcp_syncer_finalizers_waiting{app="west", pod="a"}', values: 1x90}
  - {series: 'kcp_syncer_finalizers_waiting{app="west", pod="b"}', values: 0x90}
  - {series: 'kcp_syncer_finalizers_waiting{app="east", pod="a"}', values: 1 1 0x90}
  promql_expr_test:
  - expr: ALERTS{alertname="KcpSyncerFinalizersStuck", alertstate="firing"}
    eval_time: 28m
    exp_samples: []
  - expr: ALERTS{alertname="KcpSyncerFinalizersStuck", alertstate="firing"}
    eval_time: 31m
    exp_samples:
    - {labels: 'ALERTS{alertname="KcpSyncerFinalizersStuck", alertstate="firing", app="west", severity="warning"}', value: 1}
- name: a backlog
  interval: 1m
  input_series:
  - {series: 'kcp_syncer_queue_age_seconds{app="west", pod="a", queue="spec"}', values: 200x90}
  - {series: 'kcp_syncer_queue_age_seconds{app="west", pod="b", queue="spec"}', values: 30x90}
  - {series: 'kcp_syncer_queue_age_seconds{app="east", pod="a", queue="spec"}', values: 200 200 30x90}
  promql_expr_test:
  - expr: ALERTS{alertname="KcpSyncerFallingBehind", alertstate="firing"}
    eval_time: 8m
    exp_samples: []
  - expr: ALERTS{alertname="KcpSyncerFallingBehind", alertstate="firing"}
    eval_time: 11m
    exp_samples:
    - {labels: 'ALERTS{alertname="KcpSyncerFallingBehind", alertstate="firing", app="west", severity="warning", queue="spec"}', value: 1}
- name: an API is missing
  interval: 1m
  input_series:
  - {series: 'kcp_syncer_parked_keys{app="west", pod="a", side="upstream"}', values: 3x90}
  - {series: 'kcp_syncer_parked_keys{app="west", pod="b", side="upstream"}', values: 0x90}
  - {series: 'kcp_syncer_parked_keys{app="east", pod="a", side="upstream"}', values: 3 3 0x90}
  promql_expr_test:
  - expr: ALERTS{alertname="KcpSyncerKeysParked", alertstate="firing"}
    eval_time: 13m
    exp_samples: []
  - expr: ALERTS{alertname="KcpSyncerKeysParked", alertstate="firing"}
    eval_time: 16m
    exp_samples:
    - {labels: 'ALERTS{alertname="KcpSyncerKeysParked", alertstate="firing", app="west", severity="warning", side="upstream"}', value: 1}
- name: server errors count, and conflicts do not
  interval: 1m
  input_series:
  - {series: 'kcp_syncer_client_requests_total{app="west", pod="a", side="upstream", code="200"}', values: 0+60x30}
  - {series: 'kcp_syncer_client_requests_total{app="west", pod="a", side="upstream", code="503"}', values: 0+20x30}
  - {series: 'kcp_syncer_client_requests_total{app="east", pod="a", side="upstream", code="200"}', values: 0+60x30}
  - {series: 'kcp_syncer_client_requests_total{app="east", pod="a", side="upstream", code="409"}', values: 0+60x30}
  - {series: 'kcp_syncer_client_requests_total{app="east", pod="a", side="upstream", code="404"}', values: 0+60x30}
  - {series: 'kcp_syncer_client_requests_total{app="east", pod="a", side="upstream", code="0"}', values: 0+5x30}
  promql_expr_test:
  - expr: ALERTS{alertname="KcpSyncerRequestsFailing", alertstate="firing"}
    eval_time: 13m
    exp_samples: []
  - expr: ALERTS{alertname="KcpSyncerRequestsFailing", alertstate="firing"}
    eval_time: 20m
    exp_samples:
    - {labels: 'ALERTS{alertname="KcpSyncerRequestsFailing", alertstate="firing", app="west", severity="warning", side="upstream"}', value: 1}
- name: an object is refused
  interval: 1m
  input_series:
  - {series: 'kcp_syncer_objects{app="west", pod="a", state="failed"}', values: 1x90}
  - {series: 'kcp_syncer_objects{app="east", pod="a", state="failed"}', values: 0x90}
  - {series: 'kcp_syncer_objects{app="east", pod="a", state="synced"}', values: 9x90}
  promql_expr_test:
  - expr: ALERTS{alertname="KcpSyncerObjectsFailing", alertstate="firing"}
    eval_time: 58m
    exp_samples: []
  - expr: ALERTS{alertname="KcpSyncerObjectsFailing", alertstate="firing"}
    eval_time: 61m
    exp_samples:
    - {labels: 'ALERTS{alertname="KcpSyncerObjectsFailing", alertstate="firing", app="west", severity="info"}', value: 1}
- name: a workspace stays at its quota
  interval: 1m
  input_series:
  - {series: 'kcp_syncer_workspaces{app="west", pod="a", quota="full"}', values: 1x30}
  - {series: 'kcp_syncer_workspaces{app="east", pod="a", quota="full"}', values: 1x9 0x20}
  - {series: 'kcp_syncer_workspaces{app="east", pod="a", quota="near"}', values: 4x30}
  promql_expr_test:
  - expr: ALERTS{alertname="KcpSyncerWorkspaceAtQuota", alertstate="firing"}
    eval_time: 13m
    exp_samples: []
  - expr: ALERTS{alertname="KcpSyncerWorkspaceAtQuota", alertstate="firing"}
    eval_time: 16m
    exp_samples:
    - {labels: 'ALERTS{alertname="KcpSyncerWorkspaceAtQuota", alertstate="firing", app="west", severity="info"}', value: 1}
