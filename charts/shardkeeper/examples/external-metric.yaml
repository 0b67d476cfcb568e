# Scales workers on shardkeeper_workers_wanted, through the external metrics API.
# configs/prometheus-adapter.yaml makes prometheus-adapter serve it.
autoscaling:
  mode: external
  behavior:
    # The metric leaves resyncs out, so it can be believed sooner than CPU.
    scaleUp: {stabilizationWindowSeconds: 60}
monitoring:
  serviceMonitor: {enabled: true}
