# shardkeeper doctor --config FILE
#
# Give doctor the coordinator's own file. These keys may be added to it, and the roles pass over them.

# Whose permissions to check. Left out, they are your own.
coordinator-account: shardkeeper/shardkeeper-coordinator
worker-account: shardkeeper/shardkeeper-worker

# A running pool to ask as well.
#server: http://127.0.0.1:8080
#token-file: ""
#ca-file: ""
