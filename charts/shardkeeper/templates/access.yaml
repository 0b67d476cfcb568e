{{- /* What kubectl shardkeeper needs to find the pool, and to reach it through the API server. */}}
{{- $access := .Values.access | default dict }}
{{- if and $access.subjects (not $access.enabled) }}{{ fail "access.subjects needs access.enabled" }}{{ end }}
{{- if $access.enabled }}
{{- if not .Values.auth.enabled }}{{ fail "access.enabled needs auth.enabled" }}{{ end }}
{{- if not (include "shardkeeper.tlsSecret" .) }}
{{- fail "access.enabled needs tls.enabled, or the API server would pass people's Kubernetes tokens on in the clear" }}
{{- end }}
{{- $name := include "shardkeeper.name" . }}
---
# Commands send their user's token to the Service that this names. So it is in a namespace where tenants cannot write.
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ .Release.Namespace }}.{{ $name }}
  namespace: kube-public
  labels:
    {{- include "shardkeeper.labels" (list . "cli") | nindent 4 }}
    shardkeeper.io/pool: "true"
data:
  service: {{ .Release.Namespace }}/{{ $name }}
---
# An administrator who logs in with a client certificate borrows a token of this account. It has no permission in the cluster.
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "shardkeeper.metadata" (list . "cli") | nindent 2 }}
automountServiceAccountToken: false
{{- if and .Values.rbac.create $access.subjects }}
{{- $proxy := printf `- {apiGroups: [""], resources: [services/proxy], resourceNames: ["https:%s:api"], verbs: [get, create]}` $name }}
{{- include "shardkeeper.role" (dict "root" . "account" "cli" "subjects" $access.subjects "namespace" .Release.Namespace "rules" $proxy) }}
{{- include "shardkeeper.role" (dict "root" . "account" "cli" "purpose" "find" "subjects" $access.subjects "namespace" "kube-public"
  "rules" `- {apiGroups: [""], resources: [configmaps], verbs: [list]}`) }}
{{- end }}
{{- end }}
