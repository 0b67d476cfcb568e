{{/* It is short enough for every suffix. */}}
{{- define "shardkeeper.name" -}}
{{- $standard := contains "shardkeeper" .Release.Name | ternary .Release.Name (printf "%s-shardkeeper" .Release.Name) -}}
{{- .Values.fullnameOverride | default $standard | trunc 48 | trimSuffix "-" -}}
{{- end -}}

{{/* It selects coordinators and workers. */}}
{{- define "shardkeeper.poolSelector" -}}
app.kubernetes.io/name: shardkeeper
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end -}}

{{/* It takes (list $ COMPONENT). */}}
{{- define "shardkeeper.selector" -}}
app.kubernetes.io/name: shardkeeper{{ if eq (last .) "redis" }}-redis{{ end }}
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
app.kubernetes.io/component: {{ last . }}
{{- end -}}

{{/* It takes (list $ COMPONENT). */}}
{{- define "shardkeeper.labels" -}}
{{- $root := first . -}}
{{ include "shardkeeper.selector" . }}
app.kubernetes.io/version: {{ $root.Chart.AppVersion | replace "+" "_" | quote }}
app.kubernetes.io/managed-by: {{ $root.Release.Service }}
helm.sh/chart: {{ printf "%s-%s" $root.Chart.Name $root.Chart.Version | replace "+" "_" | quote }}
{{- end -}}

{{/* It takes (list $ COMPONENT), and ends inside labels, so that more can follow. */}}
{{- define "shardkeeper.metadata" -}}
name: {{ include "shardkeeper.name" (first .) }}-{{ last . }}
namespace: {{ (first .).Release.Namespace | quote }}
labels:
  {{- include "shardkeeper.labels" . | nindent 2 }}
{{- end -}}

{{- define "shardkeeper.apiSecret" -}}
{{ .Values.auth.existingSecret | default (printf "%s-api" (include "shardkeeper.name" .)) }}
{{- end -}}

{{/* It is empty without TLS. A Secret of your own turns TLS on by itself. */}}
{{- define "shardkeeper.tlsSecret" -}}
{{- if .Values.tls.existingSecret }}{{ .Values.tls.existingSecret }}
{{- else if ne (toString .Values.tls.enabled) "false" }}{{ include "shardkeeper.name" . }}-tls
{{- end -}}
{{- end -}}

{{/*
The Secret of the small Redis's certificate, or nothing without TLS. Unless redis.tls says otherwise, an upgrade
changes nothing, since a restart would lose the history. Those who bring a password may render the chart anew at
each sync, and Redis does not reload its certificate.
*/}}
{{- define "shardkeeper.redisTLSSecret" -}}
{{- $name := printf "%s-redis" (include "shardkeeper.name" .) -}}
{{- $on := .Values.redis.tls -}}
{{- if not (or .Values.redis.url (kindIs "bool" $on)) -}}
{{- $on = and (include "shardkeeper.tlsSecret" .) (not .Values.redis.existingSecret) -}}
{{- with lookup "apps/v1" "Deployment" .Release.Namespace $name -}}
{{- $on = has "--tls-port" (first .spec.template.spec.containers).args -}}
{{- end -}}
{{- end -}}
{{- if and $on (not .Values.redis.url) }}{{ $name }}-tls{{ end -}}
{{- end -}}

{{/* It is empty for a Redis of your own that has no password. */}}
{{- define "shardkeeper.redisSecret" -}}
{{- if .Values.redis.existingSecret }}{{ .Values.redis.existingSecret }}
{{- else if not .Values.redis.url }}{{ include "shardkeeper.name" . }}-redis
{{- end -}}
{{- end -}}

{{/* The Prometheus Operator names a job after its Service. */}}
{{- define "shardkeeper.job" -}}
{{ include "shardkeeper.name" . }}-metrics
{{- end -}}

{{/* It selects this release's series in PromQL. */}}
{{- define "shardkeeper.matchers" -}}
namespace="{{ .Release.Namespace }}", job="{{ include "shardkeeper.job" . }}"
{{- end -}}
