apiVersion: shardkeeper.io/v1alpha1
kind: Exemption
metadata:
  name: legacy-billing
spec:
  constraints: [{kind: NoHostNetwork, name: pods}]
  match: {namespaces: [billing]}
  reason: moves behind the new gateway in spring
  expiresAt: "2035-04-01T00:00:00Z"
