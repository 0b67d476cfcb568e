{{- range $role := list "coordinator" "worker" }}
{{- $most := (get $.Values $role).maxUnavailable }}
{{- if not (kindIs "invalid" $most) }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "shardkeeper.metadata" (list $ $role) | nindent 2 }}
spec:
  maxUnavailable: {{ $most }}
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "shardkeeper.selector" (list $ $role) | nindent 6 }}
{{- end }}
{{- end }}
