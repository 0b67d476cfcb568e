package apply

import (
	"encoding/base64"
	"maps"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// The defaults of built-in kinds are in the API server's own module, which is not meant to be imported. These are the ones
// of the kinds that manifests usually hold. A test compares them with what an API server stores.

// fill gives each object at a path the defaults that it lacks. An empty path is the parent itself.
func fill(parent fields, path string, defaults fields) {
	targets := []fields{parent}
	if path != "" {
		targets = all(parent, path)
	}
	for _, o := range targets {
		for name, value := range defaults {
			if number, isInt := value.(int); isInt {
				value = int64(number)
			}
			if o != nil && (o[name] == nil || o[name] == "") && value != nil {
				o[name] = runtime.DeepCopyJSONValue(value)
			}
		}
	}
}

func setBuiltinDefaults(kind schema.GroupKind, o fields) {
	spec := child(o, "spec")
	switch kind.String() {
	case "Pod":
		setPodDefaults(spec)
	case "PodTemplate":
		setPodSpecDefaults(child(o, "template", "spec"))
	case "Deployment.apps", "StatefulSet.apps", "DaemonSet.apps", "ReplicaSet.apps", "ReplicationController", "Job.batch":
		setWorkloadDefaults(kind.Kind, o)
		setPodSpecDefaults(child(spec, "template", "spec"))
	case "CronJob.batch":
		fill(spec, "", fields{"concurrencyPolicy": "Allow", "suspend": false, "successfulJobsHistoryLimit": 3, "failedJobsHistoryLimit": 1})
		setPodSpecDefaults(child(spec, "jobTemplate", "spec", "template", "spec"))
	case "Service":
		setServiceDefaults(spec)
	case "Namespace":
		ensure(o, "metadata", "labels")[corev1.LabelMetadataName] = child(o, "metadata")["name"]
		fill(spec, "", fields{"finalizers": []any{"kubernetes"}})
	case "Secret":
		fill(o, "", fields{"type": "Opaque"})
	case "PersistentVolumeClaim":
		fill(spec, "", fields{"volumeMode": "Filesystem"})
	case "PersistentVolume":
		fill(spec, "", fields{"volumeMode": "Filesystem", "persistentVolumeReclaimPolicy": "Retain"})
		fill(spec, "hostPath", fields{"type": ""})
	case "LimitRange":
		setLimitRangeDefaults(spec)
	case "Endpoints":
		fill(o, "subsets.ports", fields{"protocol": "TCP"})
	case "EndpointSlice.discovery.k8s.io":
		fill(o, "ports", fields{"name": "", "protocol": "TCP"})
	case "NetworkPolicy.networking.k8s.io":
		types := []any{"Ingress"}
		if spec["egress"] != nil {
			types = append(types, "Egress")
		}
		fill(spec, "", fields{"policyTypes": types})
		fill(spec, "ingress.ports", fields{"protocol": "TCP"})
		fill(spec, "egress.ports", fields{"protocol": "TCP"})
	case "IngressClass.networking.k8s.io":
		fill(spec, "parameters", fields{"scope": "Cluster"})
	case "RoleBinding.rbac.authorization.k8s.io", "ClusterRoleBinding.rbac.authorization.k8s.io":
		fill(o, "roleRef", fields{"apiGroup": kind.Group})
		for _, subject := range all(o, "subjects") {
			if subject["kind"] != "ServiceAccount" {
				fill(subject, "", fields{"apiGroup": kind.Group})
			}
		}
	case "HorizontalPodAutoscaler.autoscaling":
		setAutoscalerDefaults(o["apiVersion"] == "autoscaling/v1", spec)
	case "StorageClass.storage.k8s.io":
		fill(o, "", fields{"reclaimPolicy": "Delete", "volumeBindingMode": "Immediate"})
	case "PriorityClass.scheduling.k8s.io":
		fill(o, "", fields{"preemptionPolicy": "PreemptLowerPriority"})
	default:
		if kind.Group == "admissionregistration.k8s.io" {
			setAdmissionDefaults(kind.Kind, o)
		}
	}
}

func setWorkloadDefaults(kind string, o fields) {
	spec := child(o, "spec")
	rollingUpdate := func(field string, defaults fields) {
		strategy := ensure(spec, field)
		if fill(strategy, "", fields{"type": "RollingUpdate"}); strategy["type"] == "RollingUpdate" {
			fill(ensure(strategy, "rollingUpdate"), "", defaults)
		} else {
			delete(strategy, "rollingUpdate")
		}
	}
	switch kind {
	case "Deployment":
		fill(spec, "", fields{"replicas": 1, "revisionHistoryLimit": 10, "progressDeadlineSeconds": 600})
		rollingUpdate("strategy", fields{"maxSurge": "25%", "maxUnavailable": "25%"})
	case "DaemonSet":
		fill(spec, "", fields{"revisionHistoryLimit": 10})
		rollingUpdate("updateStrategy", fields{"maxSurge": 0, "maxUnavailable": 1})
	case "StatefulSet":
		fill(spec, "", fields{"replicas": 1, "revisionHistoryLimit": 10, "podManagementPolicy": "OrderedReady"})
		if strategy := child(spec, "updateStrategy"); strategy["type"] == nil || strategy["rollingUpdate"] != nil {
			rollingUpdate("updateStrategy", fields{"partition": 0})
		}
		fill(ensure(spec, "persistentVolumeClaimRetentionPolicy"), "", fields{"whenDeleted": "Retain", "whenScaled": "Retain"})
		fill(spec, "volumeClaimTemplates", fields{"apiVersion": "v1", "kind": "PersistentVolumeClaim"})
		fill(spec, "volumeClaimTemplates.spec", fields{"volumeMode": "Filesystem"})
		fill(spec, "volumeClaimTemplates.status", fields{"phase": "Pending"})
	case "Job":
		if spec["parallelism"] == nil {
			fill(spec, "", fields{"completions": 1})
		}
		if spec["backoffLimitPerIndex"] != nil {
			fill(spec, "", fields{"backoffLimit": 1<<31 - 1})
		}
		if spec["podFailurePolicy"] != nil {
			fill(spec, "", fields{"podReplacementPolicy": "Failed"})
		}
		fill(spec, "podFailurePolicy.rules.onPodConditions", fields{"status": "True"})
		fill(spec, "", fields{
			"parallelism": 1, "backoffLimit": 6, "completionMode": "NonIndexed", "suspend": false, "manualSelector": false,
			"podReplacementPolicy": "TerminatingOrFailed",
		})
		fill(o, "metadata", fields{"labels": child(spec, "template", "metadata")["labels"]})
	case "ReplicationController":
		labels := child(spec, "template", "metadata")["labels"]
		fill(spec, "", fields{"replicas": 1, "selector": labels})
		fill(o, "metadata", fields{"labels": labels})
	default:
		fill(spec, "", fields{"replicas": 1})
	}
}

// setPodDefaults has those that a Pod gets, and a template does not.
func setPodDefaults(spec fields) {
	setPodSpecDefaults(spec)
	fill(spec, "", fields{"enableServiceLinks": true})
	for _, container := range append(all(spec, "containers"), all(spec, "initContainers")...) {
		if limits := child(container, "resources", "limits"); limits != nil {
			fill(ensure(container, "resources", "requests"), "", limits)
		}
		for _, port := range all(container, "ports") {
			if spec["hostNetwork"] == true {
				fill(port, "", fields{"hostPort": port["containerPort"]})
			}
		}
	}
}

func setPodSpecDefaults(spec fields) {
	fill(spec, "", fields{"serviceAccountName": spec["serviceAccount"]})
	if name := spec["serviceAccountName"]; name != nil {
		spec["serviceAccount"] = name
	}
	fill(spec, "", fields{
		"dnsPolicy": "ClusterFirst", "restartPolicy": "Always", "schedulerName": "default-scheduler", "securityContext": fields{},
		"terminationGracePeriodSeconds": 30,
	})
	for _, container := range append(all(spec, "containers"), all(spec, "initContainers")...) {
		fill(container, "", fields{
			"imagePullPolicy": pullPolicy(container["image"]), "terminationMessagePath": "/dev/termination-log",
			"terminationMessagePolicy": "File",
		})
		fill(container, "ports", fields{"protocol": "TCP"})
		fill(container, "env.valueFrom.fieldRef", fields{"apiVersion": "v1"})
		for _, probe := range []string{"livenessProbe", "readinessProbe", "startupProbe"} {
			fill(container, probe, fields{"timeoutSeconds": 1, "periodSeconds": 10, "successThreshold": 1, "failureThreshold": 3})
			fill(container, probe+".grpc", fields{"service": ""})
		}
		for _, action := range []string{"livenessProbe", "readinessProbe", "startupProbe", "lifecycle.postStart", "lifecycle.preStop"} {
			fill(container, action+".httpGet", fields{"path": "/", "scheme": "HTTP"})
		}
	}
	for _, volume := range all(spec, "volumes") {
		if len(volume) == 1 {
			volume["emptyDir"] = fields{}
		} else if len(volume) > 2 && isEmpty(volume["emptyDir"]) {
			// The volume has got another source.
			delete(volume, "emptyDir")
		}
		for _, source := range []string{"secret", "configMap", "downwardAPI", "projected"} {
			fill(volume, source, fields{"defaultMode": 0o644})
		}
		fill(volume, "downwardAPI.items.fieldRef", fields{"apiVersion": "v1"})
		fill(volume, "projected.sources.downwardAPI.items.fieldRef", fields{"apiVersion": "v1"})
		fill(volume, "projected.sources.serviceAccountToken", fields{"expirationSeconds": 3600})
		fill(volume, "hostPath", fields{"type": ""})
		fill(volume, "ephemeral.volumeClaimTemplate.spec", fields{"volumeMode": "Filesystem"})
		fill(volume, "image", fields{"pullPolicy": pullPolicy(child(volume, "image")["reference"])})
	}
}

// pullPolicy is Always for the tag latest, and for an image with neither a tag nor a digest.
func pullPolicy(image any) string {
	text, _ := image.(string)
	name, digest, _ := strings.Cut(text, "@")
	_, tag, _ := strings.Cut(name[strings.LastIndex(name, "/")+1:], ":")
	if tag == "latest" || (text != "" && tag == "" && digest == "") {
		return "Always"
	}
	return "IfNotPresent"
}

func setServiceDefaults(spec fields) {
	fill(spec, "", fields{"type": "ClusterIP", "sessionAffinity": "None"})
	for _, port := range all(spec, "ports") {
		if isEmpty(port["targetPort"]) {
			port["targetPort"] = port["port"]
		}
		fill(port, "", fields{"protocol": "TCP"})
	}
	if spec["sessionAffinity"] == "ClientIP" {
		fill(ensure(spec, "sessionAffinityConfig", "clientIP"), "", fields{"timeoutSeconds": 10800})
	} else {
		delete(spec, "sessionAffinityConfig")
	}
	// A field that the type has no use for is dropped when the type changes.
	only := func(applies bool, name string, value any) {
		if fill(spec, "", fields{name: value}); !applies {
			delete(spec, name)
		}
	}
	hasNodePorts := spec["type"] == "NodePort" || spec["type"] == "LoadBalancer"
	only(spec["type"] != "ExternalName", "internalTrafficPolicy", "Cluster")
	only(spec["type"] == "LoadBalancer", "allocateLoadBalancerNodePorts", true)
	only(hasNodePorts || (spec["type"] == "ClusterIP" && spec["externalIPs"] != nil), "externalTrafficPolicy", "Cluster")
	for _, port := range all(spec, "ports") {
		if !hasNodePorts {
			delete(port, "nodePort")
		}
	}
}

func setLimitRangeDefaults(spec fields) {
	for _, limit := range all(spec, "limits") {
		for _, step := range [][2]string{{"default", "max"}, {"defaultRequest", "default"}, {"defaultRequest", "min"}} {
			if limit["type"] == "Container" {
				fill(ensure(limit, step[0]), "", child(limit, step[1]))
			}
		}
	}
}

func setAutoscalerDefaults(isV1 bool, spec fields) {
	if fill(spec, "", fields{"minReplicas": 1}); isV1 {
		return
	}
	target := fields{"type": "Utilization", "averageUtilization": int64(80)}
	fill(spec, "", fields{"metrics": []any{fields{"type": "Resource", "resource": fields{"name": "cpu", "target": target}}}})
	if behavior := child(spec, "behavior"); behavior != nil {
		policy := func(kind string, value int64) any {
			return fields{"type": kind, "value": value, "periodSeconds": int64(15)}
		}
		fill(ensure(behavior, "scaleUp"), "",
			fields{"selectPolicy": "Max", "stabilizationWindowSeconds": 0, "policies": []any{policy("Pods", 4), policy("Percent", 100)}})
		fill(ensure(behavior, "scaleDown"), "", fields{"selectPolicy": "Max", "policies": []any{policy("Percent", 100)}})
	}
}

func setAdmissionDefaults(kind string, o fields) {
	matching := fields{"matchPolicy": "Equivalent", "namespaceSelector": fields{}, "objectSelector": fields{}}
	for _, path := range []string{"spec.matchConstraints", "spec.matchResources"} {
		fill(o, path, matching)
		fill(o, path+".resourceRules", fields{"scope": "*"})
		fill(o, path+".excludeResourceRules", fields{"scope": "*"})
	}
	if strings.HasSuffix(kind, "Policy") {
		fill(o, "spec", fields{"failurePolicy": "Fail"})
	}
	webhook := fields{"failurePolicy": "Fail", "timeoutSeconds": 10}
	if maps.Copy(webhook, matching); kind == "MutatingWebhookConfiguration" {
		webhook["reinvocationPolicy"] = "Never"
	}
	fill(o, "webhooks", webhook)
	fill(o, "webhooks.rules", fields{"scope": "*"})
	fill(o, "webhooks.clientConfig.service", fields{"port": 443})
}

// encodeStringData moves a Secret's stringData into its data, which is all that is stored.
func encodeStringData(o *unstructured.Unstructured) {
	if o.GroupVersionKind().GroupKind() != (schema.GroupKind{Kind: "Secret"}) {
		return
	}
	texts := child(o.Object, "stringData")
	for name, value := range texts {
		if text, isText := value.(string); isText {
			ensure(o.Object, "data")[name] = base64.StdEncoding.EncodeToString([]byte(text))
			delete(texts, name)
		}
	}
}
