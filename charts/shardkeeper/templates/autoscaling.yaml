{{- $scaling := .Values.autoscaling }}
{{- $workers := printf "%s-worker" (include "shardkeeper.name" .) }}
{{- if gt (int $scaling.minReplicas) (int $scaling.maxReplicas) }}
{{- fail "autoscaling.minReplicas is above autoscaling.maxReplicas" }}
{{- end }}
{{- /*
KEDA refuses a ScaledObject while another HPA scales its target, unless it is told to take that HPA over. In the other direction,
KEDA's HPA is deleted with the ScaledObject, so the chart's must take another name.
*/}}
{{- $hpa := $workers }}
{{- if ne $scaling.mode "none" }}
{{- $names := list $workers (printf "%s-hpa" $workers) }}
{{- range $names }}
{{- $installed := lookup "autoscaling/v2" "HorizontalPodAutoscaler" $.Release.Namespace . }}
{{- if and (ne $scaling.mode "keda") (dig "metadata" "ownerReferences" list $installed) }}{{ $hpa = without $names . | first }}
{{- else if $installed }}{{ $hpa = . }}
{{- end }}
{{- end }}
{{- end }}
{{- if eq $scaling.mode "keda" }}
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  {{- include "shardkeeper.metadata" (list . "worker") | nindent 2 }}
  annotations:
    scaledobject.keda.sh/transfer-hpa-ownership: "true"
spec:
  scaleTargetRef: {name: {{ $workers }}}
  minReplicaCount: {{ $scaling.minReplicas }}
  maxReplicaCount: {{ $scaling.maxReplicas }}
  advanced:
    horizontalPodAutoscalerConfig:
      name: {{ $hpa }}
      behavior:
        {{- toYaml $scaling.behavior | nindent 8 }}
  triggers:
    - type: prometheus
      metricType: AverageValue
      metadata:
        serverAddress: {{ required "autoscaling.mode keda needs autoscaling.keda.serverAddress" $scaling.keda.serverAddress | quote }}
        query: {{ printf "max(shardkeeper_workers_wanted{%s})" (include "shardkeeper.matchers" .) | quote }}
        threshold: "1"
        # The metric is absent while its value is unknown. KEDA must not read that as 0 and scale down.
        ignoreNullValues: "false"
      {{- with $scaling.keda.authenticationRef }}
      authenticationRef: {name: {{ quote . }}}
      {{- end }}
{{- else if ne $scaling.mode "none" }}
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  {{- set (include "shardkeeper.metadata" (list . "worker") | fromYaml) "name" $hpa | toYaml | nindent 2 }}
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: {{ $workers }}}
  minReplicas: {{ $scaling.minReplicas }}
  maxReplicas: {{ $scaling.maxReplicas }}
  behavior:
    {{- toYaml $scaling.behavior | nindent 4 }}
  metrics:
    {{- if eq $scaling.mode "cpu" }}
    {{- if not (dig "requests" "cpu" "" .Values.worker.resources) }}{{ fail "autoscaling.mode cpu needs worker.resources.requests.cpu" }}{{ end }}
    - type: Resource
      resource:
        name: cpu
        target: {type: Utilization, averageUtilization: {{ $scaling.targetCPUUtilizationPercentage }}}
    {{- else }}
    - type: External
      external:
        metric:
          name: shardkeeper_workers_wanted
          selector:
            matchLabels: {job: {{ include "shardkeeper.job" . }}}
        target: {type: AverageValue, averageValue: "1"}
    {{- end }}
{{- end }}
