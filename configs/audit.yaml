# shardkeeper audit --config configs/audit.yaml
#
# Keys are the names of flags. A flag overrides SHARDKEEPER_NAME_OF_THE_FLAG, which
# overrides this file. Paths are relative to the working directory. Settings that
# are commented out show their defaults.

# Files or folders with templates, constraints, Config and SyncSets.
policies:
  - examples/policies
# Files or folders with the objects to audit. Without this key, the cluster is audited.
filename:
  - examples/cluster
# The namespace for objects in those files that name none.
#namespace: default
# Lay those files over the cluster, and list only the findings that they would add and fix.
#against-cluster: false
# Which findings give exit code 1: deny, warn, any or nothing.
#fail-on: deny
# The least severity that gives exit code 1: none, critical, high, medium, low or info. fail-on then decides for findings without one.
#fail-on-severity: none
# The output format: table, jsonl, json, csv, sarif or junit.
#output: table
# Print one row for each group of findings: none, constraint, namespace, workload, severity, category or owner.
#group-by: none
# The order of findings or groups: constraint, severity, category, owner or age.
#sort-by: constraint
# The output of an earlier audit, as json or jsonl. Only findings that are not in it fail the audit.
#baseline: ""
# Also print what each constraint cost and which fields it reads.
#stats: false

# Kinds not to audit, as kubectl names them.
#exclude-kinds: []
# The label or annotation that names a finding's owner, on its object or else on its Namespace (docs/triage.md).
#owner-key: ""
# Only the Config in this namespace is used. Empty means the namespace of Gatekeeper's webhook, or else gatekeeper-system.
#gatekeeper-namespace: ""
# Also audit the Pod that each Deployment, Job or other built-in workload would create.
#expand-workloads: false
# Audit against ValidatingAdmissionPolicies too (docs/kubernetes-policies.md).
#admission-policies: true
# The Pod Security Standards: labels for the levels that namespaces name, baseline or restricted for that level everywhere too.
#pod-security: "off"

# The time limit for one constraint on one object. Exceeding it gives a finding with error: true.
#evaluation-timeout: 3s
# Let templates call http.send and net.lookup_ip_addr.
#allow-network-builtins: false
# Let templates call the Providers among the policies, and reuse their answers for this long (docs/external-data.md).
#enable-external-data: true
#external-data-provider-response-cache-ttl: 3m
# A folder with tls.crt and tls.key: the client certificate for external data providers.
#cert-dir: ""
# Turn off field masks, cached results and indexes. This is slow; use it to check that the findings stay the same.
#no-shortcuts: false
# These three work as in Gatekeeper.
#enable-k8s-native-validation: true
#enable-generator-resource-expansion: true
#default-k8s-native-validation-failure-policy: Fail

# Empty means $KUBECONFIG, ~/.kube/config or the Pod's service account.
#kubeconfig: ""
#context: ""
#kube-api-qps: 100
#kube-api-burst: 200
