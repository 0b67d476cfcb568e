# Every message is the number of a version, so that an answer shows how old it is.
apiVersion: templates.gatekeeper.sh/v1
kind: ConstraintTemplate
metadata: {name: marked}
spec:
  crd: {spec: {names: {kind: Marked}}}
  targets:
    - target: admission.k8s.gatekeeper.sh
      rego: |
        package marked
        violation[{"msg": labels.version}] {
          labels := input.review.object.metadata.labels
          labels.marked == "true"
        }
---
apiVersion: templates.gatekeeper.sh/v1
kind: ConstraintTemplate
metadata: {name: tuned}
spec:
  crd:
    spec:
      names: {kind: Tuned}
      validation: {openAPIV3Schema: {type: object, properties: {version: {type: string}}}}
  targets:
    - target: admission.k8s.gatekeeper.sh
      rego: |
        package tuned
        violation[{"msg": input.parameters.version}] { true }
---
# The workload replaces this code.
apiVersion: templates.gatekeeper.sh/v1
kind: ConstraintTemplate
metadata: {name: widened}
spec:
  crd: {spec: {names: {kind: Widened}}}
  targets:
    - target: admission.k8s.gatekeeper.sh
      rego: |
        package widened
        violation[{"msg": "0"}] { false }
---
apiVersion: templates.gatekeeper.sh/v1
kind: ConstraintTemplate
metadata: {name: housed}
spec:
  crd: {spec: {names: {kind: Housed}}}
  targets:
    - target: admission.k8s.gatekeeper.sh
      rego: |
        package housed
        violation[{"msg": namespace.metadata.labels.version}] {
          namespace := data.inventory.cluster.v1.Namespace[input.review.object.metadata.namespace]
        }
---
apiVersion: templates.gatekeeper.sh/v1
kind: ConstraintTemplate
metadata: {name: clashing}
spec:
  crd: {spec: {names: {kind: Clashing}}}
  targets:
    - target: admission.k8s.gatekeeper.sh
      rego: |
        package clashing
        violation[{"msg": other.metadata.labels.version}] {
          other := data.inventory.namespace[_][_].Ingress.mover
          other.spec.rules[_].host == input.review.object.spec.rules[_].host
        }
---
apiVersion: constraints.gatekeeper.sh/v1beta1
kind: Marked
metadata: {name: anchors}
spec: {match: {kinds: [{apiGroups: [""], kinds: [ConfigMap]}], name: anchor-*}}
---
apiVersion: constraints.gatekeeper.sh/v1beta1
kind: Marked
metadata: {name: objects}
spec: {match: {kinds: [{apiGroups: [""], kinds: [ConfigMap]}], name: object-*}}
---
apiVersion: constraints.gatekeeper.sh/v1beta1
kind: Housed
metadata: {name: housed}
spec:
  match:
    kinds: [{apiGroups: [""], kinds: [ConfigMap]}]
    name: anchor-0
    namespaceSelector: {matchLabels: {marked: "true"}}
---
apiVersion: constraints.gatekeeper.sh/v1beta1
kind: Clashing
metadata: {name: clashing}
spec: {match: {kinds: [{apiGroups: [networking.k8s.io], kinds: [Ingress]}], name: fixed}}
---
apiVersion: constraints.gatekeeper.sh/v1beta1
kind: Marked
metadata: {name: accounts}
spec: {match: {kinds: [{apiGroups: [""], kinds: [ServiceAccount]}], name: account-*}}
---
apiVersion: constraints.gatekeeper.sh/v1beta1
kind: Widened
metadata: {name: widened}
spec: {match: {kinds: [{apiGroups: [""], kinds: [ServiceAccount]}], name: account-burst}}
---
# It finds nothing, but reads the inventory. So a few hundred ServiceAccounts are enough to be heavy.
apiVersion: constraints.gatekeeper.sh/v1beta1
kind: Housed
metadata: {name: weighty}
spec: {match: {kinds: [{apiGroups: [""], kinds: [ServiceAccount]}], name: none}}
