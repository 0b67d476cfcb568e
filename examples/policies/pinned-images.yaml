# Warns about Pods whose images have no fixed version. The template is in CEL.
apiVersion: templates.gatekeeper.sh/v1
kind: ConstraintTemplate
metadata:
  name: pinnedimages
spec:
  crd:
    spec:
      names:
        kind: PinnedImages
  targets:
    - target: admission.k8s.gatekeeper.sh
      code:
        - engine: K8sNativeValidation
          source:
            variables:
              - name: floating
                expression: |
                  object.spec.containers.map(c, string(c.image)).filter(image,
                    image.endsWith(':latest') || !image.matches(':[^/]+$'))
            validations:
              - expression: size(variables.floating) == 0
                messageExpression: "'image has no fixed version: ' + variables.floating.join(', ')"
---
apiVersion: constraints.gatekeeper.sh/v1beta1
kind: PinnedImages
metadata:
  name: pods
spec:
  enforcementAction: warn
  match:
    kinds:
      - apiGroups: [""]
        kinds: [Pod]
