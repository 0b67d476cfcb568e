package expansion

import (
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/shardkeeper/shardkeeper/internal/model/object"
)

// workloadTemplateName appears in the messages of the findings that --expand-workloads adds.
const workloadTemplateName = "expand-workloads"

// PodKind returns the kind that workloads generate.
func PodKind() object.Kind { return object.Kind{Version: "v1", Kind: "Pod"} }

// workloadTemplates has a Template for each built-in kind with a Pod template.
// Kinds that other workloads create come first, so that WithWorkloads sees when their parents already lead to Pods.
func workloadTemplates() (ts Templates) {
	add := func(source string, groups, versions []string, kinds ...string) {
		for _, kind := range (KindProduct{Groups: groups, Versions: versions, Kinds: kinds}).All() {
			ts = append(ts, Template{
				Name: workloadTemplateName, Parents: []object.Kind{kind}, Source: strings.Split(source, "."), Child: PodKind(),
			})
		}
	}
	v1, withBetas := []string{"v1"}, []string{"v1", "v1beta1", "v1beta2"}
	add("spec.template", []string{"batch"}, v1, "Job")
	add("spec.template", []string{"apps", "extensions"}, withBetas, "ReplicaSet", "Deployment", "StatefulSet", "DaemonSet")
	add("spec.jobTemplate.spec.template", []string{"batch"}, withBetas, "CronJob")
	add("spec.template", []string{""}, v1, "ReplicationController")
	add("template", []string{""}, v1, "PodTemplate")
	return ts
}

// WithWorkloads adds templates that generate Pods from the built-in workloads.
// It skips the kinds that already generate Pods, and those that would close a cycle.
func (ts Templates) WithWorkloads() Templates {
	for _, t := range workloadTemplates() {
		parent := t.Parents[0]
		if !slices.Contains(ts.Descendants(parent), PodKind()) && !slices.Contains(ts.Descendants(PodKind()), parent) {
			ts = append(ts, t)
		}
	}
	return ts
}

// IsBuiltinWorkload reports whether WithWorkloads has a template for a kind.
func IsBuiltinWorkload(kind object.Kind) bool { return len(workloadTemplates().For(kind)) > 0 }

// HasPodTemplate reports whether an object has the spec of a Pod anywhere within it.
func HasPodTemplate(o *unstructured.Unstructured) bool {
	return slices.ContainsFunc(slices.Collect(maps.Values(o.Object)), containsPodSpec)
}

func containsPodSpec(value any) bool {
	switch value := value.(type) {
	case []any:
		return slices.ContainsFunc(value, containsPodSpec)
	case map[string]any:
		containers, _, _ := unstructured.NestedFieldNoCopy(value, "spec", "containers")
		if _, isList := containers.([]any); isList {
			return true
		}
		for _, field := range value {
			if containsPodSpec(field) {
				return true
			}
		}
	}
	return false
}
