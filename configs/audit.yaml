# shardkeeper audit --config configs/audit.yaml
#
# Keys are the names of flags. A flag wins over SHARDKEEPER_NAME_OF_THE_FLAG, which wins
# over this file. Paths are relative to the working directory. Settings that are
# commented out show their defaults.

# Files or folders with templates, constraints, Config and SyncSets.
policies:
  - examples/policies
# Objects to audit. Without them, the cluster is audited.
filename:
  - examples/cluster
# The namespace of those that name none.
#namespace: default
# Which findings give exit code 1: deny, warn, any or nothing.
#fail-on: deny
# table, jsonl, json, csv, sarif or junit.
#output: table
# none, constraint, namespace or workload.
#group-by: none
# The output of an earlier audit, as json or jsonl. Only findings that it lacks fail this one.
#baseline: ""
# Also prints what each constraint cost and what it reads.
#stats: false

# Kinds not to audit, as kubectl names them.
#exclude-kinds: []
# Whose Config counts. Empty means the namespace of Gatekeeper's webhook, or else gatekeeper-system.
#gatekeeper-namespace: ""
# Also audits the Pod that each Deployment, Job or other built-in workload would create.
#expand-workloads: false

# An evaluation that takes longer is a finding with error: true.
#evaluation-timeout: 3s
# Lets templates call http.send and net.lookup_ip_addr.
#allow-network-builtins: false
# Evaluates every whole object against the whole inventory: slow, and a check on the usual way.
#no-shortcuts: false
# These mean what they mean to Gatekeeper.
#enable-k8s-native-validation: true
#enable-generator-resource-expansion: true
#default-k8s-native-validation-failure-policy: Fail

# Empty means $KUBECONFIG, ~/.kube/config or the Pod's service account.
#kubeconfig: ""
#context: ""
#kube-api-qps: 100
#kube-api-burst: 200
