# An OPA whose token is made by an init container that runs the sidecar's image, as in kube-mgmt's chart.
---
{apiVersion: v1, kind: ServiceAccount, metadata: {name: opa}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: opa}
rules: [{apiGroups: [""], resources: [configmaps], verbs: [list, watch, patch]}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: opa}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: opa}
subjects: [{kind: ServiceAccount, name: opa, namespace: default}]
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: opa}
spec:
  template:
    spec:
      serviceAccountName: opa
      initContainers:
        - name: token
          image: example.com/shardkeeper:v1
          command:
            - /bin/sh
            - -c
            - |
              dd if=/dev/urandom count=1 | tr -dc a-z >/bootstrap/token
              cat >/bootstrap/rules.rego <<END
              package system.authz
              allow if input.identity == "$(cat /bootstrap/token)"
              END
      containers:
        - name: opa
          args: [run, --server, "--addr=0.0.0.0:8181", --authentication=token, --authorization=basic, /bootstrap/rules.rego]
        - name: mgmt
          image: example.com/shardkeeper:v1
          args: [--opa-auth-token-file=/bootstrap/token, "--opa-url=http://127.0.0.1:8181/v1", --namespaces=default]
      volumes: [{name: bootstrap, emptyDir: {}}]
