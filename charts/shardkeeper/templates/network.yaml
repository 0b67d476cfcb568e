{{- if .Values.networkPolicy.enabled }}
{{- $from := .Values.networkPolicy }}
{{- range $role := list "coordinator" "worker" }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "shardkeeper.metadata" (list $ $role) | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "shardkeeper.selector" (list $ $role) | nindent 6 }}
  policyTypes: [Ingress]
  {{- /* A rule with an empty from would admit everyone, so no rule is written for an empty list of peers. */}}
  ingress:
    {{- with $from.metricsFrom }}
    - ports: [{port: metrics}]
      from: {{ toJson . }}
    {{- end }}
    {{- if eq $role "coordinator" }}
    - ports: [{port: api}]
      from:
        # Commands run with kubectl exec in a coordinator connect to the API.
        - podSelector:
            matchLabels:
              {{- include "shardkeeper.selector" (list $ $role) | nindent 14 }}
        {{- range $from.apiFrom }}
        - {{ toJson . }}
        {{- end }}
    {{- end }}
{{- end }}
{{- if not .Values.redis.url }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "shardkeeper.metadata" (list . "redis") | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "shardkeeper.selector" (list . "redis") | nindent 6 }}
  policyTypes: [Ingress, Egress]
  ingress:
    - ports: [{port: redis}]
      from:
        - podSelector:
            matchLabels:
              {{- include "shardkeeper.poolSelector" . | nindent 14 }}
{{- end }}
{{- end }}
