{{- define "shardkeeper.coordinator.rules" }}
{{- $settings := .Values.settings }}
{{- $audits := dig "audit" true $settings }}
{{- $writes := and $audits (dig "write-status" true $settings) }}
# To count objects, so that a heavy kind is partitioned before it is listed.
{{- range include "shardkeeper.readable" . | fromJsonArray }}
- {apiGroups: {{ toJson .apiGroups }}, resources: {{ toJson .resources }}, verbs: [list]}
{{- end }}
# For the API's filters on namespaces, and for owners and Exemptions.
- {apiGroups: [""], resources: [namespaces], verbs: [watch]}
# The UID of kube-system identifies the cluster.
- {apiGroups: [""], resources: [namespaces], resourceNames: [kube-system], verbs: [get]}
# For doctor, to check what workers may do, and for the grant api=rbac.
- {apiGroups: [authorization.k8s.io], resources: [subjectaccessreviews], verbs: [create]}
{{- if or (.Values.access).enabled (has "api=rbac" .Values.auth.grants) (join " " .Values.auth.grants | contains "=serviceaccount:") }}
- {apiGroups: [authentication.k8s.io], resources: [tokenreviews], verbs: [create]}
# To check tokens while an admission webhook blocks TokenReviews.
- {nonResourceURLs: [/.well-known/openid-configuration, /openid/v1/jwks], verbs: [get]}
{{- end }}
{{- if $audits }}
- {apiGroups: [shardkeeper.io], resources: [exemptions], verbs: [list, watch]}
{{- end }}
{{- if and $audits (not (include "shardkeeper.policyConfigMap" .)) }}
- apiGroups: [templates.gatekeeper.sh, constraints.gatekeeper.sh, config.gatekeeper.sh, syncset.gatekeeper.sh, expansion.gatekeeper.sh, mutations.gatekeeper.sh]
  resources: ["*"]
  verbs: [list, watch]
{{- if dig "admission-policies" true $settings }}
- {apiGroups: [admissionregistration.k8s.io], resources: [validatingadmissionpolicies, validatingadmissionpolicybindings], verbs: [list, watch]}
{{- end }}
- {apiGroups: [externaldata.gatekeeper.sh], resources: [providers], verbs: [list, watch]}
# To find Gatekeeper's namespace. Only the Config in that namespace is used.
- {apiGroups: [admissionregistration.k8s.io], resources: [validatingwebhookconfigurations], verbs: [list, watch]}
{{- if $writes }}
- {apiGroups: [constraints.gatekeeper.sh], resources: ["*/status"], verbs: [patch]}
- {apiGroups: [connection.gatekeeper.sh], resources: [connections], verbs: [list]}
{{- end }}
{{- end }}
{{- if get $settings "manage-crds" }}
- {apiGroups: [apiextensions.k8s.io], resources: [customresourcedefinitions], verbs: [list, watch, create, patch]}
- {apiGroups: [templates.gatekeeper.sh], resources: [constrainttemplates/status], verbs: [patch]}
{{- end }}
{{- $reports := dig "reports" "none" $settings }}
{{- if and $writes (ne $reports "none") }}
{{- /* The pool deletes the Reports that it has written in the other API. */}}
{{- $keep := "[list, watch, create, patch, delete]" }}
- {apiGroups: [openreports.io], resources: [reports, clusterreports], verbs: {{ eq $reports "openreports" | ternary $keep "[list, delete]" }}}
- {apiGroups: [wgpolicyk8s.io], resources: [policyreports, clusterpolicyreports], verbs: {{ eq $reports "wgpolicy" | ternary $keep "[list, delete]" }}}
{{- end }}
{{- end }}

{{- define "shardkeeper.lease.rules" }}
- {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
- {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [{{ include "shardkeeper.name" . | quote }}], verbs: [get, update]}
{{- end }}

{{- if .Values.rbac.create }}
{{- $settings := .Values.settings }}
{{- $roles := list
  (dict "rules" (include "shardkeeper.coordinator.rules" .))
  (dict "purpose" "lease" "namespace" .Release.Namespace "rules" (include "shardkeeper.lease.rules" .)) }}
{{- range include "shardkeeper.configMapNamespaces" . | fromJsonArray }}
{{- $roles = append $roles (dict "purpose" "configmaps" "namespace" . "rules" `- {apiGroups: [""], resources: [configmaps], verbs: [list, patch]}`) }}
{{- end }}
{{- with get $settings "opa-service" }}
{{- $roles = append $roles (dict "purpose" "opas" "namespace" (regexReplaceAll "^https?://" . "" | splitList "/" | first)
  "rules" `- {apiGroups: [discovery.k8s.io], resources: [endpointslices], verbs: [list, watch]}`) }}
{{- end }}
{{- if and (get $settings "emit-audit-events") (dig "write-status" true $settings) }}
{{- $namespace := coalesce (include "shardkeeper.eventsNamespace" .) (get $settings "gatekeeper-namespace") "gatekeeper-system" }}
{{- if get $settings "audit-events-involved-namespace" }}{{ $namespace = "*" }}{{ end }}
{{- $roles = append $roles (dict "purpose" "events" "namespace" $namespace "rules" `- {apiGroups: [""], resources: [events], verbs: [create]}`) }}
{{- end }}
{{- range $roles }}
{{- $_ := set . "root" $ }}
{{- include "shardkeeper.role" (set . "account" "coordinator") }}
{{- end }}
{{- end }}
