{{/* RBAC rules, without verbs, for the resources that are audited or replicated. */}}
{{- define "shardkeeper.readable" -}}
{{- $settings := .Values.settings -}}
{{- $rules := list (dict "apiGroups" (list "") "resources" (list "namespaces")) -}}
{{- if dig "audit" true $settings }}{{ $rules = concat $rules .Values.rbac.read .Values.rbac.extraRead }}{{ end -}}
{{- $replicated := concat (dig "replicate" list $settings) (dig "replicate-cluster" list $settings) -}}
{{- range .Values.replicationConfig.resources }}{{ $replicated = append $replicated .resource }}{{ end -}}
{{- range uniq $replicated -}}
{{- $parts := splitList "/" (lower . | trim) -}}
{{- $rules = append $rules (dict "apiGroups" (list (eq (len $parts) 3 | ternary (first $parts) "")) "resources" (list (last $parts))) -}}
{{- end -}}
{{- if .Values.rbac.readSecrets -}}
{{- $rules = append $rules (dict "apiGroups" (list "") "resources" (list "secrets")) -}}
{{- else -}}
{{- range $rules -}}
{{- if and (or (has "" .apiGroups) (has "*" .apiGroups)) (or (has "secrets" .resources) (has "*" .resources)) -}}
{{- fail (printf "%s would let the pool read Secrets; narrow it, or set rbac.readSecrets" (toJson .)) -}}
{{- end -}}
{{- end -}}
{{- end -}}
{{- toJson $rules -}}
{{- end -}}

{{/*
A role and its binding. Takes a dict with root, account, rules (as YAML), and optionally purpose, namespace, and subjects
to bind in place of the account.
Without a namespace, or with "*", it is a ClusterRole.
*/}}
{{- define "shardkeeper.role" -}}
{{- $account := printf "%s-%s" (include "shardkeeper.name" .root) .account -}}
{{- $namespace := ne (.namespace | default "*") "*" | ternary .namespace "" -}}
{{- $kind := empty $namespace | ternary "ClusterRole" "Role" -}}
{{- /* The name includes the namespace, because releases in different namespaces may have the same name. */ -}}
{{- $name := list .root.Release.Namespace $account .purpose | compact | join ":" -}}
{{- range $suffix := list "" "Binding" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}{{ $suffix }}
metadata:
  name: {{ quote $name }}
  {{- with $namespace }}
  namespace: {{ quote . }}
  {{- end }}
  labels:
    {{- include "shardkeeper.labels" (list $.root $.account) | nindent 4 }}
{{- if $suffix }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: {{ quote $name }}}
subjects:
  {{- range $.subjects }}
  - {{ toJson . }}
  {{- else }}
  - {kind: ServiceAccount, name: {{ $account }}, namespace: {{ quote $.root.Release.Namespace }}}
  {{- end }}
{{- else }}
rules:
  {{- trim $.rules | nindent 2 }}
{{- end }}
{{- end }}
{{- end -}}

{{/* The namespaces in which the pool looks for policy and data ConfigMaps. */}}
{{- define "shardkeeper.configMapNamespaces" -}}
{{- $namespaces := dig "namespaces" list .Values.settings | compact -}}
{{- has "*" $namespaces | ternary (list "*") (uniq $namespaces) | toJson -}}
{{- end -}}
