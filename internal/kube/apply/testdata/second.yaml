apiVersion: v1
kind: Namespace
metadata: {name: TAG, labels: {tier: silver}}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: web, namespace: TAG, labels: {added: x}}
spec:
  selector: {matchLabels: {app: web}}
  template:
    metadata: {labels: {app: web}}
    spec:
      nodeSelector: {disk: ssd}
      tolerations: [{key: b, operator: Exists}]
      containers:
        - name: web
          image: web:2
          args: [b]
          ports: [{containerPort: 80, name: http}, {containerPort: 443}]
          env: [{name: A, valueFrom: {fieldRef: {fieldPath: metadata.name}}}]
          resources: {limits: {cpu: 1}}
          livenessProbe: {exec: {command: [ok]}}
          readinessProbe: {grpc: {port: 81}}
      volumes:
        - {name: a, secret: {secretName: a}}
        - {name: c, projected: {sources: [{serviceAccountToken: {path: u}}]}}
---
apiVersion: batch/v1
kind: CronJob
metadata: {name: nightly, namespace: TAG}
spec:
  schedule: "0 0 * * *"
  jobTemplate: {spec: {template: {spec: {restartPolicy: Never, containers: [{name: renamed, image: job}]}}}}
---
apiVersion: v1
kind: Service
metadata: {name: web, namespace: TAG}
spec: {selector: {app: web}, ports: [{name: a, port: 80, targetPort: http}]}
---
apiVersion: v1
kind: Secret
metadata: {name: token, namespace: TAG}
stringData: {a: c}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: settings, namespace: TAG, finalizers: [example.com/a]}
data: {a: c}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: view, namespace: TAG}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: view}
subjects: [{kind: Group, name: c}]
---
apiVersion: example.com/v1
kind: Widget
metadata: {name: one, namespace: TAG}
spec: {parts: [{name: b}], resources: [{name: b}]}
---
apiVersion: apps/v1
kind: ReplicaSet
metadata: {name: trimmed, namespace: TAG}
spec:
  selector: {matchLabels: {app: trimmed}}
  template: {metadata: {labels: {app: trimmed}}, spec: {containers: [{name: a, image: "a:1"}, {name: b, image: "b:1"}]}}
---
apiVersion: v1
kind: Namespace
metadata: {name: TAG-trimmed, annotations: {kept: x}}
---
apiVersion: v1
kind: Namespace
metadata: {name: TAG-bare}
