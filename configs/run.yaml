# shardkeeper run --config configs/run.yaml
#
# A pool in one process, with its ledger in memory. It accepts every key in coordinator.yaml.

# Leave this out to use the cluster's templates and constraints.
policies:
  - examples/policies
listen: 127.0.0.1:8080
# Skip Events. They are numerous and short-lived, and a constraint on all kinds would match them.
exclude-kinds:
  - events
# The label or annotation that names a finding's owner, on its object or else on its Namespace (docs/triage.md).
#owner-key: ""
# Keep findings, first-seen times, history and trend in this folder, across restarts.
#data-dir: ""
