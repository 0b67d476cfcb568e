{{/* The Job that fills the chart's Secrets, with its account. Takes a dict with root, args, secrets and optionally configMap. */}}
{{- define "shardkeeper.secrets.job" }}
{{- $root := .root }}
{{- $template := include "shardkeeper.secrets.pod" . }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "shardkeeper.metadata" (list $root "secrets") | nindent 2 }}
automountServiceAccountToken: false
{{- if $root.Values.rbac.create }}
{{- $verbs := list "get" "update" }}
{{- $rules := list (dict "apiGroups" (list "") "resources" (list "secrets") "resourceNames" .secrets "verbs" $verbs) }}
{{- with .configMap }}
{{- $rules = append $rules (dict "apiGroups" (list "") "resources" (list "configmaps") "resourceNames" (list .) "verbs" $verbs) }}
{{- end }}
{{- include "shardkeeper.role" (dict "root" $root "account" "secrets" "namespace" $root.Release.Namespace "rules" (toYaml $rules)) }}
{{- end }}
---
apiVersion: batch/v1
kind: Job
metadata:
  {{- /* A Job runs once and cannot be changed, so each version of it has a name of its own. */}}
  name: {{ include "shardkeeper.name" $root }}-init-{{ print $template $root.Release.Revision | sha256sum | trunc 8 }}
  namespace: {{ $root.Release.Namespace | quote }}
  labels:
    {{- include "shardkeeper.labels" (list $root "secrets") | nindent 4 }}
spec:
  # The other Pods wait for this one, so it must outlast an outage or a missing permission.
  backoffLimit: 1000
  template:
    {{- $template | nindent 4 }}
{{- end }}

{{/* It is scheduled and secured like a coordinator. */}}
{{- define "shardkeeper.secrets.pod" -}}
{{- $root := .root -}}
{{- $own := $root.Values.coordinator -}}
metadata:
  {{- /* A service mesh's proxy would keep the Job from finishing. */}}
  labels:
    {{- $labels := include "shardkeeper.selector" (list $root "secrets") | fromYaml }}
    {{- merge $labels (dict "sidecar.istio.io/inject" "false") ($own.podLabels | default dict) | toYaml | nindent 4 }}
  annotations:
    {{- merge (dict "linkerd.io/inject" "disabled") ($own.podAnnotations | default dict) | toYaml | nindent 4 }}
spec:
  restartPolicy: OnFailure
  serviceAccountName: {{ include "shardkeeper.name" $root }}-secrets
  automountServiceAccountToken: true
  {{- include "shardkeeper.podSettings" (list $root (omit $own "affinity" "topologySpreadConstraints")) | nindent 2 }}
  {{- with dig "affinity" "nodeAffinity" dict $own }}
  affinity: {nodeAffinity: {{ toJson . }}}
  {{- end }}
  containers:
    - name: secrets
      {{- include "shardkeeper.containerSettings" (list $root $root.Values.image) | nindent 6 }}
      args: {{ concat (list "generate-secrets" (printf "--namespace=%s" $root.Release.Namespace)) .args | toJson }}
      resources:
        {{- toYaml $own.resources | nindent 8 }}
{{- end -}}
