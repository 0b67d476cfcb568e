package podsecurity

import (
	"encoding/json"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/pod-security-admission/api"

	"github.com/shardkeeper/shardkeeper/internal/model/fieldmask"
	"github.com/shardkeeper/shardkeeper/internal/model/object"
	"github.com/shardkeeper/shardkeeper/internal/policy/engine"
	"github.com/shardkeeper/shardkeeper/internal/policy/strict"
)

// podPath returns where a kind has the metadata and the spec of a Pod.
func podPath(kind schema.GroupKind) (path []string, hasPod bool) {
	switch kind {
	case schema.GroupKind{Kind: "Pod"}:
		return nil, true
	case schema.GroupKind{Kind: "PodTemplate"}:
		return []string{"template"}, true
	case schema.GroupKind{Group: "batch", Kind: "CronJob"}:
		return []string{"spec", "jobTemplate", "spec", "template"}, true
	case schema.GroupKind{Kind: "ReplicationController"}, schema.GroupKind{Group: "batch", Kind: "Job"},
		schema.GroupKind{Group: "apps", Kind: "ReplicaSet"}, schema.GroupKind{Group: "apps", Kind: "Deployment"},
		schema.GroupKind{Group: "apps", Kind: "StatefulSet"}, schema.GroupKind{Group: "apps", Kind: "DaemonSet"}:
		return []string{"spec", "template"}, true
	}
	return nil, false
}

// HasPod reports whether a kind is a Pod, or has a template for one.
func HasPod(kind schema.GroupKind) bool {
	_, hasPod := podPath(kind)
	return hasPod
}

// Reads lists the fields that the library's checks read. A test compares it with whole Pods, for each version of each check.
func (*Standard) Reads(kind object.Kind) engine.Reads {
	path, _ := podPath(kind.GroupKind())
	reads := engine.Reads{Results: &fieldmask.Mask{}, Passing: &fieldmask.Mask{}}
	for _, mask := range []*fieldmask.Mask{reads.Results, reads.Passing} {
		keep(mask.AddPath(engine.FieldNamespaceObject, "metadata", "labels"), api.EnforceLevelLabel, api.EnforceVersionLabel,
			api.WarnLevelLabel, api.WarnVersionLabel, api.AuditLevelLabel, api.AuditVersionLabel)
		pod := mask.AddPath(engine.FieldObject).AddPath(path...)
		keep(pod.AddPath("metadata"), "annotations")
		spec := pod.AddPath("spec")
		keep(spec, "hostNetwork", "hostPID", "hostIPC", "hostUsers", "os", "securityContext")
		for _, list := range []string{"containers", "initContainers", "ephemeralContainers"} {
			addContainer(spec.AddPath(list).AddItems())
		}
		// Of a volume's source, only the type counts. Its name is only in messages, and differs between the Pods of a workload.
		volume := spec.AddPath("volumes").AddItems()
		volume.AddItems()
		volume.AddPath("name").All = mask == reads.Results
		mask.Normalize()
	}
	return reads
}

func addContainer(container *fieldmask.Mask) {
	keep(container, "name", "securityContext")
	keep(container.AddPath("ports").AddItems(), "hostPort", "containerPort")
	for _, handler := range [][]string{
		{"livenessProbe"}, {"readinessProbe"}, {"startupProbe"}, {"lifecycle", "postStart"}, {"lifecycle", "preStop"},
	} {
		keep(container.AddPath(handler...).AddPath("httpGet"), "host")
		keep(container.AddPath(handler...).AddPath("tcpSocket"), "host")
	}
}

func keep(parent *fieldmask.Mask, names ...string) {
	for _, name := range names {
		parent.AddPath(name).All = true
	}
}

// podOf returns an object's Pod, or nil if it has none.
func podOf(input *engine.Input, reads *engine.Reads) (*corev1.PodTemplateSpec, error) {
	path, _ := podPath(input.Metadata[0].Kind)
	value, _, err := unstructured.NestedFieldNoCopy(input.Object.Object, path...)
	if value == nil {
		return nil, err
	}
	if reads != nil {
		// Another policy's mask may have emptied a string such as a quantity, which would then fail to decode.
		mask := reads.Results.Field(engine.FieldObject)
		for _, name := range path {
			mask = mask.Field(name)
		}
		encoded, _ := json.Marshal(value)
		value = json.RawMessage(mask.AppendPruned(nil, encoded))
	}
	pod := &corev1.PodTemplateSpec{}
	if _, err := strict.Decode(value, pod); err != nil {
		return nil, err
	}
	setDefaults(&pod.Spec, len(path) == 0)
	return pod, nil
}

// setDefaults adds those of the API server's defaults that a check reads. Only an object from a file lacks them.
func setDefaults(spec *corev1.PodSpec, isPod bool) {
	for i := range spec.Volumes {
		if spec.Volumes[i].VolumeSource == (corev1.VolumeSource{}) {
			spec.Volumes[i].EmptyDir = &corev1.EmptyDirVolumeSource{}
		}
	}
	if !isPod || !spec.HostNetwork {
		return
	}
	for _, containers := range [][]corev1.Container{spec.InitContainers, spec.Containers} {
		for _, container := range containers {
			for i, port := range container.Ports {
				if port.HostPort == 0 {
					container.Ports[i].HostPort = port.ContainerPort
				}
			}
		}
	}
}
