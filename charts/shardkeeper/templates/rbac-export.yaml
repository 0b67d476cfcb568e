{{/* Not empty if the coordinators export violations. */}}
{{- define "shardkeeper.exports" -}}
{{- if and (get .Values.settings "enable-violation-export") (dig "audit" true .Values.settings) }}true{{ end -}}
{{- end }}

{{- if and .Values.rbac.create (include "shardkeeper.exports" .) }}
{{- /* It is a ClusterRole because Gatekeeper's namespace may not exist yet. */}}
{{- include "shardkeeper.role" (dict "root" . "account" "coordinator" "purpose" "export"
  "rules" "- {apiGroups: [connection.gatekeeper.sh], resources: [connections], verbs: [list, watch]}") }}
{{- end }}
