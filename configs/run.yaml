# shardkeeper run --config configs/run.yaml
#
# One process, with its ledger in memory. It takes every key in coordinator.yaml.

# Leave this out to follow the cluster's own templates and constraints.
policies:
  - examples/policies
listen: 127.0.0.1:8080
# Events are many and short-lived, and a constraint on all kinds would match them.
exclude-kinds:
  - events
