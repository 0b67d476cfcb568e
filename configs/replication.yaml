# shardkeeper run --replication-config configs/replication.yaml
#
# What flags cannot say about replication. Every key but resource and name may be left out.

# These are replicated, besides those that --replicate and --replicate-cluster name.
# An entry for one of those narrows it.
resources:
  - resource: v1/pods
    # Selectors, as kubectl takes them.
    labelSelector: app,tier!=test
    fieldSelector: status.phase!=Succeeded
    # In addition to --replicate-ignore-namespaces.
    ignoreNamespaces: [kube-system]
    # Only these fields remain, with apiVersion, kind, name and namespace.
    # A path passes through lists to each item.
    keep:
      - metadata.labels
      - spec.containers.image
  - resource: networking.k8s.io/v1/ingresses
    # These fields go. Quote a key that has dots in it.
    drop:
      - metadata.managedFields
      - metadata.annotations["kubectl.kubernetes.io/last-applied-configuration"]

# Each is served at /bundles/NAME, and holds a part of what is replicated.
bundles:
  - name: shop
    resources:
      - resource: pods
        namespaces: [shop]
        labelSelector: tier=web
        # keep and drop work here too.
        drop: [metadata.labels]
    # Whether it holds the policies, and the data, in ConfigMaps. Both default to false.
    policies: true
    data: false
    # true sends changes sooner, but OPA's decisions can be undefined while it takes a delta.
    # Use it only for an OPA that has no policies of any origin, or whose callers retry.
    deltas: false
    # Packages that are served as they are, though OPA then erases all else below them.
    ownedPackages: []
  # The bundle that holds everything takes only those two keys.
  - name: kubernetes
    deltas: false
