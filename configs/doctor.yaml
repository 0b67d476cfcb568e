# shardkeeper doctor --config FILE
#
# Give doctor the coordinator's config file. You can add the keys below to that file:
# coordinators and workers ignore them.

# The ServiceAccounts whose permissions to check. Without these keys, doctor checks your own.
coordinator-account: shardkeeper/shardkeeper-coordinator
worker-account: shardkeeper/shardkeeper-worker

# Also check the running pool at this address.
#server: http://127.0.0.1:8080
# Or at this Service, through the API server.
#service: shardkeeper/shardkeeper
#token-file: ""
#ca-file: ""
