{{- /* After a change of settings.reports, the leader deletes the Reports that it wrote in the other API. */ -}}
{{- $settings := .Values.settings }}
{{- $otherAPI := dict
  "openreports" `- {apiGroups: [wgpolicyk8s.io], resources: [policyreports, clusterpolicyreports], verbs: [list, delete]}`
  "wgpolicy" `- {apiGroups: [openreports.io], resources: [reports, clusterreports], verbs: [list, delete]}` }}
{{- if and .Values.rbac.create (dig "audit" true $settings) (dig "write-status" true $settings) }}
{{- with get $otherAPI (dig "reports" "none" $settings) }}
{{- include "shardkeeper.role" (dict "root" $ "account" "coordinator" "purpose" "old-reports" "rules" .) }}
{{- end }}
{{- end }}
