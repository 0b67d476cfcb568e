# docs/install.md shows how to combine these values for common set-ups.

image:
  # Required. No image is published, so build one with make image.
  repository: ""
  # Empty means the chart's appVersion.
  tag: ""
  # A digest, as sha256:…. It overrides the tag.
  digest: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []
# Replaces RELEASE-shardkeeper in the names of objects.
fullnameOverride: ""

# Shardkeeper's flags, by name (docs/settings.md). The chart derives its RBAC rules from them.
settings: {}
  # write-status: false
  # replicate: [v1/pods]
  # opa-service: opa/opa

# Policies from files. If both keys are empty, the cluster's templates and constraints are used.
policies:
  # File names and their contents: --set-file 'policies.files.labels\.yaml=labels.yaml'.
  files: {}
  # Or the name of a ConfigMap that holds the files.
  existingConfigMap: ""

# The content of --replication-config: see configs/replication.yaml.
replicationConfig: {}

# Who is told of opened and resolved findings (docs/notifications.md).
notifications:
  # The content of --notifications: see configs/notifications.yaml.
  config: {}
  # A Secret with the URLs and signing secrets. Each key becomes a file in /etc/shardkeeper/notifications.
  secret: ""

# The coordinators' volume for the violation export (docs/export.md). It exists only with settings.enable-violation-export.
export:
  # The Connection's path must be in this folder.
  mountPath: /tmp/violations
  # A volume's source, such as {persistentVolumeClaim: {claimName: violations}}. If empty, each Pod gets an emptyDir.
  volume: {}
  # Containers that read the files. They mount the volume by the name tmp-violations.
  sidecars: []

# Credentials for the OPAs that the pool pushes to.
opa:
  # A Secret with OPA's bearer token under the key token.
  tokenSecret: ""
  # A Secret with OPA's CA certificate under the key ca.crt.
  caSecret: ""

# For templates that call external_data (docs/external-data.md).
externalData:
  # A Secret with the keys tls.crt and tls.key: the client certificate that providers are shown.
  clientCertSecret: ""

auth:
  # false lets anyone who can connect read findings and bundles.
  enabled: true
  # A Secret whose key token holds the API's tokens, one on each line. If empty, the chart generates one.
  existingSecret: ""
  # Additional grants (docs/api.md), such as bundle:*=serviceaccount:opa/opa. api=rbac shows each team its own findings.
  grants: []

# Lets people reach the API through the API server, with kubectl shardkeeper (docs/kubectl.md). They need a grant too.
access:
  # Publishes the Service's name in kube-public, and grants the API to administrators who log in with a client certificate.
  enabled: false
  # Who else may reach it, as a RoleBinding's subjects: [{kind: Group, name: developers}].
  subjects: []

# TLS for the API and bundles. Health and metrics use plain HTTP, on a separate port.
tls:
  # With false, tokens are sent unencrypted. Use that if a service mesh encrypts the traffic.
  enabled: true
  # A Secret with the keys tls.crt, tls.key and ca.crt, such as cert-manager creates. If empty, the chart generates one.
  existingSecret: ""

rbac:
  # With false, you create all Roles and bindings. shardkeeper doctor prints the rules that they need.
  create: true
  # The resources that the pool may read to audit them. It may always read Namespaces and what it replicates.
  # RBAC cannot say "all but Secrets", so the core group's resources are listed one by one.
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
  # Rules to add to read, such as for custom resources.
  extraRead: []
  # true lets the pool read Secrets. While it is false, the chart rejects any value that would allow that.
  readSecrets: false

coordinator:
  replicas: 2
  resources:
    requests: {cpu: 100m, memory: 256Mi}
    limits: {memory: 2Gi}
  # For the PodDisruptionBudget. With null, none is created.
  maxUnavailable: 1
  # With null, Pods are spread over nodes and zones where possible.
  topologySpreadConstraints: null
  # The keys below also work under worker and redis, except that redis has no serviceAccountAnnotations.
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
  # Used only if autoscaling.mode is none.
  replicas: 2
  resources:
    requests: {cpu: 500m, memory: 256Mi}
    limits: {memory: 2Gi}
  maxUnavailable: 1
  topologySpreadConstraints: null
  podSecurityContext: {runAsUser: 65532, runAsGroup: 65532}

# How the number of workers is scaled (docs/scaling.md).
autoscaling:
  # cpu, external, keda or none. cpu needs metrics-server.
  # external and keda scale on shardkeeper_workers_wanted; see the chart's examples/.
  mode: cpu
  minReplicas: 2
  maxReplicas: 10
  # The target for a worker's CPU use, as a percentage of its request. It applies in every mode.
  targetCPUUtilizationPercentage: 70
  behavior:
    # A new worker uses extra CPU to list and audit its shards. Wait longer than that, or one scale-up causes another.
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
  # The URL of your own Redis, without the password (docs/ledger.md). If empty, the chart runs a small Redis.
  url: ""
  # A Secret with the password. If empty, the chart's Redis gets a generated password, and your own is used without one.
  existingSecret: ""
  existingSecretKey: password
  # For rediss://: a Secret with the key ca.crt, and one with tls.crt and tls.key.
  caSecret: ""
  clientCertSecret: ""

  # The keys below are for the chart's Redis. It keeps nothing on disk, because the pool can refill it.

  # Whether it uses TLS. A change restarts it, so with null a running Redis stays as it is.
  # With null, a new Redis uses TLS unless tls.enabled is false or redis.existingSecret is set.
  tls: null
  image: {repository: redis, tag: 8.2-alpine, digest: "", pullPolicy: IfNotPresent}
  # Keep this below the memory limit, so that a full Redis returns errors instead of being OOM-killed.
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
  # apiFrom may connect to the API and bundles, and metricsFrom to the metrics. Only the pool may connect to Redis.
  apiFrom: [{podSelector: {}}]
  metricsFrom: [{namespaceSelector: {}}]

# See docs/monitoring.md. serviceMonitor and prometheusRule need the Prometheus Operator.
monitoring:
  serviceMonitor: {enabled: false, interval: 30s, labels: {}}
  prometheusRule: {enabled: false, labels: {}}
  # ConfigMaps for Grafana's sidecar.
  dashboards:
    enabled: false
    labels: {grafana_dashboard: "1"}
    annotations: {}
