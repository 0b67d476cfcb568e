package policy

import (
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/shardkeeper/shardkeeper/internal/model/object"
)

// workloadExpansion is the name in the messages of findings that Options.ExpandWorkloads brings.
const workloadExpansion = "expand-workloads"

func podKind() object.Kind { return object.Kind{Version: "v1", Kind: "Pod"} }

// workloadExpansions has one for each of Kubernetes' own kinds with a Pod template. Those that others create come first.
func workloadExpansions() (all expansions) {
	old := []string{"v1", "v1beta1", "v1beta2"}
	for _, workloads := range []struct {
		kindProduct
		path string
	}{
		{kindProduct{[]string{"batch"}, []string{"v1"}, []string{"Job"}}, "spec.template"},
		{kindProduct{[]string{"apps", "extensions"}, old, []string{"ReplicaSet", "Deployment", "StatefulSet", "DaemonSet"}}, "spec.template"},
		{kindProduct{[]string{"batch"}, old, []string{"CronJob"}}, "spec.jobTemplate.spec.template"},
		{kindProduct{[]string{""}, []string{"v1"}, []string{"ReplicationController"}}, "spec.template"},
		{kindProduct{[]string{""}, []string{"v1"}, []string{"PodTemplate"}}, "template"},
	} {
		for _, kind := range workloads.all() {
			all = append(all, expansion{Name: workloadExpansion, Parents: []object.Kind{kind}, Source: strings.Split(workloads.path, "."), Child: podKind()})
		}
	}
	return all
}

// addWorkloadExpansions leaves out the kinds whose Pods an ExpansionTemplate generates already, and any cycle.
func (s *Set) addWorkloadExpansions() {
	for _, e := range workloadExpansions() {
		parent := e.Parents[0]
		if !slices.Contains(s.expansions.descendants(parent), podKind()) && !slices.Contains(s.expansions.descendants(podKind()), parent) {
			s.expansions = append(s.expansions, e)
		}
	}
}

// IsBuiltinWorkload reports whether Options.ExpandWorkloads applies to a kind.
func IsBuiltinWorkload(kind object.Kind) bool { return len(workloadExpansions().of(kind)) > 0 }

// HasPodTemplate reports whether an object has the spec of a Pod anywhere within it.
func HasPodTemplate(o *unstructured.Unstructured) bool {
	return slices.ContainsFunc(slices.Collect(maps.Values(o.Object)), holdsPodSpec)
}

func holdsPodSpec(value any) bool {
	switch value := value.(type) {
	case []any:
		return slices.ContainsFunc(value, holdsPodSpec)
	case map[string]any:
		containers, _, _ := unstructured.NestedFieldNoCopy(value, "spec", "containers")
		if _, isList := containers.([]any); isList {
			return true
		}
		for _, field := range value {
			if holdsPodSpec(field) {
				return true
			}
		}
	}
	return false
}

// MissesPodsOf reports whether the constraint is about Pods, and none is generated from objects of a kind.
func (c *Constraint) MissesPodsOf(kind object.Kind) bool {
	return c.Match.coversGenerated(podKind()) && !slices.Contains(c.expansions.descendants(kind), podKind())
}
