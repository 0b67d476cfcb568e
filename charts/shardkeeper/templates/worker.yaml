{{- define "shardkeeper.worker.container" -}}
args: [worker]
ports:
  - {name: metrics, containerPort: 8081}
{{ include "shardkeeper.liveness" . }}
readinessProbe:
  httpGet: {path: /readyz, port: metrics}
  periodSeconds: 5
  timeoutSeconds: 5
{{- end -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "shardkeeper.metadata" (list . "worker") | nindent 2 }}
spec:
  {{- if eq .Values.autoscaling.mode "none" }}
  replicas: {{ .Values.worker.replicas }}
  {{- end }}
  strategy:
    rollingUpdate: {maxSurge: 25%, maxUnavailable: 0}
  {{- include "shardkeeper.pods" (list . "worker") | nindent 2 }}
