{{- define "shardkeeper.worker.rules" }}
{{- range include "shardkeeper.readable" . | fromJsonArray }}
- {apiGroups: {{ toJson .apiGroups }}, resources: {{ toJson .resources }}, verbs: [list, watch]}
{{- end }}
# The UID of kube-system identifies the cluster.
- {apiGroups: [""], resources: [namespaces], resourceNames: [kube-system], verbs: [get]}
{{- end }}

{{- if .Values.rbac.create }}
{{- include "shardkeeper.role" (dict "root" . "account" "worker" "rules" (include "shardkeeper.worker.rules" .)) }}
{{- range include "shardkeeper.configMapNamespaces" . | fromJsonArray }}
{{- include "shardkeeper.role" (dict "root" $ "account" "worker" "purpose" "configmaps" "namespace" .
  "rules" `- {apiGroups: [""], resources: [configmaps], verbs: [list, watch]}`) }}
{{- end }}
{{- end }}
