# shardkeeper pod-security --config configs/pod-security.yaml
#
# Keys are the names of flags. Settings that are commented out show their defaults.

# Files or folders with the objects to examine. Without this key, the cluster is examined.
filename:
  - examples/cluster
# The namespace for objects in those files that name none.
#namespace: default
# The output format: table, jsonl or json.
#output: table

# Empty means $KUBECONFIG, ~/.kube/config or the Pod's service account.
#kubeconfig: ""
#context: ""
#kube-api-qps: 100
#kube-api-burst: 200

# A pool to ask instead. It must have --pod-security=restricted.
#server: ""
# Or its Service, as NAMESPACE/NAME or auto, to reach through the API server.
#service: ""
#token-file: ""
#use-kube-token: false
#ca-file: ""
#request-timeout: 30s
