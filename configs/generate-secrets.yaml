# shardkeeper generate-secrets --config FILE
#
# The chart runs this command in a Job. The Secrets and the ConfigMap must exist, and values that they have are kept.

namespace: shardkeeper
# SECRET=KEY
random-key: [shardkeeper-api=token, shardkeeper-redis=password]
# SECRET=SERVICE
certificate: [shardkeeper-tls=shardkeeper]
# SECRET=CONFIGMAP
ca-configmap: [shardkeeper-tls=shardkeeper-ca]

#kubeconfig: ""
#context: ""
#kube-api-qps: 100
#kube-api-burst: 200
