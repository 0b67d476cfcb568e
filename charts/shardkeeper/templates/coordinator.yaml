{{- define "shardkeeper.coordinator.container" -}}
args: [coordinator, --leader-elect]
ports:
  - {name: api, containerPort: 8080}
  - {name: metrics, containerPort: 8081}
{{ include "shardkeeper.liveness" . }}
readinessProbe:
  httpGet: {path: /readyz, port: metrics}
  periodSeconds: 5
  timeoutSeconds: 5
  # A coordinator that has been ready stays in the Service. During an outage it serves its last full state, marked stale.
  failureThreshold: 1000000
{{- end -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "shardkeeper.metadata" (list . "coordinator") | nindent 2 }}
spec:
  replicas: {{ .Values.coordinator.replicas }}
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  {{- include "shardkeeper.pods" (list . "coordinator") | nindent 2 }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ include "shardkeeper.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "shardkeeper.labels" (list . "coordinator") | nindent 4 }}
  {{- with .Values.service.annotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  type: {{ .Values.service.type }}
  selector:
    {{- include "shardkeeper.selector" (list . "coordinator") | nindent 4 }}
  ports:
    - {name: api, port: {{ .Values.service.port }}, targetPort: api}
