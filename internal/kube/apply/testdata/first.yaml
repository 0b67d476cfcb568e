# The test applies this file, then drift.yaml as another manager, and then second.yaml. TAG makes the names unique.
apiVersion: v1
kind: Namespace
metadata: {name: TAG, labels: {tier: gold, dropped: x}}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: web, namespace: TAG, labels: {dropped: x}}
spec:
  revisionHistoryLimit: 2
  selector: {matchLabels: {app: web}}
  template:
    metadata: {labels: {app: web, dropped: x}}
    spec:
      hostNetwork: false
      hostPID: true
      nodeSelector: {disk: ssd, zone: a}
      tolerations: [{key: a, operator: Exists}, {key: b, operator: Exists}]
      initContainers: [{name: init, image: "registry.example:5000/init"}]
      containers:
        - name: web
          image: web:latest
          args: [a, b]
          ports: [{containerPort: 80}, {containerPort: 53, protocol: UDP}]
          env: [{name: A, value: a}, {name: B, valueFrom: {fieldRef: {fieldPath: metadata.name}}}]
          resources: {limits: {cpu: 0.5, memory: 1024Mi}}
          securityContext: {privileged: true}
          livenessProbe: {httpGet: {port: 80}}
          readinessProbe: {grpc: {port: 81}, periodSeconds: 3}
          lifecycle: {preStop: {httpGet: {port: 80}}}
        - {name: dropped, image: "dropped@sha256:0000000000000000000000000000000000000000000000000000000000000000"}
      volumes:
        - {name: a, configMap: {name: a}}
        - {name: b, hostPath: {path: /b}}
        - {name: c, projected: {sources: [{serviceAccountToken: {path: t}}]}}
        - {name: d}
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: db, namespace: TAG}
spec:
  selector: {matchLabels: {app: db}}
  template: {metadata: {labels: {app: db}}, spec: {serviceAccountName: db, containers: [{name: db, image: "db:1"}]}}
  volumeClaimTemplates: [{metadata: {name: data}, spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}]
---
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: agent, namespace: TAG}
spec:
  selector: {matchLabels: {app: agent}}
  template: {metadata: {labels: {app: agent}}, spec: {containers: [{name: agent, image: agent}]}}
---
apiVersion: batch/v1
kind: Job
metadata: {name: once, namespace: TAG, labels: {app: once}}
spec: {template: {spec: {restartPolicy: Never, containers: [{name: once, image: "once:1"}]}}}
---
apiVersion: batch/v1
kind: CronJob
metadata: {name: nightly, namespace: TAG}
spec:
  schedule: "0 0 * * *"
  suspend: true
  jobTemplate: {spec: {template: {spec: {restartPolicy: Never, containers: [{name: job, image: "job:1"}]}}}}
---
apiVersion: v1
kind: Pod
metadata: {name: solo, namespace: TAG}
spec: {hostNetwork: true, containers: [{name: solo, image: "solo:1", ports: [{containerPort: 80}], resources: {limits: {cpu: 1}}}]}
---
apiVersion: v1
kind: Service
metadata: {name: web, namespace: TAG}
spec: {type: LoadBalancer, sessionAffinity: ClientIP, selector: {app: web, track: old}, ports: [{name: a, port: 80}, {name: b, port: 81}]}
---
apiVersion: v1
kind: Secret
metadata: {name: token, namespace: TAG}
stringData: {a: b}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: settings, namespace: TAG, labels: {dropped: x}, finalizers: [example.com/a]}
data: {a: b, dropped: x}
---
apiVersion: v1
kind: LimitRange
metadata: {name: limits, namespace: TAG}
spec: {limits: [{type: Container, max: {cpu: 2}, min: {memory: 1Mi}}]}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: web, namespace: TAG}
spec: {podSelector: {}, egress: [{ports: [{port: 53}]}]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: view, namespace: TAG}
roleRef: {kind: ClusterRole, name: view}
subjects: [{kind: User, name: a}, {kind: ServiceAccount, name: b}]
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata: {name: web, namespace: TAG}
spec: {maxReplicas: 3, scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: web}, behavior: {scaleDown: {selectPolicy: Min}}}
---
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata: {name: TAG}
provisioner: example.com/disk
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: TAG}
spec:
  matchConstraints: {resourceRules: [{apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}]}
  validations: [{expression: "true"}]
---
apiVersion: example.com/v1
kind: Widget
metadata: {name: one, namespace: TAG}
spec: {size: 7, dropped: x, parts: [{name: a}], resources: [{name: a}, {name: b}]}
---
# second.yaml drops whole maps and lists of this, to which others have added.
apiVersion: apps/v1
kind: ReplicaSet
metadata: {name: trimmed, namespace: TAG, labels: {dropped: x}, annotations: {dropped: x}}
spec:
  selector: {matchLabels: {app: trimmed}}
  template:
    metadata: {labels: {app: trimmed}, annotations: {dropped: x}}
    spec:
      securityContext: {runAsUser: 1}
      containers:
        - {name: a, image: "a:1", resources: {requests: {cpu: 1}}, env: [{name: A, value: a}]}
        - {name: b, image: "b:1"}
---
apiVersion: v1
kind: Namespace
metadata: {name: TAG-trimmed, labels: {dropped: x}, annotations: {kept: x}}
---
apiVersion: v1
kind: Namespace
metadata: {name: TAG-bare}
