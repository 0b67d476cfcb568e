package mutation

import (
	"cmp"
	"fmt"
	"math"
	"reflect"
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/shardkeeper/shardkeeper/internal/model/object"
	"github.com/shardkeeper/shardkeeper/internal/policy/engine"
)

// Pipeline is the mutators to apply, in order. The zero value changes nothing. Its JSON changes whenever its effect might.
type Pipeline struct {
	Mutators []*Mutator
	// Rounds is how often they may be applied before an object must have stopped changing.
	Rounds int
}

// NewPipeline orders mutators by kind and name. valid counts all valid mutators, even those that are not applied,
// because Gatekeeper allows one round more than that.
func NewPipeline(mutators []*Mutator, valid int) Pipeline {
	byID := func(a, b *Mutator) int { return cmp.Or(cmp.Compare(a.Kind, b.Kind), cmp.Compare(a.Name, b.Name)) }
	return Pipeline{Mutators: slices.SortedFunc(slices.Values(mutators), byID), Rounds: valid + 1}
}

// For returns the part of the Pipeline that can change objects of some kinds.
func (p Pipeline) For(kinds ...object.Kind) Pipeline {
	p.Mutators = slices.DeleteFunc(slices.Clone(p.Mutators), func(m *Mutator) bool { return !slices.ContainsFunc(kinds, m.Covers) })
	return p
}

// NeedsNamespace reports whether Mutate may read its Namespace.
func (p Pipeline) NeedsNamespace() bool {
	return slices.ContainsFunc(p.Mutators, func(m *Mutator) bool { return m.matcher.NeedsNamespace() })
}

// Mutate changes a generated object in place, and leaves it unusable if it fails. namespace is nil if the object
// has none, or none is known. readNamespace reports whether the outcome depends on it.
func (p Pipeline) Mutate(o *unstructured.Unstructured, namespace *engine.Namespace) (readNamespace bool, err error) {
	r := run{object: o, input: engine.Input{Namespace: namespace, Generated: true}, work: maxWork}
	mutators := p.For(object.Kind(o.GroupVersionKind())).Mutators
	if len(mutators) == 0 {
		return false, nil
	}
	for range p.Rounds {
		if changed, err := r.applyAll(mutators); err != nil || !changed {
			return r.readNamespace, err
		}
	}
	return r.readNamespace, fmt.Errorf("the mutators do not converge: it still changes after %d rounds", p.Rounds)
}

// run is the state of one call of Mutate.
type run struct {
	object        *unstructured.Unstructured
	input         engine.Input
	work          budget
	readNamespace bool
}

// applyAll is one round. Each mutator is matched against the labels that the earlier ones have left.
func (r *run) applyAll(mutators []*Mutator) (changed bool, err error) {
	var before any
	for _, m := range mutators {
		if r.input.Metadata == nil {
			r.input.Metadata = []engine.Metadata{engine.MetadataOf(r.object)}
		}
		r.work.spend(1)
		matched, readNamespace, err := m.matcher.Matches(&r.input)
		r.readNamespace = r.readNamespace || readNamespace
		if err != nil {
			return false, fmt.Errorf("%s has a namespaceSelector, and the Namespace %s is missing", m, r.object.GetNamespace())
		}
		if !matched {
			continue
		}
		if before == nil {
			before = r.work.clone(r.object.Object)
		}
		w := walk{Mutator: m, edit: m.change(r.object, &r.work), work: &r.work}
		reached, err := w.visitField(r.object.Object, 0)
		switch {
		case r.work < 0:
			return false, fmt.Errorf("the mutators have reached the limit of %d values visited or copied, at %s", maxWork, m)
		case err != nil:
			return false, fmt.Errorf("%s cannot be applied: %w", m, err)
		case reached && m.Kind == assignMetadata:
			r.input.Metadata = nil
		}
	}
	return before != nil && !reflect.DeepEqual(before, r.object.Object), nil
}

// Normalize turns a mutated value, in place, into what its JSON would decode to. Gatekeeper does that before it evaluates
// an object, but not before it generates others from it. Whole numbers become integers again.
func Normalize(value any) any {
	switch value := value.(type) {
	case float64:
		if value == math.Trunc(value) && math.Abs(value) < math.MaxInt64 {
			return int64(value)
		}
	case map[string]any:
		for name, field := range value {
			value[name] = Normalize(field)
		}
	case []any:
		if value == nil {
			return nil
		}
		for i, element := range value {
			value[i] = Normalize(element)
		}
	}
	return value
}
