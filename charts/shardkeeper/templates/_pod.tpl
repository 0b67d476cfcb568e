{{/* A Deployment's selector and Pod template. Takes (list $ COMPONENT), and includes shardkeeper.COMPONENT.container. */}}
{{- define "shardkeeper.pods" -}}
{{- $root := first . -}}
{{- $component := last . -}}
{{- $own := get $root.Values $component -}}
{{- $isRedis := eq $component "redis" -}}
{{- $image := $isRedis | ternary $own.image $root.Values.image -}}
{{- $repository := required "set image.repository to where you have pushed the image; make image builds it" $image.repository -}}
{{- $selector := include "shardkeeper.selector" . | fromYaml -}}
{{- $volumes := include "shardkeeper.volumes" . | fromYaml -}}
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
    {{- /* The variables that Kubernetes sets for a Service could be mistaken for SHARDKEEPER_ settings. */}}
    enableServiceLinks: false
    securityContext:
      {{- mergeOverwrite (dict "runAsNonRoot" true "seccompProfile" (dict "type" "RuntimeDefault")) ($own.podSecurityContext | default dict) | toYaml | nindent 6 }}
    {{- range $key, $value := pick $own "priorityClassName" "nodeSelector" "tolerations" "affinity" "topologySpreadConstraints" }}
    {{- if $value }}
    {{ $key }}: {{ toJson $value }}
    {{- end }}
    {{- end }}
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
    {{- with $root.Values.imagePullSecrets }}
    imagePullSecrets: {{ toJson . }}
    {{- end }}
    containers:
      - name: {{ $component }}
        {{- if $image.digest }}
        image: {{ printf "%s@%s" $repository $image.digest | quote }}
        {{- else }}
        image: {{ printf "%s:%s" $repository ($image.tag | default $root.Chart.AppVersion) | quote }}
        {{- end }}
        imagePullPolicy: {{ $image.pullPolicy }}
        {{- include (printf "shardkeeper.%s.container" $component) $root | nindent 8 }}
        env:
          {{- if not $isRedis }}
          - {name: SHARDKEEPER_CONFIG, value: /etc/shardkeeper/config/config.yaml}
          - {name: SHARDKEEPER_ID, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
          {{- if dig "limits" "memory" "" $own.resources }}
          - {name: GOMEMLIMIT, valueFrom: {resourceFieldRef: {resource: limits.memory, divisor: "1"}}}
          {{- end }}
          {{- end }}
          {{- range $own.extraEnv }}
          - {{ toJson . }}
          {{- end }}
        resources:
          {{- toYaml $own.resources | nindent 10 }}
        securityContext:
          allowPrivilegeEscalation: false
          readOnlyRootFilesystem: true
          capabilities: {drop: [ALL]}
        volumeMounts:
          {{- range $name, $_ := $volumes }}
          - {name: {{ $name }}, mountPath: /etc/shardkeeper/{{ $name }}, readOnly: true}
          {{- end }}
          {{- range $own.extraVolumeMounts }}
          - {{ toJson . }}
          {{- end }}
    volumes:
      {{- range $name, $source := $volumes }}
      - name: {{ $name }}
        {{- toYaml $source | nindent 8 }}
      {{- end }}
      {{- range $own.extraVolumes }}
      - {{ toJson . }}
      {{- end }}
{{- end -}}

{{- define "shardkeeper.liveness" -}}
livenessProbe:
  httpGet: {path: /healthz, port: metrics}
  timeoutSeconds: 5
  failureThreshold: 6
{{- end -}}
