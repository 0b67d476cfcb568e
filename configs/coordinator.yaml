# shardkeeper coordinator --config configs/coordinator.yaml
#
# Keys are the names of flags. A flag overrides SHARDKEEPER_NAME_OF_THE_FLAG, which
# overrides this file. Settings that are commented out show their defaults.
# Give every replica the same file, because the pool uses the settings of whichever one leads.

## What to audit

# Set this to false in a pool that only replicates. It then reads no templates or constraints.
#audit: true
# Files or folders with policies. They are reloaded when they change. If this is empty,
# the cluster's templates, constraints, Config and SyncSets are used.
#policies: []
# Kinds not to audit, as kubectl names them: [secrets, events.events.k8s.io].
#exclude-kinds: []
# The label or annotation that names a finding's owner, on its object or else on its Namespace (docs/triage.md).
#owner-key: ""
# A file like notifications.yaml, which says who is told of opened and resolved findings.
#notifications: ""
# The history keeps an event for this long, while it fits in this size and in a fifth of Redis's maxmemory.
#history-age: 90d
#history-size: 160Mi
# Only the Config in this namespace is used. Empty means the namespace of Gatekeeper's webhook, or else gatekeeper-system.
#gatekeeper-namespace: ""
# Also audit the Pod that each Deployment, Job or other built-in workload would create.
#expand-workloads: false
# Audit against ValidatingAdmissionPolicies too (docs/kubernetes-policies.md).
#admission-policies: true
# The Pod Security Standards: labels for the levels that namespaces name, baseline or restricted for that level everywhere too.
#pod-security: "off"
# How often to update auditTimestamp, list kinds that cannot be watched, and evaluate templates
# that read the clock or the network. Other changes arrive by watch. Give seconds or a duration.
#audit-interval: 60

# The time limit for one constraint on one object. Exceeding it gives a finding with error: true.
#evaluation-timeout: 3s
# Let templates call http.send and net.lookup_ip_addr. The workers make those calls.
#allow-network-builtins: false
# Let templates call the Providers among the policies, and reuse their answers for this long (docs/external-data.md).
#enable-external-data: true
#external-data-provider-response-cache-ttl: 3m
# A folder with tls.crt and tls.key: the client certificate for external data providers. Workers and doctor use it.
#cert-dir: ""
# Turn off field masks, cached results and indexes. This is slow; use it to check that the findings stay the same.
#no-shortcuts: false
# These three work as in Gatekeeper.
#enable-k8s-native-validation: true
#enable-generator-resource-expansion: true
#default-k8s-native-validation-failure-policy: Fail

## Where results go (docs/gatekeeper.md, docs/writing.md)

# Set this to false to write no status, Event or Report to the cluster.
#write-status: true
#constraint-violations-limit: 20
# new: log a finding when it appears. all: also log every finding each audit-interval. none: log no findings.
#log-violations: new
#emit-audit-events: false
#audit-events-namespace: ""
#audit-events-involved-namespace: false
# The kind of policy reports to write: none, openreports or wgpolicy. Install their CRDs first.
#reports: none
# Write every finding to the folder that a Connection names, each audit-interval (docs/export.md).
#enable-violation-export: false
#audit-connection: audit-connection
#audit-channel: audit-channel
# For a cluster without Gatekeeper: install the policy CRDs, and a constraint CRD for each template.
#manage-crds: false

# How each type of object is updated, as TYPE=MODE.
# TYPE is constraints, constrainttemplates, customresourcedefinitions, reports or configmaps.
# MODE is owned-fields (the default), dry-run-first or create-only.
#write-mode: []
# The rate limit that all writes share.
#write-qps: 20
#write-burst: 100

# These flags of Gatekeeper are accepted, but have no effect. The log says why at start.
#api-cache-dir: /tmp/audit
#audit-chunk-size: 500
#audit-from-cache: false
#audit-match-kind-only: false
#log-stats-audit: false
#metrics-backend: prometheus
#operation: audit
#prometheus-port: 8888

## What to replicate into OPAs (docs/replication.md)

# Resources, as [GROUP/]VERSION/RESOURCE. Use replicate for namespaced ones, and replicate-cluster for cluster-scoped ones.
#replicate: []
#replicate-cluster: []
#replicate-path: kubernetes
#replicate-ignore-namespaces: []
# A file with selectors, fields to keep or drop, and named bundles. See replication.yaml.
#replication-config: ""
# An OPA's configuration file. The resources that its bundles read are replicated too.
#opa-config: ""
#analysis-entrypoint: main/main
# Allow the contents of Secrets in Redis. Replicating them or putting them in data.inventory needs this.
#allow-secrets-in-redis: false

# The namespaces in which to look for policy and data ConfigMaps. "*" means all.
#namespaces: []
#enable-policies: true
#policy-label: openpolicyagent.org/policy
#policy-value: rego
#enable-data: true
#data-label: openpolicyagent.org/data
#data-value: opa

## Which OPAs to push to. Other OPAs can fetch bundles.

#opa-url: []
# Push to every Pod behind this Service: [https://]NAMESPACE/NAME[:PORT].
#opa-service: ""
#opa-auth-token-file: ""
#opa-auth-token: ""
#opa-ca-file: ""
#opa-tls-server-name: ""
#opa-allow-insecure: false

## Serving (docs/api.md)

# The address for the API, bundles, health and metrics.
#listen: 127.0.0.1:8080
#tls-cert-file: ""
#tls-key-file: ""
# Who may do what: [api=token-file:/etc/tokens, preview=serviceaccount:ci/policies, "bundle:*=serviceaccount:opa/opa"].
# api=rbac shows every Kubernetes user the findings on what they may list (docs/teams.md).
#grant: []
#token-audience: []
# Without any grant, set this to listen on an address other than loopback.
#allow-unauthenticated: false
# A second address, which serves only health and metrics.
#health-endpoint: ""

## The ledger (docs/ledger.md has Sentinel, Cluster, TLS and users)

redis-url: redis://127.0.0.1:6379
#redis-password-file: ""
#redis-ca-file: ""
#redis-cert-file: ""
#redis-key-file: ""
# The pool's name. Clusters that share a Redis need different names.
#pool: default

## The pool

# This process's name, which must be unique in the pool. Empty means the host name and a random suffix.
#id: ""
# Keep this well above the number of workers. Changing it makes workers list their objects again.
#shards: 128
# A worker that sends no heartbeat for this long loses its shards.
#worker-timeout: 8s

#leader-elect: true
# The namespace of the Lease. In a Pod, it defaults to the Pod's namespace.
leader-election-namespace: default
#leader-election-id: shardkeeper
#leader-elect-lease-duration: 10s
#leader-elect-renew-deadline: 7s
#leader-elect-retry-period: 1s

## The API server

# Empty means $KUBECONFIG, ~/.kube/config or the Pod's service account.
#kubeconfig: ""
#context: ""
# The rate at which one process may start lists and watches. Requests for the Lease do not count.
#kube-api-qps: 100
#kube-api-burst: 200

## Logs

#log-level: info
#log-format: text
