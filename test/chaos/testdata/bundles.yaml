# OPA recompiles its policies in place when it takes a delta, and queries that run meanwhile
# can miss them. So the OPA that takes deltas has no policy.
bundles:
  - name: deltas
    resources: [{resource: configmaps}, {resource: ingresses}, {resource: namespaces}]
    data: true
    deltas: true
