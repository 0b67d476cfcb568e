{{- define "shardkeeper.redis.container" -}}
command:
  - sh
  - -ec
  # Redis gets only a hash of the password. So the password appears in no argument, and may contain any character.
  - |
    password=$(tr -d '\r\n' </etc/shardkeeper/redis-password/password)
    [ -n "$password" ] || { echo "The Secret's password is empty." >&2; exit 1; }
    digest=$(printf %s "$password" | sha256sum | cut -c 1-64)
    exec redis-server --user default on "#$digest" '~*' '&*' +@all -@dangerous +info "$@"
  - redis
{{- $listen := list "--port" "6379" }}
{{- if include "shardkeeper.redisTLSSecret" . }}
{{- $listen = list "--port" "0" "--tls-port" "6379" "--tls-auth-clients" "no"
  "--tls-cert-file" "/etc/shardkeeper/tls/tls.crt" "--tls-key-file" "/etc/shardkeeper/tls/tls.key" }}
{{- end }}
args: {{ concat $listen (list "--save" "" "--appendonly" "no" "--maxmemory" (toString .Values.redis.maxmemory) "--maxmemory-policy" "noeviction") | toJson }}
ports:
  - {name: redis, containerPort: 6379}
livenessProbe:
  tcpSocket: {port: redis}
  failureThreshold: 6
readinessProbe:
  tcpSocket: {port: redis}
  periodSeconds: 2
{{- end -}}
{{- if not .Values.redis.url }}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "shardkeeper.metadata" (list . "redis") | nindent 2 }}
spec:
  replicas: 1
  # A rolling update would run two Redis Pods at once, and split the pool between two ledgers.
  strategy: {type: Recreate}
  {{- include "shardkeeper.pods" (list . "redis") | nindent 2 }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "shardkeeper.metadata" (list . "redis") | nindent 2 }}
spec:
  selector:
    {{- include "shardkeeper.selector" (list . "redis") | nindent 4 }}
  ports:
    - {name: redis, port: 6379, targetPort: redis}
{{- end }}
