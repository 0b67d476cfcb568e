# shardkeeper coordinator --config configs/coordinator.yaml
#
# Keys are the names of flags. A flag wins over SHARDKEEPER_NAME_OF_THE_FLAG, which wins
# over this file. Settings that are commented out show their defaults. Give every
# replica the same file: whichever leads imposes its settings on the pool.

## What to audit

# false leaves policies unread, in a pool that only replicates.
#audit: true
# Files or folders, which are followed as they change. With none, the cluster's own
# templates, constraints, Config and SyncSets are used.
#policies: []
# Kinds not to audit, as kubectl names them: [secrets, events.events.k8s.io].
#exclude-kinds: []
# Whose Config counts. Empty means the namespace of Gatekeeper's webhook, or else gatekeeper-system.
#gatekeeper-namespace: ""
# Also audits the Pod that each Deployment, Job or other built-in workload would create.
#expand-workloads: false
# Most changes arrive by watch. This is for kinds that cannot be watched, for templates
# that read the clock or the network, and for auditTimestamp. Seconds, or a duration.
#audit-interval: 60

# An evaluation that takes longer is a finding with error: true.
#evaluation-timeout: 3s
# Lets templates call http.send and net.lookup_ip_addr, from the workers.
#allow-network-builtins: false
# Evaluates every whole object against the whole inventory: slow, and a check on the usual way.
#no-shortcuts: false
# These mean what they mean to Gatekeeper.
#enable-k8s-native-validation: true
#enable-generator-resource-expansion: true
#default-k8s-native-validation-failure-policy: Fail

## Where results go (docs/gatekeeper.md, docs/writing.md)

# false writes no audit result to the cluster: no status, Event or Report.
#write-status: true
#constraint-violations-limit: 20
# new logs a finding when it appears, all also repeats every one each interval; or none.
#log-violations: new
#emit-audit-events: false
#audit-events-involved-namespace: false
# none, openreports or wgpolicy. Their CRDs must be installed.
#reports: none
# For a cluster without Gatekeeper: install the policy CRDs, and one for each template.
#manage-crds: false

# TYPE=MODE, with owned-fields (the default), dry-run-first or create-only for constraints,
# constrainttemplates, customresourcedefinitions, reports or configmaps.
#write-mode: []
# The budget that all writes share.
#write-qps: 20
#write-burst: 100

# Gatekeeper's, accepted and without effect. The log says why at start.
#api-cache-dir: /tmp/audit
#audit-channel: audit-channel
#audit-chunk-size: 500
#audit-connection: audit-connection
#audit-from-cache: false
#audit-match-kind-only: false
#enable-violation-export: false
#log-stats-audit: false
#metrics-backend: prometheus
#operation: audit
#prometheus-port: 8888

## What to replicate into OPAs (docs/replication.md)

# Resources, as [GROUP/]VERSION/RESOURCE: namespaced ones, and cluster-scoped ones.
#replicate: []
#replicate-cluster: []
#replicate-path: kubernetes
#replicate-ignore-namespaces: []
# Selectors, fields and named bundles; see replication.yaml.
#replication-config: ""
# An OPA's configuration. The resources that its bundles read are replicated too.
#opa-config: ""
#analysis-entrypoint: main/main
# Lets the contents of Secrets through Redis, to OPAs or into data.inventory.
#allow-secrets-in-redis: false

# Where ConfigMaps may be policies or data. "*" means everywhere.
#namespaces: []
#enable-policies: true
#policy-label: openpolicyagent.org/policy
#policy-value: rego
#enable-data: true
#data-label: openpolicyagent.org/data
#data-value: opa

## Which OPAs to push to. Others can fetch bundles.

#opa-url: []
# Every Pod behind a Service: [https://]NAMESPACE/NAME[:PORT].
#opa-service: ""
#opa-auth-token-file: ""
#opa-auth-token: ""
#opa-ca-file: ""
#opa-tls-server-name: ""
#opa-allow-insecure: false

## Serving (docs/api.md)

# The API, bundles, health and metrics.
#listen: 127.0.0.1:8080
#tls-cert-file: ""
#tls-key-file: ""
# Who may do what: [api=token-file:/etc/tokens, preview=serviceaccount:ci/policies, "bundle:*=serviceaccount:opa/opa"].
#grant: []
#token-audience: []
# With no grant, listening beyond loopback needs this.
#allow-unauthenticated: false
# A second listener, for health and metrics alone.
#health-endpoint: ""

## The ledger (docs/ledger.md has Sentinel, Cluster, TLS and users)

redis-url: redis://127.0.0.1:6379
#redis-password-file: ""
#redis-ca-file: ""
#redis-cert-file: ""
#redis-key-file: ""
# Clusters that share a Redis need different names.
#pool: default

## The pool

# Unique in the pool. Empty means the host name and a random suffix.
#id: ""
# Keep this well above the number of workers. Changing it makes workers list again.
#shards: 128
# A worker that is silent for this long loses its shards.
#worker-timeout: 8s

#leader-elect: true
# In a Pod, this may be left out to mean the Pod's namespace.
leader-election-namespace: default
#leader-election-id: shardkeeper
#leader-elect-lease-duration: 10s
#leader-elect-renew-deadline: 7s
#leader-elect-retry-period: 1s

## The API server

# Empty means $KUBECONFIG, ~/.kube/config or the Pod's service account.
#kubeconfig: ""
#context: ""
# Lists and watches that one process may begin. The Lease has a client of its own.
#kube-api-qps: 100
#kube-api-burst: 200

## Logs

#log-level: info
#log-format: text
