{{/* The prefix of object names. It is truncated to leave room for every suffix. */}}
{{- define "shardkeeper.name" -}}
{{- $standard := contains "shardkeeper" .Release.Name | ternary .Release.Name (printf "%s-shardkeeper" .Release.Name) -}}
{{- .Values.fullnameOverride | default $standard | trunc 48 | trimSuffix "-" -}}
{{- end -}}

{{/* Selector labels that match both coordinators and workers. */}}
{{- define "shardkeeper.poolSelector" -}}
app.kubernetes.io/name: shardkeeper
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end -}}

{{/* Selector labels for one component. Takes (list $ COMPONENT). */}}
{{- define "shardkeeper.selector" -}}
app.kubernetes.io/name: shardkeeper{{ if has (last .) (list "redis" "secrets") }}-{{ last . }}{{ end }}
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
app.kubernetes.io/component: {{ last . }}
{{- end -}}

{{/* All labels for one component. Takes (list $ COMPONENT). */}}
{{- define "shardkeeper.labels" -}}
{{- $root := first . -}}
{{ include "shardkeeper.selector" . }}
app.kubernetes.io/version: {{ $root.Chart.AppVersion | replace "+" "_" | quote }}
app.kubernetes.io/managed-by: {{ $root.Release.Service }}
helm.sh/chart: {{ printf "%s-%s" $root.Chart.Name $root.Chart.Version | replace "+" "_" | quote }}
{{- end -}}

{{/* An object's name, namespace and labels. Takes (list $ COMPONENT). Labels come last, so the caller can add more. */}}
{{- define "shardkeeper.metadata" -}}
name: {{ include "shardkeeper.name" (first .) }}-{{ last . }}
namespace: {{ (first .).Release.Namespace | quote }}
labels:
  {{- include "shardkeeper.labels" . | nindent 2 }}
{{- end -}}

{{- define "shardkeeper.apiSecret" -}}
{{ .Values.auth.existingSecret | default (printf "%s-api" (include "shardkeeper.name" .)) }}
{{- end -}}

{{/* The name of the API's TLS Secret, or empty without TLS. tls.existingSecret turns TLS on even if tls.enabled is false. */}}
{{- define "shardkeeper.tlsSecret" -}}
{{- if .Values.tls.existingSecret }}{{ .Values.tls.existingSecret }}
{{- else if ne (toString .Values.tls.enabled) "false" }}{{ include "shardkeeper.name" . }}-tls
{{- end -}}
{{- end -}}

{{/*
The name of the TLS Secret of the chart's Redis, or empty without TLS. Unless redis.tls is set:
- A running Redis keeps its current mode, because a restart would lose the history.
- A new Redis gets no TLS with redis.existingSecret. Those users may render the chart with tools that cannot
  see whether a Redis is running.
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

{{/* The name of the Secret with Redis's password, or empty for an external Redis without one. */}}
{{- define "shardkeeper.redisSecret" -}}
{{- if .Values.redis.existingSecret }}{{ .Values.redis.existingSecret }}
{{- else if not .Values.redis.url }}{{ include "shardkeeper.name" . }}-redis
{{- end -}}
{{- end -}}

{{/* The Prometheus job. The Prometheus Operator names a job after its Service. */}}
{{- define "shardkeeper.job" -}}
{{ include "shardkeeper.name" . }}-metrics
{{- end -}}

{{/* PromQL label matchers for this release's series. */}}
{{- define "shardkeeper.matchers" -}}
namespace="{{ .Release.Namespace }}", job="{{ include "shardkeeper.job" . }}"
{{- end -}}
