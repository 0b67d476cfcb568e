# Scales workers on shardkeeper_workers_wanted, through the external metrics API.
# configs/prometheus-adapter.yaml makes prometheus-adapter serve that metric.
autoscaling:
  mode: external
  behavior:
    # Unlike CPU, this metric ignores the start-up work of new workers, so a shorter window is safe.
    scaleUp: {stabilizationWindowSeconds: 60}
monitoring:
  serviceMonitor: {enabled: true}
