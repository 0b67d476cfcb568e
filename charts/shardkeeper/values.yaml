# docs/install.md explains these values together.

image:
  # Required. make image builds one.
  repository: ""
  # Empty means the chart's appVersion.
  tag: ""
  # sha256:…, which wins over the tag.
  digest: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []
# Replaces RELEASE-shardkeeper in the names of objects.
fullnameOverride: ""

# Flags, by their names (docs/settings.md). Permissions follow from them.
settings: {}
  # write-status: false
  # replicate: [v1/pods]
  # opa-service: opa/opa

# With neither of these, the cluster's own templates and constraints are used.
policies:
  # File names and their texts: --set-file 'policies.files.labels\.yaml=labels.yaml'.
  files: {}
  existingConfigMap: ""

# The content of --replication-config: see configs/replication.yaml.
replicationConfig: {}

# How to reach the OPAs that settings name.
opa:
  # A Secret with the key token.
  tokenSecret: ""
  # A Secret with the key ca.crt.
  caSecret: ""

auth:
  # false lets anyone who can connect read findings and bundles.
  enabled: true
  # A Secret whose key token holds the API's tokens, one on each line. Empty makes one.
  existingSecret: ""
  # Further grants (docs/api.md), such as bundle:*=serviceaccount:opa/opa.
  grants: []

# Serves the API and bundles with TLS. Health and metrics stay plain, on a port of their own.
tls:
  # false sends tokens in the clear, for a service mesh that encrypts them itself.
  enabled: true
  # A Secret with the keys tls.crt, tls.key and ca.crt, as cert-manager makes it. Empty makes one.
  existingSecret: ""

rbac:
  # false leaves all Roles and bindings to you; shardkeeper doctor names what they need.
  create: true
  # What may be audited. Namespaces and what is replicated are always readable.
  # RBAC cannot say "all but Secrets", so the core group is spelt out.
  read:
    - apiGroups: [""]
      resources:
        [componentstatuses, configmaps, endpoints, events, limitranges, nodes, persistentvolumeclaims, persistentvolumes,
         pods, podtemplates, replicationcontrollers, resourcequotas, serviceaccounts, services]
    - apiGroups:
        [admissionregistration.k8s.io, apiextensions.k8s.io, apiregistration.k8s.io, apps, autoscaling, batch,
         certificates.k8s.io, coordination.k8s.io, discovery.k8s.io, events.k8s.io, flowcontrol.apiserver.k8s.io,
         gateway.networking.k8s.io, networking.k8s.io, node.k8s.io, policy, rbac.authorization.k8s.io, resource.k8s.io,
         scheduling.k8s.io, storage.k8s.io]
      resources: ["*"]
  # Added to read, for custom resources.
  extraRead: []
  # No other value may reach Secrets without this.
  readSecrets: false

coordinator:
  replicas: 2
  resources:
    requests: {cpu: 100m, memory: 256Mi}
    limits: {memory: 2Gi}
  # null makes no PodDisruptionBudget.
  maxUnavailable: 1
  # Null spreads over nodes and zones where that is possible.
  topologySpreadConstraints: null
  # These keys work for worker and redis too, but for serviceAccountAnnotations.
  podSecurityContext: {runAsUser: 65532, runAsGroup: 65532}
  podAnnotations: {}
  podLabels: {}
  serviceAccountAnnotations: {}
  priorityClassName: ""
  nodeSelector: {}
  tolerations: []
  affinity: {}
  extraEnv: []
  extraVolumes: []
  extraVolumeMounts: []

worker:
  # Only with autoscaling.mode none.
  replicas: 2
  resources:
    requests: {cpu: 500m, memory: 256Mi}
    limits: {memory: 2Gi}
  maxUnavailable: 1
  topologySpreadConstraints: null
  podSecurityContext: {runAsUser: 65532, runAsGroup: 65532}

# docs/scaling.md
autoscaling:
  # cpu needs metrics-server. external and keda follow shardkeeper_workers_wanted; see examples/. Or none.
  mode: cpu
  minReplicas: 2
  maxReplicas: 10
  # The part of its CPU request that a worker is meant to use, in every mode.
  targetCPUUtilizationPercentage: 70
  behavior:
    # Longer than the resync that follows a scale-up, which would otherwise cause the next.
    scaleUp: {stabilizationWindowSeconds: 180}
    scaleDown:
      stabilizationWindowSeconds: 600
      policies: [{type: Percent, value: 25, periodSeconds: 120}]
  keda:
    # Prometheus's URL.
    serverAddress: ""
    # The name of a TriggerAuthentication, if Prometheus needs one.
    authenticationRef: ""

redis:
  # Your own Redis, without the password (docs/ledger.md). Empty runs a small one.
  url: ""
  # A Secret with the password. Empty makes one for the small Redis, and means none for your own.
  existingSecret: ""
  existingSecretKey: password
  # For rediss://: a Secret with the key ca.crt, and one with tls.crt and tls.key.
  caSecret: ""
  clientCertSecret: ""

  # The rest is for the small Redis. It keeps nothing on disk, since the pool can refill it.
  # Null means TLS, unless tls.enabled is false, existingSecret is set, or it is running without TLS: a change restarts it.
  tls: null
  image: {repository: redis, tag: 8.2-alpine, digest: "", pullPolicy: IfNotPresent}
  # Below the memory limit, so that a full Redis says so and is not killed.
  maxmemory: 768mb
  resources:
    requests: {cpu: 100m, memory: 128Mi}
    limits: {memory: 1Gi}
  podSecurityContext: {runAsUser: 999, runAsGroup: 999}

service:
  type: ClusterIP
  port: 8080
  annotations: {}

networkPolicy:
  enabled: false
  # Who may reach the API and bundles, and who the metrics. Only the pool reaches Redis.
  apiFrom: [{podSelector: {}}]
  metricsFrom: [{namespaceSelector: {}}]

# docs/monitoring.md. The first two need the Prometheus Operator.
monitoring:
  serviceMonitor: {enabled: false, interval: 30s, labels: {}}
  prometheusRule: {enabled: false, labels: {}}
  # ConfigMaps for Grafana's sidecar.
  dashboards:
    enabled: false
    labels: {grafana_dashboard: "1"}
    annotations: {}
