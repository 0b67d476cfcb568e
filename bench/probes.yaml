# Templates of the constraints that scenarios add; see probe.go.
apiVersion: templates.gatekeeper.sh/v1
kind: ConstraintTemplate
metadata: {name: benchshowslabel}
spec:
  crd:
    spec:
      names: {kind: BenchShowsLabel}
      validation:
        openAPIV3Schema:
          type: object
          properties:
            label: {type: string}
  targets:
    - target: admission.k8s.gatekeeper.sh
      rego: |
        package benchshowslabel

        violation[{"msg": msg}] {
          msg := input.review.object.metadata.labels[input.parameters.label]
        }
---
apiVersion: templates.gatekeeper.sh/v1
kind: ConstraintTemplate
metadata: {name: benchlackslabel}
spec:
  crd:
    spec:
      names: {kind: BenchLacksLabel}
      validation:
        openAPIV3Schema:
          type: object
          properties:
            label: {type: string}
  targets:
    - target: admission.k8s.gatekeeper.sh
      rego: |
        package benchlackslabel

        violation[{"msg": msg}] {
          not input.review.object.metadata.labels[input.parameters.label]
          msg := sprintf("%s lacks the label %s", [input.review.object.metadata.name, input.parameters.label])
        }
---
apiVersion: templates.gatekeeper.sh/v1
kind: ConstraintTemplate
metadata: {name: benchshareslabel}
spec:
  crd:
    spec:
      names: {kind: BenchSharesLabel}
      validation:
        openAPIV3Schema:
          type: object
          properties:
            label: {type: string}
  targets:
    - target: admission.k8s.gatekeeper.sh
      rego: |
        package benchshareslabel

        violation[{"msg": msg}] {
          label := input.parameters.label
          other := data.inventory.namespace[namespace]["networking.k8s.io/v1"].Ingress[name]
          other.metadata.labels[label] == input.review.object.metadata.labels[label]
          [namespace, name] != [input.review.namespace, input.review.name]
          msg := sprintf("%s/%s has the same %s", [namespace, name, label])
        }
