# With --owner-key team, the findings in this namespace belong to payments.
apiVersion: v1
kind: Namespace
metadata:
  name: billing
  labels: {team: payments}
---
# Violates NoHostNetwork/pods.
apiVersion: v1
kind: Pod
metadata:
  name: invoices
  namespace: billing
spec:
  hostNetwork: true
  containers:
    - {name: invoices, image: example.com/invoices:3.2.0}
