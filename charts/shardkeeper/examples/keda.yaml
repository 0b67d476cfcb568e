# Scales workers on shardkeeper_workers_wanted, through KEDA.
autoscaling:
  mode: keda
  keda:
    serverAddress: http://prometheus-operated.monitoring.svc:9090
  behavior:
    # The metric leaves resyncs out, so it can be believed sooner than CPU.
    scaleUp: {stabilizationWindowSeconds: 60}
monitoring:
  serviceMonitor: {enabled: true}
