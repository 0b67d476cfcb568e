# Values for prometheus-adapter's chart, for Shardkeeper's autoscaling.mode external.
rules:
  external:
    - seriesQuery: shardkeeper_workers_wanted
      resources:
        overrides:
          namespace: {resource: namespace}
      # Every coordinator reports the whole pool, and an HPA would add them up.
      metricsQuery: max by (job) (<<.Series>>{<<.LabelMatchers>>})
