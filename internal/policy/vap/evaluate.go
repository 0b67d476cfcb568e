package vap

import (
	"context"
	"encoding/json"

	"github.com/shardkeeper/shardkeeper/internal/model/fieldmask"
	"github.com/shardkeeper/shardkeeper/internal/model/object"
	"github.com/shardkeeper/shardkeeper/internal/policy/cel"
	"github.com/shardkeeper/shardkeeper/internal/policy/engine"
	"github.com/shardkeeper/shardkeeper/internal/policy/inventory"
	"github.com/shardkeeper/shardkeeper/internal/policy/lookup"
)

// Needs implements engine.Evaluator.
func (b *Binding) Needs() engine.Needs { return b.needs }

// Reads implements engine.Evaluator.
func (b *Binding) Reads(kind object.Kind) engine.Reads {
	reads := b.compiled.program.Reads
	if kind == object.NamespaceKind() && reads.Results.Field(engine.FieldNamespace) != nil {
		// The request.namespace of a Namespace is its name.
		withName := &fieldmask.Mask{}
		withName.Merge(reads.Results)
		withName.AddPath(engine.FieldName).All = true
		reads.Results, reads.Passing = withName.Normalize(), withName
	}
	return reads
}

// request is what the API server would work out for an object before it runs the policy's code.
type request struct {
	target
	key object.Key
	// converted is the object at the matched version, if that is not the audited one.
	converted *lookup.Object
	// parameters has an entry for each evaluation. err is a mistake in the configuration.
	parameters []*lookup.Object
	err        error
	read       []inventory.Path
}

func (b *Binding) requestFor(input *engine.Input) request {
	meta := input.Metadata[0]
	r := request{key: meta.Key}
	if meta.IsNamespace() {
		r.key.Namespace = meta.Name
	}
	if r.target, _ = b.targetOf(input); r.needsConversion() {
		r.read = []inventory.Path{inventory.PathTo(r.matched.Kind, meta.Key)}
		// In a cluster, the object has only just been created, and its other version is on its way. For files, see Problems.
		if r.converted = input.Lookups.Get(r.matched.Kind, meta.Key); r.converted == nil || b.environment.Files {
			return r
		}
	}
	var read []inventory.Path
	r.parameters, read, r.err = b.parameters.find(input.Lookups, r.key.Namespace)
	r.read = append(r.read, read...)
	return r
}

// LookUp implements engine.LookupPolicy.
func (b *Binding) LookUp(input *engine.Input) (digest []byte, read []inventory.Path) {
	r := b.requestFor(input)
	digest = append(digest, r.matched.Version...)
	for _, o := range append(r.parameters, r.converted) {
		if digest = append(digest, ' '); o != nil {
			digest = append(digest, o.Digest...)
		}
	}
	if r.err != nil {
		digest = append(digest, r.err.Error()...)
	}
	return digest, r.read
}

// Evaluate implements engine.Evaluator.
func (b *Binding) Evaluate(ctx context.Context, input *engine.Input, _ *engine.Reads) (result engine.Result) {
	r := b.requestFor(input)
	if r.err != nil && !b.compiled.ignoresErrors() {
		result.Violations = []engine.Violation{{Message: r.err.Error(), Details: b.details(nil), Error: true}}
	}
	if len(r.parameters) == 0 {
		return result
	}
	o := input.Object
	if r.converted != nil {
		o = r.converted.Content
	}
	create := cel.NewCreate(cel.CreateAttributes(r.audited, r.key), r.matched, o, input.VisibleNamespace())
	for _, parameter := range r.parameters {
		one := b.compiled.program.Validate(ctx, create, parameter)
		for _, violation := range one.Violations {
			violation.Details = b.details(parameter)
			result.Violations = append(result.Violations, violation)
		}
		result.NotPassed, result.OverBudget = result.NotPassed || one.NotPassed, result.OverBudget || one.OverBudget
		if result.Aborted = one.Aborted; result.Aborted {
			break
		}
	}
	return result
}

func (b *Binding) details(parameter *lookup.Object) string {
	details := struct {
		Parameter string `json:"parameter,omitempty"`
		Policy    string `json:"policy"`
	}{Policy: b.compiled.name}
	if parameter != nil {
		details.Parameter = parameter.String()
	}
	encoded, _ := json.Marshal(details)
	return string(encoded)
}
