{{- $keys := dict }}
{{- if and .Values.auth.enabled (not .Values.auth.existingSecret) }}{{ $_ := set $keys "api" "token" }}{{ end }}
{{- if not (or .Values.redis.url .Values.redis.existingSecret) }}{{ $_ := set $keys "redis" "password" }}{{ end }}
{{- range $component, $key := $keys }}
{{- $installed := lookup "v1" "Secret" $.Release.Namespace (printf "%s-%s" (include "shardkeeper.name" $) $component) }}
---
apiVersion: v1
kind: Secret
metadata:
  {{- include "shardkeeper.metadata" (list $ $component) | nindent 2 }}
data:
  {{ $key }}: {{ dig "data" $key "" $installed | default (randAlphaNum 40 | b64enc) | quote }}
{{- end }}
