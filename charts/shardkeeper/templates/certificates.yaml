{{- /* Each certificate is signed by its own CA, whose key is discarded. An upgrade keeps the certificates. */}}
{{- $name := include "shardkeeper.name" . }}
{{- $services := dict }}
{{- if and (include "shardkeeper.tlsSecret" .) (not .Values.tls.existingSecret) }}{{ $_ := set $services "tls" $name }}{{ end }}
{{- if include "shardkeeper.redisTLSSecret" . }}{{ $_ := set $services "redis-tls" (printf "%s-redis" $name) }}{{ end }}
{{- range $component, $service := $services }}
{{- $data := dig "data" dict (lookup "v1" "Secret" $.Release.Namespace (printf "%s-%s" $name $component)) }}
{{- if not $data }}
{{- $days := 3650 }}
{{- $host := printf "%s.%s" $service $.Release.Namespace }}
{{- $hosts := list $service $host (printf "%s.svc" $host) (printf "%s.svc.cluster.local" $host) "localhost" }}
{{- $authority := genCA (printf "%s-ca" $service) $days }}
{{- $pair := genSignedCert $service (list "127.0.0.1" "::1") $hosts $days $authority }}
{{- $data = dict "ca.crt" (b64enc $authority.Cert) "tls.crt" (b64enc $pair.Cert) "tls.key" (b64enc $pair.Key) }}
{{- end }}
---
apiVersion: v1
kind: Secret
metadata:
  {{- include "shardkeeper.metadata" (list $ $component) | nindent 2 }}
type: kubernetes.io/tls
data:
  {{- toYaml $data | nindent 2 }}
{{- if eq $component "tls" }}
---
# Clients get the CA from this ConfigMap, because the Secret also holds the private key.
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "shardkeeper.metadata" (list $ "ca") | nindent 2 }}
data:
  ca.crt: {{ get $data "ca.crt" | b64dec | toJson }}
{{- end }}
{{- end }}
