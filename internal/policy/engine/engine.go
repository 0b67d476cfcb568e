// Package engine defines Policy, which is a Matcher and an Evaluator, and the values that cross it. Rego and CEL
// each implement Evaluator. A language with its own matching rules implements Matcher too.
//
// A language only matches and evaluates one object. Package policy adds the rest for all languages alike:
// time and memory limits, the verdict cache, generated objects and enforcement actions.
package engine

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/open-policy-agent/opa/v1/ast"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/shardkeeper/shardkeeper/internal/model/fieldmask"
	"github.com/shardkeeper/shardkeeper/internal/model/object"
	"github.com/shardkeeper/shardkeeper/internal/policy/inventory"
)

// Policy is one rule with its parameters, in any language. It must be safe for concurrent use.
// It has two halves because Gatekeeper's Rego and CEL share one Matcher.
type Policy interface {
	Matcher
	Evaluator
}

// Matcher selects the objects that a policy applies to. The Covers methods may return false only if no such object matches.
type Matcher interface {
	CoversGroup(group string) bool
	CoversKind(kind schema.GroupKind, namespaced bool) bool
	// CoversNamespace takes an empty name for cluster-scoped objects.
	CoversNamespace(name string) bool
	// CoversSource is asked about generated objects, or about all others.
	CoversSource(generated bool) bool
	// NeedsNamespace reports whether Matches may read Input.Namespace.
	NeedsNamespace() bool
	// Matches reads only metadata. readNamespace reports whether the answer depends on Input.Namespace.
	Matches(input *Input) (matched, readNamespace bool, err error)
	// Mismatches tells users why Matches is false, without an error, for an audited object. It is not called otherwise.
	Mismatches(input *Input) []string
}

// Evaluator gives a policy's verdict on the objects that match.
type Evaluator interface {
	Needs() Needs
	// Reads returns the fields that an audit of a kind reads. The zero kind stands for any kind.
	Reads(kind object.Kind) Reads
	// Evaluate must return soon after ctx ends. Unless reads is nil, it may ignore the fields outside it and use its joins.
	Evaluate(ctx context.Context, input *Input, reads *Reads) Result
}

// LookupPolicy is a Policy that reads Input.Lookups.
type LookupPolicy interface {
	// LookUp returns a digest of all that Evaluate would find there, and the paths at which it would look.
	LookUp(input *Input) (digest []byte, read []inventory.Path)
}

// Needs lists what a policy may read besides the object itself.
type Needs struct {
	Namespace bool
	// MentionsNamespace means that the code names namespaceObject. Namespace alone may be only a cautious guess.
	MentionsNamespace bool
	// NamespaceOptional means that the verdict is of use even if the Namespace is unknown, as it may be in an audit of files.
	NamespaceOptional bool
	// Lookups holds the fields that are read of each resource in Input.Lookups.
	Lookups map[object.Resource]*fieldmask.Mask
	// Inventory has one pattern for each distinct reference to data.inventory.
	Inventory []inventory.KindPattern
	// Declared is the template's requires-sync-data annotation. Each entry is a list of alternatives.
	Declared [][]object.Kind
	// Nondeterministic means that the code reads the clock, the network or a random source.
	Nondeterministic bool
	// ExternalData means that the code calls external_data. That alone does not make it Nondeterministic.
	ExternalData bool
	// OnlyParameters means that the code reads nothing of its constraint but spec.parameters.
	OnlyParameters bool
	// DependsOnKind means that Evaluator.Reads may differ between kinds.
	DependsOnKind bool
}

// LooksUp reports whether the policy can read objects of a kind from Input.Lookups.
func (n Needs) LooksUp(kind object.Kind) bool {
	for resource := range n.Lookups {
		if resource.Kind == kind {
			return true
		}
	}
	return false
}

// ReadsObjectsOf reports whether a verdict can depend on the objects of a resource, in the inventory or in Input.Lookups.
func (n Needs) ReadsObjectsOf(resource object.Resource) bool {
	return n.ReadsInventoryOf(resource) || n.LooksUp(resource.Kind)
}

// ReadsInventoryOf reports whether the code can read objects of a resource from the inventory.
func (n Needs) ReadsInventoryOf(resource object.Resource) bool {
	return slices.ContainsFunc(n.Inventory, func(p inventory.KindPattern) bool { return p.Matches(resource) })
}

// Reads lists the fields that a policy reads in an audit. A mask that is too wide costs time; one that is
// too narrow gives wrong verdicts. Results and Passing are masks of Input.Fields.
type Reads struct {
	// Results has every field that can change the Result.
	Results *fieldmask.Mask
	// Passing has the fields that decide whether an object passes. It omits those that only messages show.
	Passing *fieldmask.Mask
	// Inventory is rooted at data.inventory. It is nil if the policy does not read the inventory.
	Inventory *fieldmask.Mask
	// Joins is either empty, or accounts for every read of the inventory.
	Joins []inventory.Join
	// FalseCalls holds the operators of the Rego calls that the parameters or the kind rule out, such as a test for an exemption
	// where none is configured. They need not be made.
	FalseCalls map[*ast.Term]bool
	// Obstacles tells users why a mask, the verdict cache or an index cannot be used.
	Obstacles []string
	// NeedsAdmission locates code that depends on the operation, the user or the old object, which an audit lacks.
	NeedsAdmission string
}

// ReadsEverything returns the Reads of code that cannot be analysed.
func ReadsEverything(why string) Reads {
	return Reads{
		Results: fieldmask.Everything(), Passing: fieldmask.Everything(), Inventory: fieldmask.Everything(),
		Obstacles: []string{"it counts as reading everything: " + why},
	}
}

// Result is the outcome of one evaluation.
type Result struct {
	Violations []Violation
	// Inventory has the paths in the inventory that the result depends on.
	Inventory []inventory.Path
	// NotPassed means that a check did not hold, though perhaps without a violation, as under CEL's failurePolicy Ignore.
	// The result then depends on Reads.Results, not just on Reads.Passing.
	NotPassed bool
	// Aborted means that the evaluation was stopped or has crashed, so the result must not be cached.
	Aborted bool
	// OverBudget means that it has exceeded a limit or crashed, so its violations are unknown.
	OverBudget bool
	// Expires is when the answers of providers that a cached result rests on expire, or zero.
	Expires time.Time
}

// Violation is one message of a policy, or an error in evaluating it.
type Violation struct {
	Message string
	// Details is JSON, or empty.
	Details string
	Error   bool
	// Action replaces the constraint's enforcement action, unless it is empty.
	Action string
}

// Errorf returns the Violation that reports an error.
func Errorf(format string, args ...any) Violation {
	return Violation{Message: fmt.Sprintf(format, args...), Error: true}
}
