{{/* The settings that coordinators and workers share. */}}
{{- define "shardkeeper.sharedSettings" -}}
{{- $redis := .Values.redis -}}
{{- if regexMatch "://[^/]*:[^/]*@|password=" $redis.url -}}
{{- fail "redis.url holds a password, which would end up in a ConfigMap; put it in a Secret, and name that in redis.existingSecret" -}}
{{- end -}}
{{- $ownTLS := include "shardkeeper.redisTLSSecret" . -}}
redis-url: {{ $redis.url | default (printf "%s://%s-redis.%s.svc:6379" (empty $ownTLS | ternary "redis" "rediss") (include "shardkeeper.name" .) .Release.Namespace) | quote }}
{{- if include "shardkeeper.redisSecret" . }}
redis-password-file: /etc/shardkeeper/redis-password/password
{{- end }}
{{- if or $ownTLS $redis.caSecret }}
redis-ca-file: /etc/shardkeeper/redis-ca/ca.crt
{{- end }}
{{- if $redis.clientCertSecret }}
redis-cert-file: /etc/shardkeeper/redis-client/tls.crt
redis-key-file: /etc/shardkeeper/redis-client/tls.key
{{- end }}
{{- if (.Values.externalData).clientCertSecret }}
cert-dir: /etc/shardkeeper/provider-client
{{- end }}
{{- end -}}

{{/* Workers get only the settings that they use, so that changing any other setting does not restart them. */}}
{{- define "shardkeeper.worker.files" -}}
{{- $request := dig "requests" "cpu" "1" .Values.worker.resources | toString -}}
{{- $millicores := hasSuffix "m" $request | ternary (trimSuffix "m" $request) (mulf $request 1000) -}}
{{- $target := divf (mulf $millicores .Values.autoscaling.targetCPUUtilizationPercentage) 100 | ceil | int -}}
{{- $own := dict "listen" ":8081" "cpu-target" (printf "%dm" $target) -}}
{{- $given := pick .Values.settings "pool" "log-level" "log-format" "kube-api-qps" "kube-api-burst" -}}
config.yaml: {{ merge $own (include "shardkeeper.sharedSettings" . | fromYaml) $given | toYaml | toJson }}
{{- end -}}

{{- define "shardkeeper.coordinator.ownSettings" -}}
{{- $name := include "shardkeeper.name" . -}}
{{ include "shardkeeper.sharedSettings" . }}
listen: ":8080"
health-endpoint: ":8081"
leader-election-namespace: {{ .Release.Namespace | quote }}
leader-election-id: {{ $name | quote }}
{{- /* The keys worker-account, server, token-file and ca-file are for commands run with kubectl exec. */}}
worker-account: {{ .Release.Namespace }}/{{ $name }}-worker
{{- if .Values.auth.enabled }}
{{- $grants := prepend .Values.auth.grants "api=token-file:/etc/shardkeeper/api/token" }}
{{- if (.Values.access).enabled }}{{ $grants = append $grants (printf "api=serviceaccount:%s/%s-cli" .Release.Namespace $name) }}{{ end }}
grant: {{ toJson $grants }}
token-file: /etc/shardkeeper/api/token
{{- else if .Values.auth.grants }}
{{- fail "auth.grants needs auth.enabled" }}
{{- else }}
allow-unauthenticated: true
{{- end }}
{{- if include "shardkeeper.tlsSecret" . }}
tls-cert-file: /etc/shardkeeper/tls/tls.crt
tls-key-file: /etc/shardkeeper/tls/tls.key
ca-file: /etc/shardkeeper/tls/ca.crt
{{- end }}
server: {{ include "shardkeeper.url" . }}
{{- if include "shardkeeper.policyConfigMap" . }}
policies: [/etc/shardkeeper/policies]
{{- end }}
{{- with include "shardkeeper.eventsNamespace" . }}
audit-events-namespace: {{ quote . }}
{{- end }}
{{- if .Values.replicationConfig }}
replication-config: /etc/shardkeeper/config/replication.yaml
{{- end }}
{{- with (.Values.notifications).config }}
{{- if not .targets }}{{ fail "notifications.config needs targets" }}{{ end }}
{{- range .targets }}
{{- if and (.match).owners (not (get $.Values.settings "owner-key")) }}{{ fail "a target that matches owners needs settings.owner-key" }}{{ end }}
{{- end }}
notifications: /etc/shardkeeper/config/notifications.yaml
{{- end }}
{{- if .Values.opa.tokenSecret }}
opa-auth-token-file: /etc/shardkeeper/opa-token/token
{{- end }}
{{- if .Values.opa.caSecret }}
opa-ca-file: /etc/shardkeeper/opa-ca/ca.crt
{{- end }}
{{- end -}}

{{- define "shardkeeper.coordinator.files" -}}
config.yaml: {{ merge (include "shardkeeper.coordinator.ownSettings" . | fromYaml) .Values.settings | toYaml | toJson }}
{{- with .Values.replicationConfig }}
replication.yaml: {{ toYaml . | toJson }}
{{- end }}
{{- with (.Values.notifications).config }}
notifications.yaml: {{ toYaml . | toJson }}
{{- end }}
{{- end -}}

{{/* Where Events go, or empty for Gatekeeper's namespace. A cluster without Gatekeeper has no such namespace. */}}
{{- define "shardkeeper.eventsNamespace" -}}
{{- $settings := .Values.settings -}}
{{- if get $settings "audit-events-namespace" }}{{ get $settings "audit-events-namespace" }}
{{- else if and (get $settings "emit-audit-events") (not (get $settings "gatekeeper-namespace")) -}}
{{- if and (or (get $settings "manage-crds") (include "shardkeeper.policyConfigMap" .)) (not (lookup "v1" "Namespace" "" "gatekeeper-system")) -}}
{{ .Release.Namespace }}
{{- end -}}
{{- end -}}
{{- end -}}

{{- define "shardkeeper.url" -}}
http{{ if include "shardkeeper.tlsSecret" . }}s{{ end }}://{{ include "shardkeeper.name" . }}.{{ .Release.Namespace }}.svc:{{ .Values.service.port }}
{{- end -}}

{{/* The name of the ConfigMap with the policy files, or empty when policies come from the cluster. */}}
{{- define "shardkeeper.policyConfigMap" -}}
{{- if and .Values.policies.files .Values.policies.existingConfigMap }}{{ fail "give policies.files or policies.existingConfigMap, not both" }}
{{- else if .Values.policies.files }}{{ include "shardkeeper.name" . }}-policies
{{- else }}{{ .Values.policies.existingConfigMap }}
{{- end -}}
{{- end -}}

{{/* Volumes by name; each is mounted at /etc/shardkeeper/NAME. Takes (list $ COMPONENT). */}}
{{- define "shardkeeper.volumes" -}}
{{- $root := first . -}}
{{- $component := last . -}}
{{- $values := $root.Values -}}
{{- with include "shardkeeper.redisSecret" $root }}
redis-password:
  secret:
    secretName: {{ quote . }}
    items: [{key: {{ $values.redis.existingSecret | empty | ternary "password" $values.redis.existingSecretKey | quote }}, path: password}]
{{- end }}
{{- $redisTLS := include "shardkeeper.redisTLSSecret" $root }}
{{- $secrets := dict "tls" $redisTLS }}
{{- if ne $component "redis" }}
config:
  configMap: {name: {{ include "shardkeeper.name" $root }}-{{ $component }}}
{{- $secrets = dict "redis-ca" $values.redis.caSecret "redis-client" $values.redis.clientCertSecret "provider-client" ($values.externalData).clientCertSecret }}
{{- if $redisTLS }}
{{- $_ := unset $secrets "redis-ca" }}
redis-ca:
  secret: {secretName: {{ $redisTLS }}, items: [{key: ca.crt, path: ca.crt}]}
{{- end }}
{{- end }}
{{- if eq $component "coordinator" }}
{{- with include "shardkeeper.policyConfigMap" $root }}
policies:
  configMap: {name: {{ quote . }}}
{{- end }}
{{- $api := $values.auth.enabled | ternary (include "shardkeeper.apiSecret" $root) "" }}
{{- $secrets = merge $secrets (dict "api" $api "tls" (include "shardkeeper.tlsSecret" $root) "opa-token" $values.opa.tokenSecret "opa-ca" $values.opa.caSecret "notifications" ($values.notifications).secret) }}
{{- end }}
{{- /* A Pod does not start until a Secret has the keys that are named here. So it waits for the Job that generates them. */}}
{{- $generated := dict }}
{{- if not $values.auth.existingSecret }}{{ $_ := set $generated "api" (list "token") }}{{ end }}
{{- if or (eq $component "redis") (not $values.tls.existingSecret) }}{{ $_ := set $generated "tls" (list "ca.crt" "tls.crt" "tls.key") }}{{ end }}
{{- range $name, $secret := $secrets }}
{{- if $secret }}
{{ $name }}:
  secret:
    secretName: {{ quote $secret }}
    {{- with get $generated $name }}
    items:
      {{- range . }}
      - {key: {{ . }}, path: {{ . }}}
      {{- end }}
    {{- end }}
{{- end }}
{{- end }}
{{- end -}}
