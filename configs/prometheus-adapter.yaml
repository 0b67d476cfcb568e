# Values for prometheus-adapter's chart. Use them when Shardkeeper's autoscaling.mode is external.
rules:
  external:
    - seriesQuery: shardkeeper_workers_wanted
      resources:
        overrides:
          namespace: {resource: namespace}
      # Every coordinator reports the value for the entire pool. Without max, an HPA would add them up.
      metricsQuery: max by (job) (<<.Series>>{<<.LabelMatchers>>})
