{{- range $role := list "coordinator" "worker" }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "shardkeeper.metadata" (list $ $role) | nindent 2 }}
  {{- with (get $.Values $role).serviceAccountAnnotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
automountServiceAccountToken: false
{{- end }}
