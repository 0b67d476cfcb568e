apiVersion: v1
kind: Namespace
metadata:
  name: sandbox
---
# Violates PinnedImages/pods: its image tag is latest. It needs no owner label, because sandbox is not production.
apiVersion: v1
kind: Pod
metadata:
  name: trial
  namespace: sandbox
spec:
  containers:
    - {name: trial, image: example.com/cart:latest}
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  name: trial
  namespace: sandbox
spec:
  rules:
    - host: shop.example.com
