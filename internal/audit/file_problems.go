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
	"github.com/shardkeeper/shardkeeper/internal/policy/expansion"
)

// missingNamespaces returns a problem for each constraint that reads Namespaces which the files lack.
// It is a gap if a verdict is known to depend on such a Namespace, and otherwise a note.
func (a *auditor) missingNamespaces(constraints []*policy.Constraint, objects []*unstructured.Unstructured) (problems []finding.Problem) {
	for _, c := range constraints {
		if !c.Needs.Namespace {
			continue
		}
		example, report := "", finding.Note
		for _, o := range objects {
			kind, name := o.GroupVersionKind().GroupKind(), o.GetNamespace()
			if name == "" || a.data.namespaces[name] != nil || !c.CanMatch(resourceOf(o)) ||
				(!c.Native && a.set.AuditExcluded.MatchNamespaceOf(kind, object.Key{Namespace: name})) {
				continue
			}
			if !c.Needs.NamespaceOptional && (c.Needs.MentionsNamespace || c.NeedsNamespaceToMatch(policy.NewReview(o))) {
				example, report = name, finding.Gap
				break
			}
			example = cmp.Or(example, name)
		}
		if example != "" {
			problems = append(problems,
				report(finding.NamespaceMissing, c.Subject(), "it reads Namespace objects, and the files lack some, such as %s", example))
		}
	}
	return problems
}

// unexaminedTemplates returns a note for each kind that has Pod templates which a constraint on Pods does not see.
func unexaminedTemplates(constraints []*policy.Constraint, objects []*unstructured.Unstructured) (notes []finding.Problem) {
	byKind := map[object.Kind][]*unstructured.Unstructured{}
	for _, o := range objects {
		kind := object.Kind(o.GroupVersionKind())
		byKind[kind] = append(byKind[kind], o)
	}
	for kind, ofKind := range byKind {
		// The constraints come first, because looking for a Pod template walks the whole object.
		byConstraint := slices.ContainsFunc(constraints, func(c *policy.Constraint) bool { return c.MissesPodsOf(kind) })
		byBinding := slices.ContainsFunc(constraints, func(c *policy.Constraint) bool { return c.AdmitsOnlyPodsOf(kind) })
		if !byConstraint && !byBinding {
			continue
		}
		count := len(slices.DeleteFunc(ofKind, func(o *unstructured.Unstructured) bool { return !expansion.HasPodTemplate(o) }))
		if count == 0 {
			continue
		}
		fix := "add an ExpansionTemplate"
		if expansion.IsBuiltinWorkload(kind) {
			fix = "give --expand-workloads"
		}
		note := func(who, advice string) {
			notes = append(notes, finding.Note(finding.NotExpanded, finding.Kind("", kind.Kind),
				"%s on Pods have not examined the Pod templates of these (%d); %s", who, count, advice))
		}
		if byConstraint {
			note("constraints", fix)
		}
		if byBinding {
			note("admission policies", "they see no generated Pod, so only a policy that matches this kind can")
		}
	}
	return notes
}

// unmatchedInFiles returns a note for each kind that a constraint names, and that is neither built in nor in the files.
func unmatchedInFiles(constraints []*policy.Constraint, inFiles []object.Resource) (notes []finding.Problem) {
	scopes, builtin := object.BuiltinScopes(), map[string]bool{}
	var known []object.Resource
	for _, kind := range slices.SortedFunc(maps.Keys(scopes), compareKinds) {
		resource := object.GuessResource(object.Kind{Group: kind.Group, Kind: kind.Kind})
		resource.Namespaced = scopes[kind]
		builtin[kind.Group] = true
		known = append(known, resource)
	}
	known = append(known, inFiles...)
	// A CRD's group is a DNS name with a dot in it, so a mistaken group such as v1, core or apps/v1 is known to have no kinds.
	knowsAll := func(group string) bool {
		return builtin[group] || (group != "*" && (!strings.Contains(group, ".") || len(validation.IsDNS1123Subdomain(group)) > 0))
	}
	for _, c := range constraints {
		notes = append(notes, c.UnmatchedKinds(known, knowsAll)...)
	}
	return notes
}

func compareKinds(a, b schema.GroupKind) int { return cmp.Compare(a.String(), b.String()) }
