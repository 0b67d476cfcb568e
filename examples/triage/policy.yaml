# Forbids the host's network. Its annotations rank its findings, and say how to fix them.
apiVersion: templates.gatekeeper.sh/v1
kind: ConstraintTemplate
metadata:
  name: nohostnetwork
  annotations:
    shardkeeper.io/severity: high
    shardkeeper.io/category: Isolation
    shardkeeper.io/remediation: Remove spec.hostNetwork, and expose the port through a Service.
spec:
  crd:
    spec:
      names:
        kind: NoHostNetwork
  targets:
    - target: admission.k8s.gatekeeper.sh
      rego: |
        package nohostnetwork

        violation[{"msg": "it uses the host's network"}] {
          input.review.object.spec.hostNetwork
        }
---
apiVersion: constraints.gatekeeper.sh/v1beta1
kind: NoHostNetwork
metadata:
  name: pods
spec:
  match:
    kinds:
      - apiGroups: [""]
        kinds: [Pod]
