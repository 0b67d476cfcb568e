package audit

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/shardkeeper/shardkeeper/internal/model/finding"
	"github.com/shardkeeper/shardkeeper/internal/model/object"
	"github.com/shardkeeper/shardkeeper/internal/policy"
)

// unexaminedTemplates returns a note for each kind whose Pod templates a constraint on Pods has not seen.
func unexaminedTemplates(constraints []*policy.Constraint, objects []*unstructured.Unstructured) (notes []finding.Problem) {
	counts := map[object.Kind]int{}
	for _, o := range objects {
		if policy.HasPodTemplate(o) {
			counts[object.Kind(o.GroupVersionKind())]++
		}
	}
	for kind, count := range counts {
		if !slices.ContainsFunc(constraints, func(c *policy.Constraint) bool { return c.MissesPodsOf(kind) }) {
			continue
		}
		fix := "add an ExpansionTemplate"
		if policy.IsBuiltinWorkload(kind) {
			fix = "give --expand-workloads"
		}
		notes = append(notes, finding.Note(finding.NotExpanded, finding.Kind("", kind.Kind), "constraints on Pods have not examined the Pod templates of these (%d); %s", count, fix))
	}
	return notes
}

// unmatchedInFiles judges the kinds that constraints name by Kubernetes' own, and by those in the files.
func unmatchedInFiles(constraints []*policy.Constraint, inFiles []object.Resource) (notes []finding.Problem) {
	scopes, builtin := object.BuiltinScopes(), map[string]bool{}
	var known []object.Resource
	for _, kind := range slices.SortedFunc(maps.Keys(scopes), compareKinds) {
		resource := object.GuessResource(object.Kind{Group: kind.Group, Kind: kind.Kind})
		resource.Namespaced, builtin[kind.Group] = scopes[kind], true
		known = append(known, resource)
	}
	known = append(known, inFiles...)
	// A CRD's group is a DNS name with a dot in it, so v1, core and apps/v1 have no kinds.
	knowsAll := func(group string) bool {
		return builtin[group] || (group != "*" && (!strings.Contains(group, ".") || len(validation.IsDNS1123Subdomain(group)) > 0))
	}
	for _, c := range constraints {
		notes = append(notes, c.UnmatchedKinds(known, knowsAll)...)
	}
	return notes
}

func compareKinds(a, b schema.GroupKind) int { return cmp.Compare(a.String(), b.String()) }
