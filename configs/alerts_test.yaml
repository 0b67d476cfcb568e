# promtool test rules configs/alerts_test.yaml
rule_files: [alerts.yaml]
evaluation_interval: 1m

tests:
  - name: a healthy pool raises nothing, through a handover, a resync and a restarted OPA
    interval: 1m
    input_series:
      - {series: 'shardkeeper_leader{job="shardkeeper", instance="a"}', values: 1x9 0x30}
      - {series: 'shardkeeper_leader{job="shardkeeper", instance="b"}', values: 0x10 1x29}
      - {series: 'shardkeeper_complete{job="shardkeeper", instance="a"}', values: 0 0 1x7 0 0 0 1x27}
      - {series: 'shardkeeper_unowned_shards{job="shardkeeper", instance="a"}', values: 0x9 40 0x29}
      - {series: 'shardkeeper_shard_lag_seconds{job="shardkeeper", instance="w", shard="1"}', values: 0x9 20 80 140 0x27}
      - {series: 'shardkeeper_opa_max_lag_seconds{job="shardkeeper", instance="a"}', values: 0x9 60 0.2x29}
      - {series: 'shardkeeper_opas{job="shardkeeper", instance="a", state="whole"}', values: 3x40}
      - {series: 'shardkeeper_opas{job="shardkeeper", instance="a", state="loading"}', values: 0x9 1 0x29}
      - {series: 'shardkeeper_write_fights{job="shardkeeper", instance="b", type="constraints"}', values: 0x40}
    promql_expr_test:
      - expr: count_over_time(ALERTS{alertstate="firing"}[40m])
        eval_time: 40m
        exp_samples: []

  - name: a pool that vanishes
    interval: 1m
    input_series:
      - {series: 'shardkeeper_complete{job="shardkeeper", instance="a"}', values: 1x4 stale}
    alert_rule_test:
      - {alertname: ShardkeeperAbsent, eval_time: 9m, exp_alerts: []}
      - alertname: ShardkeeperAbsent
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: No coordinator can be scraped, so nothing is known about the audit.
              runbook_url: https://github.com/shardkeeper/shardkeeper/blob/main/docs/monitoring.md#shardkeeperabsent

  - name: another pool's leader does not stand in
    interval: 1m
    input_series:
      - {series: 'shardkeeper_leader{namespace="one", job="shardkeeper", instance="a"}', values: 0x5}
      - {series: 'shardkeeper_leader{namespace="one", job="shardkeeper", instance="b"}', values: 0x5}
      - {series: 'shardkeeper_leader{namespace="two", job="shardkeeper", instance="c"}', values: 1x5}
    alert_rule_test:
      - alertname: ShardkeeperNoLeader
        eval_time: 2m
        exp_alerts:
          - exp_labels: {namespace: one, job: shardkeeper, severity: critical}
            exp_annotations:
              summary: No coordinator leads, so changes to policies and workers are not followed.
              runbook_url: https://github.com/shardkeeper/shardkeeper/blob/main/docs/monitoring.md#shardkeepernoleader

  - name: unowned shards are counted once, however many coordinators report them
    interval: 1m
    input_series:
      - {series: 'shardkeeper_unowned_shards{job="shardkeeper", instance="a"}', values: 7x5}
      - {series: 'shardkeeper_unowned_shards{job="shardkeeper", instance="b"}', values: 7x5}
    alert_rule_test:
      - alertname: ShardkeeperUnownedShards
        eval_time: 2m
        exp_alerts:
          - exp_labels: {job: shardkeeper, severity: critical}
            exp_annotations:
              summary: Shards have no living worker, so their findings and replicated objects are stale.
              description: "Shards without a worker: 7."
              runbook_url: https://github.com/shardkeeper/shardkeeper/blob/main/docs/monitoring.md#shardkeeperunownedshards

  - name: a gap that closes now and then, and that only one coordinator sees
    interval: 1m
    input_series:
      - {series: 'shardkeeper_complete{job="shardkeeper", instance="a"}', values: 0x3 1 0x3 1 0x3 1 0x3 1 0x3}
      - {series: 'shardkeeper_complete{job="shardkeeper", instance="b"}', values: 1x25}
    alert_rule_test:
      - alertname: ShardkeeperCoverageGap
        eval_time: 15m
        exp_alerts:
          - exp_labels: {job: shardkeeper, severity: warning}
            exp_annotations:
              summary: The audit is incomplete, so an object without findings is not known to be clean.
              runbook_url: https://github.com/shardkeeper/shardkeeper/blob/main/docs/monitoring.md#shardkeepercoveragegap

  - name: lag that moves from one worker to another
    interval: 1m
    input_series:
      - {series: 'shardkeeper_shard_lag_seconds{job="shardkeeper", instance="v", shard="1"}', values: 90x5 stale}
      - {series: 'shardkeeper_shard_lag_seconds{job="shardkeeper", instance="w", shard="1"}', values: _x6 90x5}
    alert_rule_test:
      - alertname: ShardkeeperLag
        eval_time: 10m
        exp_alerts:
          - exp_labels: {job: shardkeeper, severity: warning}
            exp_annotations:
              summary: Workers are behind with changes.
              description: The oldest change has waited 1m 30s.
              runbook_url: https://github.com/shardkeeper/shardkeeper/blob/main/docs/monitoring.md#shardkeeperlag

  - name: an OPA that lags, and one that fails without lagging
    interval: 1m
    input_series:
      - {series: 'shardkeeper_opa_max_lag_seconds{job="shardkeeper-lagging"}', values: 60+60x6}
      - {series: 'shardkeeper_opa_max_lag_seconds{job="shardkeeper-failing"}', values: 0x6}
      - {series: 'shardkeeper_opas{job="shardkeeper-failing", state="failing"}', values: 1x6}
    alert_rule_test:
      - alertname: ShardkeeperOPABehind
        eval_time: 5m
        exp_alerts:
          - exp_labels: {job: shardkeeper-lagging, severity: warning}
            exp_annotations: &behind
              summary: An OPA is failing, not yet whole, or deciding on old data.
              runbook_url: https://github.com/shardkeeper/shardkeeper/blob/main/docs/monitoring.md#shardkeeperopabehind
          - exp_labels: {job: shardkeeper-failing, severity: warning}
            exp_annotations: *behind

  - name: a broken ConfigMap that only the leader knows of
    interval: 1m
    input_series:
      - {series: 'shardkeeper_configmap_errors{job="shardkeeper", instance="a"}', values: 2x6}
      - {series: 'shardkeeper_configmap_errors{job="shardkeeper", instance="b"}', values: 0x6}
    alert_rule_test:
      - alertname: ShardkeeperConfigMapError
        eval_time: 5m
        exp_alerts:
          - exp_labels: {job: shardkeeper, severity: warning}
            exp_annotations:
              summary: A policy or data ConfigMap does not load, so OPAs have an old version of it or none.
              description: "ConfigMaps in error: 2."
              runbook_url: https://github.com/shardkeeper/shardkeeper/blob/main/docs/monitoring.md#shardkeeperconfigmaperror

  - name: a Redis that fills up, one with room, and one without a limit
    interval: 1m
    input_series:
      - {series: 'shardkeeper_redis_used_bytes{job="shardkeeper-filling"}', values: 75x6}
      - {series: 'shardkeeper_redis_max_bytes{job="shardkeeper-filling"}', values: 100x6}
      - {series: 'shardkeeper_redis_used_bytes{job="shardkeeper-roomy"}', values: 65x6}
      - {series: 'shardkeeper_redis_max_bytes{job="shardkeeper-roomy"}', values: 100x6}
      - {series: 'shardkeeper_redis_used_bytes{job="shardkeeper-unlimited"}', values: 75x6}
      - {series: 'shardkeeper_redis_max_bytes{job="shardkeeper-unlimited"}', values: 0x6}
    alert_rule_test:
      - alertname: ShardkeeperRedisMemory
        eval_time: 5m
        exp_alerts:
          - exp_labels: {job: shardkeeper-filling, severity: warning}
            exp_annotations:
              summary: Redis is filling up, so findings and replicated objects may soon not fit.
              description: It uses 75% of its maxmemory.
              runbook_url: https://github.com/shardkeeper/shardkeeper/blob/main/docs/monitoring.md#shardkeeperredismemory

  - name: a fight over one type
    interval: 1m
    input_series:
      - {series: 'shardkeeper_write_fights{job="shardkeeper", type="constraints"}', values: 12x6}
      - {series: 'shardkeeper_write_fights{job="shardkeeper", type="reports"}', values: 0x6}
    alert_rule_test:
      - alertname: ShardkeeperWriteFight
        eval_time: 5m
        exp_alerts:
          - exp_labels: {job: shardkeeper, type: constraints, severity: warning}
            exp_annotations:
              summary: Another client keeps undoing what the pool writes.
              description: "Contested constraints: 12."
              runbook_url: https://github.com/shardkeeper/shardkeeper/blob/main/docs/monitoring.md#shardkeeperwritefight

  - name: targets that fail, even with ten minutes between attempts, but not one that has recovered
    interval: 1m
    input_series:
      - {series: 'shardkeeper_notification_attempts_total{job="shardkeeper", target="dead", result="failed"}', values: 0+1x30}
      - {series: 'shardkeeper_notification_attempts_total{job="shardkeeper", target="dead", result="delivered"}', values: 0x30}
      - {series: 'shardkeeper_notification_attempts_total{job="shardkeeper", target="slow", result="failed"}', values: 0x9 1x9 2x10}
      - {series: 'shardkeeper_notification_attempts_total{job="shardkeeper", target="slow", result="delivered"}', values: 0x30}
      - {series: 'shardkeeper_notification_attempts_total{job="shardkeeper", target="recovered", result="failed"}', values: 0 1x29}
      - {series: 'shardkeeper_notification_attempts_total{job="shardkeeper", target="recovered", result="delivered"}', values: 0 0 1x28}
      - {series: 'shardkeeper_notification_attempts_total{job="shardkeeper", target="idle", result="failed"}', values: 0x30}
      - {series: 'shardkeeper_notification_attempts_total{job="shardkeeper", target="idle", result="delivered"}', values: 0x30}
    alert_rule_test:
      - alertname: ShardkeeperNotificationsFailing
        eval_time: 10m
        exp_alerts:
          - exp_labels: {job: shardkeeper, target: dead, severity: warning}
            exp_annotations:
              summary: A target takes no notifications, so its readers are not told of new findings.
              description: "Target: dead."
              runbook_url: https://github.com/shardkeeper/shardkeeper/blob/main/docs/monitoring.md#shardkeepernotificationsfailing
      - alertname: ShardkeeperNotificationsFailing
        eval_time: 21m
        exp_alerts:
          - exp_labels: {job: shardkeeper, target: dead, severity: warning}
            exp_annotations:
              summary: A target takes no notifications, so its readers are not told of new findings.
              description: "Target: dead."
              runbook_url: https://github.com/shardkeeper/shardkeeper/blob/main/docs/monitoring.md#shardkeepernotificationsfailing
          - exp_labels: {job: shardkeeper, target: slow, severity: warning}
            exp_annotations:
              summary: A target takes no notifications, so its readers are not told of new findings.
              description: "Target: slow."
              runbook_url: https://github.com/shardkeeper/shardkeeper/blob/main/docs/monitoring.md#shardkeepernotificationsfailing
