{{- /*
The chart renders its Secrets empty, so that every rendering is the same, and a Job fills them in the cluster. Neither Helm nor
Argo CD nor kubectl apply touches keys that were never in a manifest.
*/}}
{{- $name := include "shardkeeper.name" . }}
{{- /* What each Secret holds: a random value under a key, or a certificate for a Service. */}}
{{- $wanted := dict }}
{{- if and .Values.auth.enabled (not .Values.auth.existingSecret) }}{{ $_ := set $wanted "api" (dict "key" "token") }}{{ end }}
{{- if not (or .Values.redis.url .Values.redis.existingSecret) }}{{ $_ := set $wanted "redis" (dict "key" "password") }}{{ end }}
{{- if and (include "shardkeeper.tlsSecret" .) (not .Values.tls.existingSecret) }}
{{- $_ := set $wanted "tls" (dict "key" "tls.crt" "service" $name) }}
{{- end }}
{{- if include "shardkeeper.redisTLSSecret" . }}
{{- $_ := set $wanted "redis-tls" (dict "key" "tls.crt" "service" (printf "%s-redis" $name)) }}
{{- end }}
{{- $job := dict "root" . "args" list "secrets" list }}
{{- range $component, $content := $wanted }}
{{- $secret := printf "%s-%s" $name $component }}
{{- $installed := lookup "v1" "Secret" $.Release.Namespace $secret }}
{{- $filled := dig "data" $content.key "" $installed }}
{{- /* Data that was in an earlier manifest must stay in it, or Helm would remove it. */}}
{{- $inManifest := and $filled (not (dig "metadata" "annotations" "shardkeeper.io/generated" "" $installed)) }}
---
apiVersion: v1
kind: Secret
metadata:
  {{- include "shardkeeper.metadata" (list $ $component) | nindent 2 }}
{{- if $inManifest }}
type: {{ $installed.type }}
data:
  {{- toYaml $installed.data | nindent 2 }}
{{- end }}
{{- if eq $component "tls" }}
---
# Clients get the CA from this ConfigMap, because the Secret also holds the private key.
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "shardkeeper.metadata" (list $ "ca") | nindent 2 }}
{{- if $inManifest }}
data:
  ca.crt: {{ get $installed.data "ca.crt" | b64dec | toJson }}
{{- else if not (and $filled (dig "data" "ca.crt" "" (lookup "v1" "ConfigMap" $.Release.Namespace (printf "%s-ca" $name)))) }}
{{- $filled = "" }}
{{- $_ := set $job "configMap" (printf "%s-ca" $name) }}
{{- $_ := set $job "args" (append $job.args (printf "--ca-configmap=%s=%s" $secret $job.configMap)) }}
{{- end }}
{{- end }}
{{- if not $filled }}
{{- $flag := empty $content.service | ternary "random-key" "certificate" }}
{{- $_ := set $job "args" (append $job.args (printf "--%s=%s=%s" $flag $secret ($content.service | default $content.key))) }}
{{- $_ := set $job "secrets" (append $job.secrets $secret) }}
{{- end }}
{{- end }}
{{- if $job.secrets }}
{{- include "shardkeeper.secrets.job" $job }}
{{- end }}
