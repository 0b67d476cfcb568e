# Written by make generate, from internal/kube/crd.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: exemptions.shardkeeper.io
spec:
  group: shardkeeper.io
  names:
    kind: Exemption
    listKind: ExemptionList
    plural: exemptions
    singular: exemption
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.expiresAt
      name: expires-at
      type: string
    - jsonPath: .spec.reason
      name: reason
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        properties:
          spec:
            properties:
              constraints:
                items:
                  nullable: true
                  properties:
                    kind:
                      nullable: true
                      type: string
                    name:
                      nullable: true
                      type: string
                  required:
                  - kind
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                minItems: 1
                nullable: true
                type: array
              expiresAt:
                format: date-time
                type: string
              match:
                nullable: true
                properties:
                  excludedNamespaces:
                    items:
                      nullable: true
                      type: string
                    nullable: true
                    type: array
                  kinds:
                    items:
                      nullable: true
                      properties:
                        apiGroups:
                          items:
                            nullable: true
                            type: string
                          nullable: true
                          type: array
                        kinds:
                          items:
                            nullable: true
                            type: string
                          nullable: true
                          type: array
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    nullable: true
                    type: array
                  labelSelector:
                    nullable: true
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                  name:
                    nullable: true
                    type: string
                  namespaceSelector:
                    nullable: true
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                  namespaces:
                    items:
                      nullable: true
                      type: string
                    nullable: true
                    type: array
                  scope:
                    nullable: true
                    type: string
                  source:
                    nullable: true
                    type: string
                type: object
                x-kubernetes-preserve-unknown-fields: true
              reason:
                maxLength: 1024
                minLength: 1
                type: string
            required:
            - constraints
            - reason
            - expiresAt
            type: object
            x-kubernetes-preserve-unknown-fields: true
        required:
        - spec
        type: object
        x-kubernetes-preserve-unknown-fields: true
    served: true
    storage: true
