# Requires the label owner on Pods in production namespaces. The template is in Rego v1, and takes parameters.
apiVersion: templates.gatekeeper.sh/v1
kind: ConstraintTemplate
metadata:
  name: requiredlabels
spec:
  crd:
    spec:
      names:
        kind: RequiredLabels
      validation:
        openAPIV3Schema:
          type: object
          required: [labels]
          properties:
            labels:
              type: array
              items:
                type: string
  targets:
    - target: admission.k8s.gatekeeper.sh
      code:
        - engine: Rego
          source:
            version: v1
            rego: |
              package requiredlabels

              violation contains {"msg": msg, "details": {"label": label}} if {
                some label in input.parameters.labels
                not input.review.object.metadata.labels[label]
                msg := sprintf("missing required label: %s", [label])
              }
---
apiVersion: constraints.gatekeeper.sh/v1beta1
kind: RequiredLabels
metadata:
  name: owner
spec:
  match:
    kinds:
      - apiGroups: [""]
        kinds: [Pod]
    namespaceSelector:
      matchLabels:
        stage: production
  parameters:
    labels: [owner]
