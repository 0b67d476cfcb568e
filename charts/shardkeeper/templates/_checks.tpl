{{/* These refuse the combinations of values with which a coordinator would not start. values.schema.json checks single values. */}}

{{/* A duration in milliseconds. Takes (list $ SETTING DEFAULT). */}}
{{- define "shardkeeper.milliseconds" -}}
{{- $text := dig (index . 1) (last .) (first .).Values.settings | toString -}}
{{- if regexMatch "[0-9.]$" $text }}{{ mulf $text 1000 | int64 }}
{{- else }}{{ (toDate "2006-01-02Z07:00" "1970-01-01Z" | mustDateModify $text).UnixMilli }}
{{- end -}}
{{- end -}}

{{- define "shardkeeper.checkSettings" -}}
{{- $settings := .Values.settings -}}
{{- $files := include "shardkeeper.policyConfigMap" . -}}
{{- if not (dig "audit" true $settings) -}}
{{- if or (get $settings "emit-audit-events") (get $settings "manage-crds") (ne (dig "reports" "none" $settings) "none") $files -}}
{{- fail "policies, settings.emit-audit-events, settings.reports and settings.manage-crds have no use with settings.audit=false" -}}
{{- end -}}
{{- end -}}
{{- if and $files (get $settings "manage-crds") -}}
{{- fail "settings.manage-crds has no use with policies from files, since the cluster's policies would not be read" -}}
{{- end -}}
{{- if and .Values.opa.caSecret (get $settings "opa-allow-insecure") -}}
{{- fail "give opa.caSecret or settings.opa-allow-insecure, not both" -}}
{{- end -}}
{{- if lt (include "shardkeeper.milliseconds" (list . "worker-timeout" "8s") | int64) 2500 -}}
{{- fail "settings.worker-timeout must be at least 2.5s" -}}
{{- end -}}
{{- $lease := include "shardkeeper.milliseconds" (list . "leader-elect-lease-duration" "10s") | int64 -}}
{{- $renew := include "shardkeeper.milliseconds" (list . "leader-elect-renew-deadline" "7s") | int64 -}}
{{- $retry := include "shardkeeper.milliseconds" (list . "leader-elect-retry-period" "1s") | int64 -}}
{{- if le (sub $lease (mod $lease 1000)) $renew -}}
{{- fail "settings.leader-elect-lease-duration, in whole seconds, must be above settings.leader-elect-renew-deadline" -}}
{{- else if le (mul $renew 10) (mul $retry 12) -}}
{{- fail "settings.leader-elect-renew-deadline must be above 1.2 times settings.leader-elect-retry-period" -}}
{{- end -}}
{{- end -}}

{{- define "shardkeeper.checkReplication" -}}
{{- $settings := .Values.settings -}}
{{- $config := .Values.replicationConfig -}}
{{- if and $config (not (or $config.resources $config.bundles)) }}{{ fail "replicationConfig has no resources and no bundles" }}{{ end -}}
{{- $resources := concat (dig "replicate" list $settings) (dig "replicate-cluster" list $settings) -}}
{{- $entries := dict -}}
{{- range $config.resources -}}
{{- if hasKey $entries .resource }}{{ fail (printf "replicationConfig.resources lists %s twice" .resource) }}{{ end -}}
{{- $_ := set $entries .resource . -}}
{{- $resources = append $resources .resource -}}
{{- end -}}
{{- $byPlural := dict -}}
{{- range join "," $resources | nospace | lower | splitList "," | compact -}}
{{- $resource := trimPrefix "/" . -}}
{{- $other := get $byPlural (base .) | default $resource -}}
{{- if ne $other $resource }}{{ fail (printf "%s and %s would have the same path in OPA; replicate only one" $other $resource) }}{{ end -}}
{{- $_ := set $byPlural (base .) $resource -}}
{{- $entry := get $entries . | default dict -}}
{{- if and (regexMatch "^v[a-z0-9]+/secrets$" $resource) (not (or (get $settings "allow-secrets-in-redis") $entry.keep $entry.drop)) -}}
{{- if or $.Values.rbac.readSecrets (not $.Values.rbac.create) -}}
{{- fail "replicating secrets would put their contents in Redis; drop their data and metadata.annotations, or set settings.allow-secrets-in-redis" -}}
{{- end -}}
{{- end -}}
{{- end -}}

{{- $bundles := list -}}
{{- range $bundle := $config.bundles -}}
{{- if has .name $bundles }}{{ fail (printf "replicationConfig.bundles lists %s twice" .name) }}{{ end -}}
{{- $bundles = append $bundles .name -}}
{{- $hasContent := or .resources .policies .data -}}
{{- if and (eq .name "kubernetes") $hasContent -}}
{{- fail "replicationConfig: the bundle kubernetes holds everything, and takes only deltas and ownedPackages" -}}
{{- else if and (ne .name "kubernetes") (not $hasContent) -}}
{{- fail (printf "replicationConfig: the bundle %s has no resources, policies or data" .name) -}}
{{- end -}}
{{- range .resources -}}
{{- if not (or (hasKey $byPlural (base .resource | lower)) (get $settings "opa-config")) -}}
{{- fail (printf "replicationConfig: the bundle %s names %s, which is not replicated" $bundle.name .resource) -}}
{{- end -}}
{{- end -}}
{{- end -}}
{{- if or $resources $config (pick $settings "namespaces" "opa-config" "opa-url" "opa-service" | values | compact) -}}
{{- $bundles = append $bundles "kubernetes" -}}
{{- end -}}
{{- range .Values.auth.grants -}}
{{- $scope := splitList "=" . | first -}}
{{- if and (hasPrefix "bundle:" $scope) (not (has (trimPrefix "bundle:" $scope) (append $bundles "*"))) -}}
{{- fail (printf "auth.grants names %s, but the pool serves no such bundle" $scope) -}}
{{- end -}}
{{- end -}}
{{- end -}}
