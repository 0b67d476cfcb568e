# Scales workers on shardkeeper_workers_wanted, through KEDA.
autoscaling:
  mode: keda
  keda:
    serverAddress: http://prometheus-operated.monitoring.svc:9090
  behavior:
    # Unlike CPU, this metric ignores the start-up work of new workers, so a shorter window is safe.
    scaleUp: {stabilizationWindowSeconds: 60}
monitoring:
  serviceMonitor: {enabled: true}
