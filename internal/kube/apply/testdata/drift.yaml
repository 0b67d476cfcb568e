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
