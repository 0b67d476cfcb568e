# Forbids two Ingresses with the same host. The template is in Rego v0, and reads other Ingresses from data.inventory.
apiVersion: templates.gatekeeper.sh/v1
kind: ConstraintTemplate
metadata:
  name: uniquehosts
spec:
  crd:
    spec:
      names:
        kind: UniqueHosts
  targets:
    - target: admission.k8s.gatekeeper.sh
      rego: |
        package uniquehosts

        violation[{"msg": msg}] {
          host := input.review.object.spec.rules[_].host
          other := data.inventory.namespace[namespace]["networking.k8s.io/v1"].Ingress[name]
          other.spec.rules[_].host == host
          [namespace, name] != [input.review.namespace, input.review.name]
          msg := sprintf("%s is also claimed by %s/%s", [host, namespace, name])
        }
---
apiVersion: constraints.gatekeeper.sh/v1beta1
kind: UniqueHosts
metadata:
  name: ingresses
spec:
  match:
    kinds:
      - apiGroups: [networking.k8s.io]
        kinds: [Ingress]
---
apiVersion: syncset.gatekeeper.sh/v1alpha1
kind: SyncSet
metadata:
  name: ingresses
spec:
  gvks:
    - {group: networking.k8s.io, version: v1, kind: Ingress}
