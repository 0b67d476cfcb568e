# shardkeeper run --replication-config configs/replication.yaml
#
# Replication settings that have no flag. Every key is optional, except resource and name.

# These resources are replicated, in addition to those in --replicate and --replicate-cluster.
# If a flag names the same resource, the entry here restricts what is replicated of it.
resources:
  - resource: v1/pods
    # Replicate only the objects that match these selectors, written as for kubectl.
    labelSelector: app,tier!=test
    fieldSelector: status.phase!=Succeeded
    # Skip these namespaces, in addition to those in --replicate-ignore-namespaces.
    ignoreNamespaces: [kube-system]
    # Keep only these fields, plus apiVersion, kind, name and namespace.
    # Where a path reaches a list, the rest of it applies to each item.
    keep:
      - metadata.labels
      - spec.containers.image
  - resource: networking.k8s.io/v1/ingresses
    # Remove these fields. Quote a key that contains dots.
    drop:
      - metadata.managedFields
      - metadata.annotations["kubectl.kubernetes.io/last-applied-configuration"]

# Each bundle is served at /bundles/NAME, and holds a part of what is replicated.
bundles:
  - name: shop
    resources:
      - resource: pods
        namespaces: [shop]
        labelSelector: tier=web
        # keep and drop work here too.
        drop: [metadata.labels]
    # Whether the bundle includes the policy ConfigMaps and the data ConfigMaps. Both default to false.
    policies: true
    data: false
    # true sends changes sooner, but OPA's decisions can be undefined while it applies a delta.
    # Use it only if the OPA has no policies from any source, or if its callers retry.
    deltas: false
    # Packages to serve unchanged although their path is shared, such as system.
    # OPA then erases everything else below them.
    ownedPackages: []
  # The built-in bundle, which holds everything. It accepts only deltas and ownedPackages.
  - name: kubernetes
    deltas: false
