apiVersion: v1
kind: Namespace
metadata: {name: TAG, labels: {theirs: x}}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: web, namespace: TAG, labels: {theirs: x}}
spec: {replicas: 5, template: {spec: {containers: [{name: proxy, image: "proxy:1"}]}}}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: settings, namespace: TAG, finalizers: [example.com/theirs]}
data: {theirs: x}
---
apiVersion: apps/v1
kind: ReplicaSet
metadata: {name: trimmed, namespace: TAG, labels: {theirs: x}, annotations: {theirs: x}}
spec:
  template:
    metadata: {annotations: {theirs: x}}
    spec: {securityContext: {runAsGroup: 2}, containers: [{name: a, env: [{name: B, value: b}]}]}
---
apiVersion: v1
kind: Namespace
metadata: {name: TAG-trimmed, labels: {theirs: x}}
---
apiVersion: v1
kind: Namespace
metadata: {name: TAG-bare, labels: {theirs: x}}
