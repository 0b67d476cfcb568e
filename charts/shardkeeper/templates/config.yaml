{{- include "shardkeeper.checkSettings" . }}
{{- include "shardkeeper.checkReplication" . }}
{{- range $role := list "coordinator" "worker" }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "shardkeeper.metadata" (list $ $role) | nindent 2 }}
data:
  {{- include (printf "shardkeeper.%s.files" $role) $ | fromYaml | toYaml | nindent 2 }}
{{- end }}
{{- with .Values.policies.files }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "shardkeeper.metadata" (list $ "policies") | nindent 2 }}
data:
  {{- toYaml . | nindent 2 }}
{{- end }}
