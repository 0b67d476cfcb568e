package policy

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/shardkeeper/shardkeeper/internal/manifest"
	"github.com/shardkeeper/shardkeeper/internal/model/finding"
	"github.com/shardkeeper/shardkeeper/internal/model/object"
)

// Limits on the objects generated from one: Gatekeeper's on their depth, and ours on their number.
const (
	maxGenerations = 30
	maxChildren    = 1000
)

// maxParents bounds the kinds in spec.applyTo, where three short lists can name billions.
const maxParents = 1000

// expansion is an ExpansionTemplate.
type expansion struct {
	Name    string
	Parents []object.Kind
	Source  []string
	Child   object.Kind
	Action  string
}

// expansions has no cycles, and the same order in every process.
type expansions []expansion

// kindProduct names every combination of its groups, versions and kinds.
type kindProduct struct {
	Groups   []string `json:"groups"`
	Versions []string `json:"versions"`
	Kinds    []string `json:"kinds"`
}

func (p kindProduct) all() (kinds []object.Kind) {
	for _, group := range p.Groups {
		for _, version := range p.Versions {
			for _, kind := range p.Kinds {
				kinds = append(kinds, object.Kind{Group: group, Version: version, Kind: kind})
			}
		}
	}
	return kinds
}

func (s *Set) addExpansions(documents, mutators []manifest.Document, options Options) {
	if !options.EnableExpansion {
		documents = nil
	}
	var all expansions
	origins := map[string]manifest.Document{}
	for _, document := range documents {
		if e, err := newExpansion(document.Object); err != nil {
			s.addExpansionGap(finding.ExpansionInvalid, document, e.Child, fmt.Errorf("nothing is generated: %w", err))
		} else {
			all, origins[e.Name] = append(all, e), document
		}
	}
	slices.SortFunc(all, func(a, b expansion) int { return cmp.Compare(a.Name, b.Name) })
	for _, e := range all {
		if slices.ContainsFunc(append(all.descendants(e.Child), e.Child), e.appliesTo) {
			s.addExpansionGap(finding.ExpansionInvalid, origins[e.Name], e.Child, errors.New("nothing is generated: it is part of a cycle of ExpansionTemplates"))
		} else {
			s.expansions = append(s.expansions, e)
		}
	}
	if options.ExpandWorkloads {
		s.addWorkloadExpansions()
	}
	for _, mutator := range mutators {
		for _, e := range s.expansions {
			if mayMutate(mutator.Object, e.Child) {
				s.addExpansionGap(finding.MutatorNotApplied, mutator, e.Child, fmt.Errorf("mutators are not applied, so the %s objects that ExpansionTemplates generate are judged without its changes; "+
					"if it is not meant for them, set its spec.match.source to Original", e.Child.Kind))
			}
		}
	}
}

func newExpansion(source *unstructured.Unstructured) (expansion, error) {
	var spec struct {
		ApplyTo []kindProduct `json:"applyTo"`
		Source  string        `json:"templateSource"`
		Child   object.Kind   `json:"generatedGVK"`
		Action  string        `json:"enforcementAction"`
	}
	unknown, err := decode(source.Object["spec"], &spec)
	e := expansion{Name: source.GetName(), Source: strings.Split(spec.Source, "."), Child: spec.Child, Action: spec.Action}
	for _, product := range spec.ApplyTo {
		if len(e.Parents)+len(product.Groups)*len(product.Versions)*len(product.Kinds) > maxParents {
			return e, fmt.Errorf("spec.applyTo names more than the limit of %d kinds", maxParents)
		}
		e.Parents = append(e.Parents, product.all()...)
	}
	switch {
	case err != nil || unknown != nil:
		return e, fmt.Errorf("spec: %w", cmp.Or(err, unknown))
	case e.Name == "" || len(e.Name) > maxNameLength:
		return e, fmt.Errorf("metadata.name must have 1 to %d characters", maxNameLength)
	case len(e.Parents) == 0:
		return e, errors.New(`spec.applyTo needs groups, versions and kinds (the core group is "")`)
	case slices.ContainsFunc(e.Parents, func(k object.Kind) bool { return strings.Contains(k.String(), "*") }):
		return e, errors.New("spec.applyTo takes no wildcards")
	case spec.Source == "":
		return e, errors.New("spec.templateSource is missing")
	case e.Child.Version == "" || e.Child.Kind == "":
		return e, errors.New("spec.generatedGVK needs a version and a kind")
	}
	return e, oneOf("spec.enforcementAction", cmp.Or(e.Action, finding.Deny), finding.Deny, finding.DryRun, finding.Warn)
}

func (e expansion) appliesTo(kind object.Kind) bool { return slices.Contains(e.Parents, kind) }

// of returns those that apply to a kind.
func (all expansions) of(kind object.Kind) (found []*expansion) {
	for i := range all {
		if all[i].appliesTo(kind) {
			found = append(found, &all[i])
		}
	}
	return found
}

// descendants returns the kinds that are generated from one, at any depth.
func (all expansions) descendants(kind object.Kind) (kinds []object.Kind) {
	for next := 0; ; next++ {
		for _, e := range all.of(kind) {
			if !slices.Contains(kinds, e.Child) {
				kinds = append(kinds, e.Child)
			}
		}
		if next == len(kinds) {
			return kinds
		}
		kind = kinds[next]
	}
}

// relevantTo returns those that lead to a kind that can match.
func (all expansions) relevantTo(match Match) expansions {
	return slices.DeleteFunc(slices.Clone(all), func(e expansion) bool {
		return !slices.ContainsFunc(append(all.descendants(e.Child), e.Child), match.coversGenerated)
	})
}

// child is a generated object, or the reason why there is none.
type child struct {
	origin *expansion
	review *Review
	err    error
}

// expand returns the objects generated from a review's, at any depth. It keeps them
// in the review, which must only ever meet the constraints of one Set.
func (all expansions) expand(review *Review) []child {
	if review.children == nil && len(all) > 0 && !review.isAdmission {
		review.children = all.appendChildren([]child{}, review, 1)
	}
	return review.children
}

func (all expansions) appendChildren(children []child, parent *Review, generation int) []child {
	for _, e := range all.of(parent.kind()) {
		generated, err := e.generate(parent.object)
		if generation >= maxGenerations || len(children) >= maxChildren {
			err = fmt.Errorf("the limit of %d generations or %d objects is reached", maxGenerations, maxChildren)
		}
		if err != nil {
			children = append(children, child{origin: e, err: fmt.Errorf("no %s could be generated: %w", e.Child.Kind, err)})
			continue
		}
		review := NewReview(generated)
		review.Namespace, review.HideNamespace, review.Inventory, review.origin = parent.Namespace, parent.HideNamespace, parent.Inventory, e
		children = all.appendChildren(append(children, child{origin: e, review: review}), review, generation+1)
	}
	return children
}

func (e expansion) generate(parent *unstructured.Unstructured) (*unstructured.Unstructured, error) {
	fields, found, err := unstructured.NestedMap(parent.Object, e.Source...)
	if !found || err != nil {
		return nil, fmt.Errorf("%s %s has no map at %s", parent.GetKind(), parent.GetName(), strings.Join(e.Source, "."))
	}
	if fields["metadata"] == nil {
		fields["metadata"] = map[string]any{}
	}
	generated := &unstructured.Unstructured{Object: fields}
	generated.SetGroupVersionKind(schema.GroupVersionKind(e.Child))
	generated.SetName(strings.ToLower(parent.GetName() + "-" + e.Child.Kind))
	if parent.GetNamespace() != "" {
		generated.SetNamespace(parent.GetNamespace())
	}
	owner, owners := metav1.OwnerReference{APIVersion: parent.GetAPIVersion(), Kind: parent.GetKind(), Name: parent.GetName()}, generated.GetOwnerReferences()
	isOwner := func(o metav1.OwnerReference) bool {
		return o.APIVersion == owner.APIVersion && o.Kind == owner.Kind && o.Name == owner.Name
	}
	if owner.Name != "" && !slices.ContainsFunc(owners, isOwner) {
		generated.SetOwnerReferences(append(owners, owner))
	}
	return generated, nil
}
