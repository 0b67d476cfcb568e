# With examples/policies, these are the policies of a run that names none.
apiVersion: templates.gatekeeper.sh/v1
kind: ConstraintTemplate
metadata: {name: trustedregistries}
spec:
  crd:
    spec:
      names: {kind: TrustedRegistries}
      validation:
        openAPIV3Schema:
          type: object
          properties:
            prefixes: {type: array, items: {type: string}}
  targets:
    - target: admission.k8s.gatekeeper.sh
      rego: |
        package trustedregistries

        violation[{"msg": msg}] {
          container := input.review.object.spec.containers[_]
          not strings.any_prefix_match(container.image, input.parameters.prefixes)
          msg := sprintf("%s pulls %s from an unknown registry", [container.name, container.image])
        }
---
apiVersion: constraints.gatekeeper.sh/v1beta1
kind: TrustedRegistries
metadata: {name: pods}
spec:
  match:
    kinds: [{apiGroups: [""], kinds: [Pod]}]
  parameters: {prefixes: [registry.example.com/]}
---
apiVersion: templates.gatekeeper.sh/v1
kind: ConstraintTemplate
metadata: {name: memoryceiling}
spec:
  crd:
    spec:
      names: {kind: MemoryCeiling}
      validation:
        openAPIV3Schema:
          type: object
          properties:
            most: {type: string}
  targets:
    - target: admission.k8s.gatekeeper.sh
      rego: |
        package memoryceiling

        violation[{"msg": msg}] {
          container := input.review.object.spec.containers[_]
          not container.resources.limits.memory
          msg := sprintf("%s has no memory limit", [container.name])
        }

        violation[{"msg": msg}] {
          container := input.review.object.spec.containers[_]
          units.parse_bytes(container.resources.limits.memory) > units.parse_bytes(input.parameters.most)
          msg := sprintf("%s may use more than %s", [container.name, input.parameters.most])
        }
---
apiVersion: constraints.gatekeeper.sh/v1beta1
kind: MemoryCeiling
metadata: {name: pods}
spec:
  match:
    kinds: [{apiGroups: [""], kinds: [Pod]}]
  parameters: {most: 2Gi}
---
apiVersion: templates.gatekeeper.sh/v1
kind: ConstraintTemplate
metadata: {name: readyprobes}
spec:
  crd:
    spec:
      names: {kind: ReadyProbes}
  targets:
    - target: admission.k8s.gatekeeper.sh
      rego: |
        package readyprobes

        violation[{"msg": msg}] {
          container := input.review.object.spec.containers[_]
          not container.readinessProbe
          msg := sprintf("%s of %s has no readiness probe", [container.name, input.review.object.metadata.name])
        }
---
apiVersion: constraints.gatekeeper.sh/v1beta1
kind: ReadyProbes
metadata: {name: pods}
spec:
  enforcementAction: warn
  match:
    kinds: [{apiGroups: [""], kinds: [Pod]}]
---
apiVersion: templates.gatekeeper.sh/v1
kind: ConstraintTemplate
metadata: {name: volumesources}
spec:
  crd:
    spec:
      names: {kind: VolumeSources}
      validation:
        openAPIV3Schema:
          type: object
          properties:
            sources: {type: array, items: {type: string}}
  targets:
    - target: admission.k8s.gatekeeper.sh
      rego: |
        package volumesources

        violation[{"msg": msg}] {
          volume := input.review.object.spec.volumes[_]
          allowed := {name | name := input.parameters.sources[_]} | {"name"}
          volume[source]
          not allowed[source]
          msg := sprintf("the volume %s is a %s", [volume.name, source])
        }
---
apiVersion: constraints.gatekeeper.sh/v1beta1
kind: VolumeSources
metadata: {name: pods}
spec:
  match:
    kinds: [{apiGroups: [""], kinds: [Pod]}]
  parameters: {sources: [configMap, projected]}
---
apiVersion: templates.gatekeeper.sh/v1
kind: ConstraintTemplate
metadata: {name: unprivileged}
spec:
  crd:
    spec:
      names: {kind: Unprivileged}
  targets:
    - target: admission.k8s.gatekeeper.sh
      code:
        - engine: K8sNativeValidation
          source:
            validations:
              - expression: |
                  !object.spec.containers.exists(c,
                    has(c.securityContext) && has(c.securityContext.privileged) && c.securityContext.privileged)
                message: a container is privileged
---
apiVersion: constraints.gatekeeper.sh/v1beta1
kind: Unprivileged
metadata: {name: pods}
spec:
  match:
    kinds: [{apiGroups: [""], kinds: [Pod]}]
---
apiVersion: templates.gatekeeper.sh/v1
kind: ConstraintTemplate
metadata: {name: distinctselectors}
spec:
  crd:
    spec:
      names: {kind: DistinctSelectors}
  targets:
    - target: admission.k8s.gatekeeper.sh
      rego: |
        package distinctselectors

        violation[{"msg": msg}] {
          other := data.inventory.namespace[namespace].v1.Service[name]
          other.spec.selector == input.review.object.spec.selector
          [namespace, name] != [input.review.namespace, input.review.name]
          msg := sprintf("%s/%s has the same selector", [namespace, name])
        }
---
apiVersion: constraints.gatekeeper.sh/v1beta1
kind: DistinctSelectors
metadata: {name: services}
spec:
  match:
    kinds: [{apiGroups: [""], kinds: [Service]}]
---
apiVersion: constraints.gatekeeper.sh/v1beta1
kind: RequiredLabels
metadata: {name: deployments}
spec:
  enforcementAction: dryrun
  match:
    kinds: [{apiGroups: [apps], kinds: [Deployment]}]
  parameters: {labels: [app, owner]}
---
apiVersion: syncset.gatekeeper.sh/v1alpha1
kind: SyncSet
metadata: {name: services}
spec:
  gvks: [{group: "", version: v1, kind: Service}]
