# Prometheus rules. They take any job with shardkeeper in its name, and tell pools apart
# by namespace and job. docs/monitoring.md has the runbooks.
groups:
  - name: shardkeeper
    rules:
      # Without it, a pool that has vanished would raise no alert at all.
      - alert: ShardkeeperAbsent
        expr: absent(shardkeeper_complete{job=~".*shardkeeper.*"})
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No coordinator can be scraped, so nothing is known about the audit.
          runbook_url: https://github.com/shardkeeper/shardkeeper/blob/main/docs/monitoring.md#shardkeeperabsent

      - alert: ShardkeeperNoLeader
        expr: max by (namespace, job) (shardkeeper_leader{job=~".*shardkeeper.*"}) == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No coordinator leads, so changes to policies and workers are not followed.
          runbook_url: https://github.com/shardkeeper/shardkeeper/blob/main/docs/monitoring.md#shardkeepernoleader

      - alert: ShardkeeperUnownedShards
        expr: max by (namespace, job) (shardkeeper_unowned_shards{job=~".*shardkeeper.*"}) > 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: Shards have no living worker, so their findings and replicated objects are stale.
          description: "Shards without a worker: {{ $value }}."
          runbook_url: https://github.com/shardkeeper/shardkeeper/blob/main/docs/monitoring.md#shardkeeperunownedshards

      # A share of the time, so that a moment of being complete does not start the wait anew.
      - alert: ShardkeeperCoverageGap
        expr: avg_over_time((min by (namespace, job) (shardkeeper_complete{job=~".*shardkeeper.*"}))[10m:30s]) < 0.5
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The audit is incomplete, so an object without findings is not known to be clean.
          runbook_url: https://github.com/shardkeeper/shardkeeper/blob/main/docs/monitoring.md#shardkeepercoveragegap

      - alert: ShardkeeperLag
        expr: max by (namespace, job) (shardkeeper_shard_lag_seconds{job=~".*shardkeeper.*"}) > 10
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Workers are behind with changes.
          description: The oldest change has waited {{ $value | humanizeDuration }}.
          runbook_url: https://github.com/shardkeeper/shardkeeper/blob/main/docs/monitoring.md#shardkeeperlag

      # The pool stops adding partitions at 80%, and findings at 95%.
      - alert: ShardkeeperRedisMemory
        expr: |
          max by (namespace, job) (
            shardkeeper_redis_used_bytes{job=~".*shardkeeper.*"} / (shardkeeper_redis_max_bytes{job=~".*shardkeeper.*"} > 0)
          ) > 0.7
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Redis is filling up, so findings and replicated objects may soon not fit.
          description: It uses {{ $value | humanizePercentage }} of its maxmemory.
          runbook_url: https://github.com/shardkeeper/shardkeeper/blob/main/docs/monitoring.md#shardkeeperredismemory

      - alert: ShardkeeperOPABehind
        expr: |
          max by (namespace, job) (shardkeeper_opa_max_lag_seconds{job=~".*shardkeeper.*"}) > 30
          or max by (namespace, job) (shardkeeper_opas{job=~".*shardkeeper.*", state!="whole"}) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: An OPA is failing, not yet whole, or deciding on old data.
          runbook_url: https://github.com/shardkeeper/shardkeeper/blob/main/docs/monitoring.md#shardkeeperopabehind

      # An OPA that does not report its status shows in no other series.
      - alert: ShardkeeperConfigMapError
        expr: max by (namespace, job) (shardkeeper_configmap_errors{job=~".*shardkeeper.*"}) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A policy or data ConfigMap does not load, so OPAs have an old version of it or none.
          description: "ConfigMaps in error: {{ $value }}."
          runbook_url: https://github.com/shardkeeper/shardkeeper/blob/main/docs/monitoring.md#shardkeeperconfigmaperror

      - alert: ShardkeeperWriteFight
        expr: max by (namespace, job, type) (shardkeeper_write_fights{job=~".*shardkeeper.*"}) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Another client keeps undoing what the pool writes.
          description: "Contested {{ $labels.type }}: {{ $value }}."
          runbook_url: https://github.com/shardkeeper/shardkeeper/blob/main/docs/monitoring.md#shardkeeperwritefight

      # The window is longer than the longest wait between two attempts.
      - alert: ShardkeeperNotificationsFailing
        expr: |
          sum by (namespace, job, target) (
            increase(shardkeeper_notification_attempts_total{job=~".*shardkeeper.*", result="failed"}[15m])
          ) > 0
          unless sum by (namespace, job, target) (
            increase(shardkeeper_notification_attempts_total{job=~".*shardkeeper.*", result="delivered"}[15m])
          ) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A target takes no notifications, so its readers are not told of new findings.
          description: "Target: {{ $labels.target }}."
          runbook_url: https://github.com/shardkeeper/shardkeeper/blob/main/docs/monitoring.md#shardkeepernotificationsfailing
