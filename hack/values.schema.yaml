# The source of the chart's values.schema.json. make generate adds the flags under settings.
$schema: http://json-schema.org/draft-07/schema#
type: object
additionalProperties: false
definitions:
  text: &text {type: string}
  switch: &switch {type: boolean}
  count: &count {type: integer, minimum: 1}
  object: &object {type: object}
  objects: &objects {type: array, items: *object}
  textMap: &textMap {type: object, additionalProperties: *text}
  names: &names {type: array, minItems: 1, items: *text}
  # What the binary asks of flags beyond their types. make generate adds these keywords to each flag's.
  settingRules:
    shards: {minimum: 1, maximum: 4096}
    constraint-violations-limit: {minimum: 0}
    kube-api-qps: &positive {exclusiveMinimum: 0}
    kube-api-burst: *positive
    write-qps: *positive
    write-burst: *positive
    write-mode:
      items:
        type: string
        pattern: '^((constraints|constrainttemplates|customresourcedefinitions|reports|configmaps)=(owned-fields|dry-run-first|create-only)(,|$))*$'
    # Each item of a list may itself be a list with commas, or be empty.
    replicate: &resources {items: {type: string, pattern: '^( *(([a-zA-Z0-9.-]*/)?[vV][a-zA-Z0-9]+/[a-zA-Z0-9-]+)? *(,|$))*$'}}
    replicate-cluster: *resources
    namespaces: {items: {type: string, pattern: '^(\*|[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?)?$'}}
    replicate-ignore-namespaces: {items: {type: string, pattern: '^( *([a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?)? *(,|$))*$'}}
    gatekeeper-namespace: &optionalNamespace {pattern: '^([a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?)?$'}
    audit-events-namespace: *optionalNamespace
    replicate-path:
      pattern: '^/*([^/%]*[^/%.][^/%]*(/|/*$))+$'
      not: {pattern: '^/*(shardkeeper(/|$)|system/*$|system/(bundles?|modules|version|authz|health|log|main)(/|$))'}
    policy-label: &labelKey {pattern: '^([a-z0-9]([a-z0-9.-]*[a-z0-9])?/)?[a-zA-Z0-9]([\w.-]{0,61}[a-zA-Z0-9])?$'}
    data-label: *labelKey
    policy-value: &labelValue {pattern: '^([a-zA-Z0-9]([\w.-]{0,61}[a-zA-Z0-9])?)?$'}
    data-value: *labelValue
    opa-url: {items: {type: string, pattern: '^(https?://[^/?#]+([/?#][^@]*)?)?$'}}
    opa-service: {pattern: '^((https?://)?[a-z0-9-]+/[a-z0-9-]+(:[a-z0-9-]+)?)?$'}
    owner-key: {pattern: '^(([a-z0-9]([a-z0-9.-]*[a-z0-9])?/)?[a-zA-Z0-9]([\w.-]{0,61}[a-zA-Z0-9])?)?$'}
    history-size: {pattern: '^[1-9][0-9]*(Mi|Gi|G)$'}
    pool: {pattern: '^[\w.-]{1,63}$'}
  filter:
    properties: &filter
      resource: {type: string, minLength: 1}
      labelSelector: *text
      keep: &fieldPaths {type: array, items: {type: string, pattern: '^\.?[^.\[\]\s*]+(\.[^.\[\]\s*]+|\["[^"]+"\]|\[\*?\])*$'}}
      drop: *fieldPaths
  namespaces: &namespaces {type: array, items: {type: string, pattern: '^[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?$'}}
  image:
    type: object
    additionalProperties: false
    properties:
      repository: *text
      tag: *text
      digest: {type: string, pattern: "^(sha256:[0-9a-f]{64})?$"}
      pullPolicy: {enum: [Always, IfNotPresent, Never]}
  readRules:
    type: array
    items:
      type: object
      additionalProperties: false
      required: [apiGroups, resources]
      properties: {apiGroups: *names, resources: *names}
  pod:
    properties: &pod
      resources: *object
      podSecurityContext: {type: [object, "null"]}
      podAnnotations: *textMap
      podLabels: *textMap
      priorityClassName: *text
      nodeSelector: *textMap
      tolerations: *objects
      affinity: *object
      topologySpreadConstraints: {type: [array, "null"], items: *object}
      extraEnv: *objects
      extraVolumes: *objects
      extraVolumeMounts: *objects
  role:
    type: object
    additionalProperties: false
    required: [resources]
    properties:
      <<: *pod
      replicas: *count
      maxUnavailable: {type: [integer, string, "null"], minimum: 0, pattern: "^[0-9]+%$"}
      serviceAccountAnnotations: *textMap
properties:
  # Helm adds these to a subchart's values.
  global: *object
  enabled: *switch
  image: {$ref: "#/definitions/image"}
  imagePullSecrets: *objects
  fullnameOverride: {type: string, pattern: "^([a-z][a-z0-9-]*)?$"}
  settings: {$ref: "#/definitions/settings"}
  policies:
    type: object
    additionalProperties: false
    properties:
      files:
        type: object
        # Files with other names would be passed over.
        propertyNames: {pattern: '^[\w-][\w.-]*\.(yaml|yml|json|jsonl|ndjson)$'}
        additionalProperties: *text
      existingConfigMap: *text
  replicationConfig:
    type: object
    additionalProperties: false
    properties:
      resources:
        type: array
        items:
          type: object
          additionalProperties: false
          required: [resource]
          properties:
            <<: *filter
            resource: {type: string, pattern: '^([a-zA-Z0-9.-]*/)?[vV][a-zA-Z0-9]+/[a-zA-Z0-9-]+$'}
            fieldSelector: {type: string, pattern: '^$|='}
            ignoreNamespaces: *namespaces
      bundles:
        type: array
        items:
          type: object
          additionalProperties: false
          required: [name]
          properties:
            name: {type: string, pattern: '^[a-zA-Z0-9][\w.-]{0,62}$'}
            resources:
              type: array
              items: {type: object, additionalProperties: false, required: [resource], properties: {<<: *filter, namespaces: *namespaces}}
            policies: *switch
            data: *switch
            deltas: *switch
            ownedPackages: {type: array, items: *text}
  export:
    type: object
    additionalProperties: false
    properties:
      mountPath: {type: string, pattern: "^/.*[^/]"}
      volume: *object
      sidecars: *objects
  opa:
    type: object
    additionalProperties: false
    properties: {tokenSecret: *text, caSecret: *text}
  notifications:
    type: object
    additionalProperties: false
    properties:
      secret: *text
      config:
        type: object
        additionalProperties: false
        properties:
          cluster: *text
          pageURL: {type: string, pattern: '^(https?://[^#@]+)?$'}
          groupWait: &wait {type: string, pattern: '^([0-9.]+(ms|s|m|h|d|w))+$'}
          gapAfter: *wait
          targets:
            type: array
            minItems: 1
            maxItems: 200
            items:
              type: object
              additionalProperties: false
              required: [name]
              oneOf: [{required: [webhook]}, {required: [slack]}, {required: [alertmanager]}]
              properties:
                name: {type: string, pattern: '^[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?$'}
                gaps: *switch
                match:
                  type: object
                  additionalProperties: false
                  properties:
                    owners: *names
                    namespaces: *names
                    severities: {type: array, minItems: 1, items: {enum: [critical, high, medium, low, info, none]}}
                # The file goes into a ConfigMap, so a URL that is a secret must come from urlFile.
                slack: {type: object, additionalProperties: false, required: [urlFile], properties: {urlFile: *text, caFile: *text}}
                webhook:
                  type: object
                  additionalProperties: false
                  required: [secretFile]
                  oneOf: &oneURL [{required: [url]}, {required: [urlFile]}]
                  properties: {url: &plainURL {type: string, pattern: '^https?://[^@]+$'}, urlFile: *text, caFile: *text, secretFile: *text}
                alertmanager:
                  type: object
                  additionalProperties: false
                  oneOf: *oneURL
                  properties: {url: *plainURL, urlFile: *text, caFile: *text, tokenFile: *text}
  externalData:
    type: object
    additionalProperties: false
    properties: {clientCertSecret: *text}
  auth:
    type: object
    additionalProperties: false
    required: [enabled]
    properties:
      enabled: *switch
      existingSecret: *text
      grants: {type: array, items: {type: string, pattern: "^(api=rbac|(api|preview|bundle:[^=]+)=(token-file:.+|serviceaccount:[a-z0-9-]+[/:][a-z0-9.-]+))$"}}
  access:
    type: object
    additionalProperties: false
    properties:
      enabled: *switch
      subjects:
        type: array
        items:
          type: object
          additionalProperties: false
          required: [kind, name]
          properties: {kind: {enum: [User, Group, ServiceAccount]}, name: *text, namespace: *text, apiGroup: *text}
  tls:
    type: object
    additionalProperties: false
    properties: {enabled: {type: boolean}, existingSecret: *text}
  rbac:
    type: object
    additionalProperties: false
    required: [read, extraRead]
    properties:
      create: *switch
      read: {$ref: "#/definitions/readRules"}
      extraRead: {$ref: "#/definitions/readRules"}
      readSecrets: *switch
  coordinator: {$ref: "#/definitions/role"}
  worker: {$ref: "#/definitions/role"}
  autoscaling:
    type: object
    additionalProperties: false
    required: [mode, minReplicas, maxReplicas, targetCPUUtilizationPercentage]
    properties:
      mode: {enum: [cpu, external, keda, none]}
      minReplicas: *count
      maxReplicas: *count
      targetCPUUtilizationPercentage: *count
      behavior: *object
      keda:
        type: object
        additionalProperties: false
        properties: {serverAddress: *text, authenticationRef: *text}
  redis:
    type: object
    additionalProperties: false
    required: [resources]
    properties:
      <<: *pod
      url: {type: string, pattern: "^(rediss?://.+)?$"}
      existingSecret: *text
      existingSecretKey: *text
      caSecret: *text
      clientCertSecret: *text
      tls: {type: [boolean, "null"]}
      image: {$ref: "#/definitions/image"}
      maxmemory: {type: string, pattern: "^[0-9]+(kb|mb|gb)$"}
  service:
    type: object
    additionalProperties: false
    properties:
      type: {enum: [ClusterIP, NodePort, LoadBalancer]}
      port: {type: integer, minimum: 1, maximum: 65535}
      annotations: *textMap
  networkPolicy:
    type: object
    additionalProperties: false
    properties: {enabled: *switch, apiFrom: *objects, metricsFrom: *objects}
  monitoring:
    type: object
    additionalProperties: false
    properties:
      serviceMonitor:
        type: object
        additionalProperties: false
        properties: {enabled: *switch, interval: {type: string, pattern: "^([0-9]+[hms])+$"}, labels: *textMap}
      prometheusRule:
        type: object
        additionalProperties: false
        properties: {enabled: *switch, labels: *textMap}
      dashboards:
        type: object
        additionalProperties: false
        properties: {enabled: *switch, labels: *textMap, annotations: *textMap}
