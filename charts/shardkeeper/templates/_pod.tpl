{{/* A Deployment's selector and Pod template. Takes (list $ COMPONENT), and includes shardkeeper.COMPONENT.container. */}}
{{- define "shardkeeper.pods" -}}
{{- $root := first . -}}
{{- $component := last . -}}
{{- $own := get $root.Values $component -}}
{{- $isRedis := eq $component "redis" -}}
{{- $image := $isRedis | ternary $own.image $root.Values.image -}}
{{- $selector := include "shardkeeper.selector" . | fromYaml -}}
{{- $volumes := include "shardkeeper.volumes" . | fromYaml -}}
{{- $exports := and (eq $component "coordinator") (include "shardkeeper.exports" $root) -}}
{{- $export := $root.Values.export | default dict -}}
{{- if $exports -}}
{{- /* With an fsGroup, a claimed volume is writable, and a sidecar may read the files whatever its own group. */ -}}
{{- $context := $own.podSecurityContext | default dict -}}
{{- with $context.runAsGroup }}{{ $own = set (deepCopy $own) "podSecurityContext" (merge (deepCopy $context) (dict "fsGroup" .)) }}{{ end -}}
{{- end -}}
{{- $annotations := deepCopy ($own.podAnnotations | default dict) -}}
{{- if not $isRedis -}}
{{- $_ := set $annotations "checksum/config" (include (printf "shardkeeper.%s.files" $component) $root | sha256sum) -}}
{{- end -}}
selector:
  matchLabels:
    {{- toYaml $selector | nindent 4 }}
template:
  metadata:
    {{- /* These labels have no version. Otherwise every upgrade would restart Redis, and so empty it. */}}
    labels:
      {{- merge (deepCopy $selector) ($own.podLabels | default dict) | toYaml | nindent 6 }}
    {{- with $annotations }}
    annotations:
      {{- toYaml . | nindent 6 }}
    {{- end }}
  spec:
    {{- if not $isRedis }}
    serviceAccountName: {{ include "shardkeeper.name" $root }}-{{ $component }}
    {{- end }}
    automountServiceAccountToken: {{ not $isRedis }}
    {{- include "shardkeeper.podSettings" (list $root $own) | nindent 4 }}
    {{- if not (or $isRedis (kindIs "slice" $own.topologySpreadConstraints)) }}
    topologySpreadConstraints:
      {{- range list "kubernetes.io/hostname" "topology.kubernetes.io/zone" }}
      - topologyKey: {{ . }}
        maxSkew: 1
        whenUnsatisfiable: ScheduleAnyway
        labelSelector:
          matchLabels:
            {{- toYaml $selector | nindent 12 }}
      {{- end }}
    {{- end }}
    containers:
      - name: {{ $component }}
        {{- include "shardkeeper.containerSettings" (list $root $image) | nindent 8 }}
        {{- include (printf "shardkeeper.%s.container" $component) $root | nindent 8 }}
        env:
          {{- if not $isRedis }}
          - {name: SHARDKEEPER_CONFIG, value: /etc/shardkeeper/config/config.yaml}
          - {name: SHARDKEEPER_ID, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
          {{- $limit := dig "limits" "memory" "" $own.resources }}
          {{- range $own.extraEnv }}{{ if eq .name "GOMEMLIMIT" }}{{ $limit = "" }}{{ end }}{{ end }}
          {{- with $limit }}
          {{- /* The rest is for what Go does not count: the program's code, and the child processes that try policies. */}}
          - {name: GOMEMLIMIT, value: {{ mulf (include "shardkeeper.bytes" .) 0.8 | int64 | quote }}}
          {{- end }}
          {{- end }}
          {{- range $own.extraEnv }}
          - {{ toJson . }}
          {{- end }}
        resources:
          {{- toYaml $own.resources | nindent 10 }}
        volumeMounts:
          {{- range $name, $_ := $volumes }}
          - {name: {{ $name }}, mountPath: /etc/shardkeeper/{{ $name }}, readOnly: true}
          {{- end }}
          {{- if $exports }}
          - {name: tmp-violations, mountPath: {{ $export.mountPath | default "/tmp/violations" | quote }}}
          {{- end }}
          {{- range $own.extraVolumeMounts }}
          - {{ toJson . }}
          {{- end }}
      {{- if $exports }}
      {{- range $export.sidecars }}
      - {{ toJson . }}
      {{- end }}
      {{- end }}
    volumes:
      {{- if $exports }}
      - {{ merge (dict "name" "tmp-violations") ($export.volume | default (dict "emptyDir" dict)) | toJson }}
      {{- end }}
      {{- range $name, $source := $volumes }}
      - name: {{ $name }}
        {{- toYaml $source | nindent 8 }}
      {{- end }}
      {{- range $own.extraVolumes }}
      - {{ toJson . }}
      {{- end }}
{{- end -}}

{{/* What every Pod's spec has. Takes (list $ VALUES), with the values of a component. */}}
{{- define "shardkeeper.podSettings" -}}
{{- $own := last . -}}
{{- /* The variables that Kubernetes sets for a Service could be mistaken for SHARDKEEPER_ settings. */ -}}
enableServiceLinks: false
securityContext:
  {{- mergeOverwrite (dict "runAsNonRoot" true "seccompProfile" (dict "type" "RuntimeDefault")) ($own.podSecurityContext | default dict) | toYaml | nindent 2 }}
{{- range $key, $value := pick $own "priorityClassName" "nodeSelector" "tolerations" "affinity" "topologySpreadConstraints" }}
{{- if $value }}
{{ $key }}: {{ toJson $value }}
{{- end }}
{{- end }}
{{- with (first .).Values.imagePullSecrets }}
imagePullSecrets: {{ toJson . }}
{{- end }}
{{- end -}}

{{/* What every container has. Takes (list $ IMAGE). */}}
{{- define "shardkeeper.containerSettings" -}}
{{- $image := last . -}}
{{- $repository := required "set image.repository to where you have pushed the image; make image builds it" $image.repository -}}
{{- if $image.digest -}}
image: {{ printf "%s@%s" $repository $image.digest | quote }}
{{- else -}}
image: {{ printf "%s:%s" $repository ($image.tag | default (first .).Chart.AppVersion) | quote }}
{{- end }}
imagePullPolicy: {{ $image.pullPolicy }}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
{{- end -}}

{{/* The value of a Kubernetes quantity, such as 1.5Gi, 500M or 1e9. */}}
{{- define "shardkeeper.bytes" -}}
{{- $suffix := regexFind "[a-zA-Z]*$" (toString .) -}}
{{- $units := dict "" 1 "m" 1e-3 "k" 1e3 "M" 1e6 "G" 1e9 "T" 1e12 "Ki" 1024 "Mi" 1048576 "Gi" 1073741824 "Ti" 1099511627776 -}}
{{- $bytes := mulf (toString . | trimSuffix $suffix) (get $units $suffix) | int64 -}}
{{- if le $bytes 0 }}{{ fail (printf "%v is not a memory limit, such as 2Gi" .) }}{{ end -}}
{{- $bytes -}}
{{- end -}}

{{- define "shardkeeper.liveness" -}}
livenessProbe:
  httpGet: {path: /healthz, port: metrics}
  timeoutSeconds: 5
  failureThreshold: 6
{{- end -}}
