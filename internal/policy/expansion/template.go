// Package expansion implements Gatekeeper's ExpansionTemplates, which generate objects from others, such as a Pod from a
// Deployment. The number and depth of generated objects are bounded. Callers mutate and evaluate them.
package expansion

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/shardkeeper/shardkeeper/internal/model/finding"
	"github.com/shardkeeper/shardkeeper/internal/model/object"
	"github.com/shardkeeper/shardkeeper/internal/policy/strict"
)

// maxParents bounds the kinds in spec.applyTo, where three short lists can name billions.
const maxParents = 1000

// Template is an ExpansionTemplate. Its JSON is part of a constraint's version, so renaming a field causes a full audit.
type Template struct {
	Name    string
	Parents []object.Kind
	// Source is the path of the generated object within its parent.
	Source []string
	Child  object.Kind
	// Action replaces the constraint's enforcement action, unless it is empty.
	Action string
}

// KindProduct names every combination of its groups, versions and kinds.
type KindProduct struct {
	Groups   []string `json:"groups"`
	Versions []string `json:"versions"`
	Kinds    []string `json:"kinds"`
}

// All lists the combinations.
func (p KindProduct) All() (kinds []object.Kind) {
	for _, group := range p.Groups {
		for _, version := range p.Versions {
			for _, kind := range p.Kinds {
				kinds = append(kinds, object.Kind{Group: group, Version: version, Kind: kind})
			}
		}
	}
	return kinds
}

// Parse reads an ExpansionTemplate. Even with an error, Child is set as far as it could be read.
func Parse(source *unstructured.Unstructured) (Template, error) {
	var spec struct {
		ApplyTo []KindProduct `json:"applyTo"`
		Source  string        `json:"templateSource"`
		Child   object.Kind   `json:"generatedGVK"`
		Action  string        `json:"enforcementAction"`
	}
	unknown, err := strict.Decode(source.Object["spec"], &spec)
	t := Template{Name: source.GetName(), Source: strings.Split(spec.Source, "."), Child: spec.Child, Action: spec.Action}
	for _, product := range spec.ApplyTo {
		if len(t.Parents)+len(product.Groups)*len(product.Versions)*len(product.Kinds) > maxParents {
			return t, fmt.Errorf("spec.applyTo names more than the limit of %d kinds", maxParents)
		}
		t.Parents = append(t.Parents, product.All()...)
	}
	switch {
	case err != nil || unknown != nil:
		return t, fmt.Errorf("spec: %w", cmp.Or(err, unknown))
	case t.Name == "" || len(t.Name) > validation.DNS1123LabelMaxLength:
		return t, fmt.Errorf("metadata.name must have 1 to %d characters", validation.DNS1123LabelMaxLength)
	case len(t.Parents) == 0:
		return t, errors.New(`spec.applyTo needs groups, versions and kinds (the core group is "")`)
	case slices.ContainsFunc(t.Parents, func(k object.Kind) bool { return strings.Contains(k.String(), "*") }):
		return t, errors.New("spec.applyTo takes no wildcards")
	case spec.Source == "":
		return t, errors.New("spec.templateSource is missing")
	case t.Child.Version == "" || t.Child.Kind == "":
		return t, errors.New("spec.generatedGVK needs a version and a kind")
	}
	return t, strict.OneOf("spec.enforcementAction", cmp.Or(t.Action, finding.Deny), finding.Deny, finding.DryRun, finding.Warn)
}

// AppliesTo reports whether the template generates objects from those of a kind.
func (t Template) AppliesTo(kind object.Kind) bool { return slices.Contains(t.Parents, kind) }

// Templates is the graph of which kinds generate which.
type Templates []Template

// For returns the templates that apply to a kind.
func (ts Templates) For(kind object.Kind) (found []*Template) {
	for i := range ts {
		if ts[i].AppliesTo(kind) {
			found = append(found, &ts[i])
		}
	}
	return found
}

// Descendants returns the kinds that are generated from a kind, at any depth.
func (ts Templates) Descendants(kind object.Kind) (kinds []object.Kind) {
	for next := 0; ; next++ {
		for _, t := range ts.For(kind) {
			if !slices.Contains(kinds, t.Child) {
				kinds = append(kinds, t.Child)
			}
		}
		if next == len(kinds) {
			return kinds
		}
		kind = kinds[next]
	}
}

// LeadsTo reports whether a kind, or any of its descendants, is wanted.
func (ts Templates) LeadsTo(kind object.Kind, wanted func(object.Kind) bool) bool {
	return wanted(kind) || slices.ContainsFunc(ts.Descendants(kind), wanted)
}

// LeadingTo returns the templates that help to generate a wanted kind.
func (ts Templates) LeadingTo(wanted func(object.Kind) bool) Templates {
	return slices.DeleteFunc(slices.Clone(ts), func(t Template) bool { return !ts.LeadsTo(t.Child, wanted) })
}
