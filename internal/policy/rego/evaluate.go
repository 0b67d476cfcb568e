package rego

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"

	"github.com/open-policy-agent/opa/v1/ast"
	"github.com/open-policy-agent/opa/v1/metrics"
	"github.com/open-policy-agent/opa/v1/topdown"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/shardkeeper/shardkeeper/internal/model/object"
	"github.com/shardkeeper/shardkeeper/internal/policy/engine"
	"github.com/shardkeeper/shardkeeper/internal/policy/inventory"
	"github.com/shardkeeper/shardkeeper/internal/policy/limiter"
)

var errInterrupted = errors.New("the evaluation was cut short")

// evaluator is a Program with one constraint's parameters.
type evaluator struct {
	*Program
	parameters *ast.Term
}

// Bind returns the evaluator for a constraint, whose defaults must be filled in.
func (p *Program) Bind(constraint *unstructured.Unstructured) (engine.Evaluator, error) {
	given, found, _ := unstructured.NestedFieldNoCopy(constraint.Object, "spec", "parameters")
	if !found {
		return evaluator{p, ast.ObjectTerm()}, nil
	}
	// Unlike inventory.ToTerm, this keeps the JSON spelling of numbers, as Gatekeeper does for parameters.
	encoded, err := json.Marshal(given)
	if err != nil {
		return nil, err
	}
	parameters, err := ast.ValueFromReader(bytes.NewReader(encoded))
	return evaluator{p, ast.NewTerm(parameters)}, err
}

func (e evaluator) Needs() engine.Needs { return e.needs }

func (e evaluator) Reads(kind object.Kind) engine.Reads {
	reads, plans := e.analysis.Reads(e.parameters.Value, ast.NewObject(fixedFields(kind)...), kind != object.Kind{})
	for _, plan := range plans {
		reads.Joins = append(reads.Joins, newJoin(e.Program, plan))
	}
	return reads
}

func (e evaluator) Evaluate(ctx context.Context, input *engine.Input, reads *engine.Reads) (result engine.Result) {
	term := ast.ObjectTerm(field("review", reviewTerm(input, reads)), field("parameters", e.parameters))
	visible, narrowed := input.Inventory, false
	var falseCalls map[*ast.Term]bool
	if reads != nil {
		falseCalls = reads.FalseCalls
	}
	if reads != nil && len(reads.Joins) > 0 {
		if candidates, read, ok := visible.Candidates(ctx, reads.Joins, term); ok {
			visible, narrowed = candidates, true
			result.Inventory = read
		}
	}
	store := visible.NewStore()
	budget := maxResultBytes
	err := e.solve(ctx, e.query, term, store, falseCalls, func(solution topdown.QueryResult) error {
		if budget = budgetAfter(solution[resultVar].Value, budget); budget < 0 {
			const format = "the template's violations on this object are larger than the limit of %d MiB"
			return sizeError(fmt.Sprintf(format, maxResultBytes>>20))
		}
		result.Violations = append(result.Violations, toViolation(solution[resultVar]))
		return nil
	})
	if !narrowed {
		result.Inventory = store.PathsRead()
	}
	if err != nil {
		result.Violations = []engine.Violation{engine.Errorf("%v", err)}
		result.Aborted = errors.Is(err, errInterrupted)
		_, result.OverBudget = errors.AsType[sizeError](err)
		return result
	}
	slices.SortFunc(result.Violations, func(a, b engine.Violation) int {
		return cmp.Or(cmp.Compare(a.Message, b.Message), cmp.Compare(a.Details, b.Details))
	})
	result.Violations = slices.Compact(result.Violations)
	return result
}

// solve calls each for every solution of a query. It checks ctx itself, because OPA may return
// no error: a builtin that was interrupted is merely undefined, and the object might then pass.
func (p *Program) solve(
	ctx context.Context, query ast.Body, input *ast.Term, store *inventory.Store, falseCalls map[*ast.Term]bool,
	each func(topdown.QueryResult) error,
) error {
	cache := &virtualCache{VirtualCache: topdown.NewVirtualCache(), shared: &p.calls, falseCalls: falseCalls}
	err := p.newQuery(ctx, query, input, store).WithVirtualCache(cache).Iter(p.withCallRunner(ctx), each)
	if ctx.Err() != nil {
		return errInterrupted
	}
	if err == nil {
		cache.commit()
	}
	return err
}

func (p *Program) newQuery(ctx context.Context, query ast.Body, input *ast.Term, store *inventory.Store) *topdown.Query {
	return topdown.NewQuery(query).
		WithCompiler(p.compiler).
		WithQueryCompiler(p.queries).
		WithBuiltins(p.customBuiltins()).
		WithStore(store).
		WithInput(input).
		WithCancel(&checkpointCancel{done: ctx.Done(), evaluation: limiter.FromContext(ctx)}).
		WithMetrics(metrics.NoOp())
}

func (p *Program) withCallRunner(ctx context.Context) context.Context {
	return context.WithValue(ctx, callRunnerKey{}, p.shared.callRunner)
}

// checkpointCancel lets the limiter pause an evaluation, since OPA calls Cancelled at every step.
type checkpointCancel struct {
	done       <-chan struct{}
	cancelled  atomic.Bool
	evaluation *limiter.Evaluation
}

func (c *checkpointCancel) Cancel() { c.cancelled.Store(true) }

func (c *checkpointCancel) Cancelled() bool {
	c.evaluation.Checkpoint()
	select {
	case <-c.done:
		return true
	default:
		return c.cancelled.Load()
	}
}

func toViolation(result *ast.Term) engine.Violation {
	fields, isObject := result.Value.(ast.Object)
	if !isObject || fields.Get(ast.InternedTerm("msg")) == nil {
		return engine.Errorf("the template gave a violation without msg: %v", result)
	}
	message, isText := fields.Get(ast.InternedTerm("msg")).Value.(ast.String)
	if !isText {
		return engine.Errorf("the template gave a violation whose msg is not a string: %v", result)
	}
	details := []byte("{}")
	if term := fields.Get(ast.InternedTerm("details")); term != nil {
		value, err := ast.JSON(term.Value)
		if err == nil {
			details, err = json.Marshal(value)
		}
		if err != nil {
			return engine.Errorf("the template gave a violation whose details are not JSON: %v: %v", result, err)
		}
	}
	return engine.Violation{Message: string(message), Details: string(details)}
}
