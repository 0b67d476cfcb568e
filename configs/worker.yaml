# shardkeeper worker --config configs/worker.yaml
#
# What to audit comes from the leader. coordinator.yaml explains these keys.

redis-url: redis://127.0.0.1:6379
#redis-password-file: ""
#redis-ca-file: ""
#redis-cert-file: ""
#redis-key-file: ""
#pool: default

#id: ""
# Health and metrics. Each process on one machine needs its own port.
listen: 127.0.0.1:8081
#tls-cert-file: ""
#tls-key-file: ""

# The CPU that a worker is meant to use on average, as 0.7 or 700m. It limits nothing:
# shardkeeper_workers_wanted counts in these (docs/scaling.md).
#cpu-target: 0.7

#kubeconfig: ""
#context: ""
#kube-api-qps: 100
#kube-api-burst: 200

#log-level: info
#log-format: text
