{{- $monitoring := .Values.monitoring }}
apiVersion: v1
kind: Service
metadata:
  {{- include "shardkeeper.metadata" (list . "metrics") | nindent 2 }}
spec:
  clusterIP: None
  # Also scrape Pods that are not ready, because their metrics help to find the fault.
  publishNotReadyAddresses: true
  selector:
    {{- include "shardkeeper.poolSelector" . | nindent 4 }}
  ports:
    - {name: metrics, port: 8081, targetPort: metrics}
{{- if $monitoring.serviceMonitor.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  {{- include "shardkeeper.metadata" (list . "metrics") | nindent 2 }}
    {{- with $monitoring.serviceMonitor.labels }}{{ toYaml . | nindent 4 }}{{ end }}
spec:
  selector:
    matchLabels:
      {{- include "shardkeeper.selector" (list . "metrics") | nindent 6 }}
  endpoints:
    - {port: metrics, interval: {{ quote $monitoring.serviceMonitor.interval }}}
{{- end }}
{{- if $monitoring.prometheusRule.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- include "shardkeeper.metadata" (list . "alerts") | nindent 2 }}
    {{- with $monitoring.prometheusRule.labels }}{{ toYaml . | nindent 4 }}{{ end }}
spec:
  {{- .Files.Get "files/alerts.yaml" | replace `job=~".*shardkeeper.*"` (include "shardkeeper.matchers" .) | fromYaml | toYaml | nindent 2 }}
{{- end }}
{{- if $monitoring.dashboards.enabled }}
{{- range $path, $_ := .Files.Glob "files/dashboards/*.json" }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "shardkeeper.metadata" (list $ (printf "dash-%s" (base $path | trimSuffix ".json"))) | nindent 2 }}
    {{- with $monitoring.dashboards.labels }}{{ toYaml . | nindent 4 }}{{ end }}
  {{- with $monitoring.dashboards.annotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
data:
  shardkeeper-{{ base $path }}: {{ $.Files.Get $path | toJson }}
{{- end }}
{{- end }}
