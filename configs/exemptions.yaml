# shardkeeper exemptions --config configs/exemptions.yaml
#
# Keys are the names of flags. Settings that are commented out show their defaults.

# Only Exemptions in these states: active, expiring, expired, invalid or unused.
state: [expiring, expired, invalid, unused]
#output: table

# The pool to ask (docs/kubectl.md).
#server: ""
#service: ""
#token-file: ""
#ca-file: ""
#use-kube-token: false
#request-timeout: 30s

# Any of these three audits once instead. The settings below then work as in audit.yaml.
#once: false
#policies: []
#filename: []
#namespace: default
#exclude-kinds: []
#owner-key: ""
#gatekeeper-namespace: ""
#expand-workloads: false
#admission-policies: true
#pod-security: "off"
#evaluation-timeout: 3s
#allow-network-builtins: false
#enable-external-data: true
#external-data-provider-response-cache-ttl: 3m
#cert-dir: ""
#no-shortcuts: false
#enable-k8s-native-validation: true
#enable-generator-resource-expansion: true
#default-k8s-native-validation-failure-policy: Fail
#kubeconfig: ""
#context: ""
#kube-api-qps: 100
#kube-api-burst: 200
