apiVersion: v1
kind: Namespace
metadata:
  name: shop
  labels: {stage: production}
---
# Violates RequiredLabels/owner: it is in a production namespace and has no owner label.
apiVersion: v1
kind: Pod
metadata:
  name: cart-0
  namespace: shop
spec:
  containers:
    - {name: cart, image: example.com/cart:2.4.1}
---
apiVersion: v1
kind: Pod
metadata:
  name: checkout-0
  namespace: shop
  labels: {owner: payments}
spec:
  containers:
    - {name: checkout, image: example.com/checkout:1.9.0}
---
# Violates UniqueHosts/ingresses: the Ingress in sandbox has the same host.
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  name: storefront
  namespace: shop
spec:
  rules:
    - host: shop.example.com
