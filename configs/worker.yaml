# shardkeeper worker --config configs/worker.yaml
#
# The leader tells workers what to audit. coordinator.yaml explains the keys that have no comment here.

redis-url: redis://127.0.0.1:6379
#redis-password-file: ""
#redis-ca-file: ""
#redis-cert-file: ""
#redis-key-file: ""
#pool: default

#id: ""
# The address for health and metrics. Each process on one machine needs its own port.
listen: 127.0.0.1:8081
#tls-cert-file: ""
#tls-key-file: ""
#cert-dir: ""

# The target for a worker's average CPU use, such as 0.7 or 700m. It is not a limit.
# shardkeeper_workers_wanted is the workers' CPU use divided by this (docs/scaling.md).
#cpu-target: 0.7

#kubeconfig: ""
#context: ""
#kube-api-qps: 100
#kube-api-burst: 200

#log-level: info
#log-format: text
