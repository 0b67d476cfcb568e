package policy

import (
	"bytes"
	"context"
	"encoding/json"

	"github.com/open-policy-agent/opa/v1/ast"
	"github.com/open-policy-agent/opa/v1/metrics"
	"github.com/open-policy-agent/opa/v1/topdown"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
)

const resultVar = "result"

// regoProgram is a compiled template and the query for its violations.
type regoProgram struct {
	compiler *ast.Compiler
	queries  ast.QueryCompiler
	query    ast.Body

	pureCalls      map[*ast.Term]*ast.Rule
	readsInventory bool
	memo           memo
}

func (p *regoProgram) bind(constraint *unstructured.Unstructured) (evaluator, error) {
	parameters := ast.ObjectTerm()
	if given, found, _ := unstructured.NestedFieldNoCopy(constraint.Object, "spec", "parameters"); found {
		// Unlike an object's numbers, parameters keep their JSON spelling.
		encoded, err := json.Marshal(given)
		if err != nil {
			return nil, err
		}
		if parameters.Value, err = ast.ValueFromReader(bytes.NewReader(encoded)); err != nil {
			return nil, err
		}
	}
	return func(ctx context.Context, review *Review) outcome { return p.evaluate(ctx, review, parameters) }, nil
}

func (p *regoProgram) evaluate(ctx context.Context, review *Review, parameters *ast.Term) outcome {
	cancel := topdown.NewCancel()
	defer context.AfterFunc(ctx, cancel.Cancel)()
	store := &inventoryStore{inventory: review.Inventory}
	input := ast.ObjectTerm(ast.Item(ast.InternedTerm("review"), review.regoReview()), ast.Item(ast.InternedTerm("parameters"), parameters))
	cache := &callCache{VirtualCache: topdown.NewVirtualCache(), program: p, inventory: review.Inventory}

	var violations []violation
	seen := map[violation]bool{}
	err := topdown.NewQuery(p.query).
		WithCompiler(p.compiler).
		WithQueryCompiler(p.queries).
		WithStore(store).
		WithInput(input).
		WithVirtualCache(cache).
		WithCancel(cancel).
		WithMetrics(metrics.NoOp()).
		Iter(ctx, func(result topdown.QueryResult) error {
			if v := toViolation(result[resultVar]); !seen[v] {
				seen[v] = true
				violations = append(violations, v)
			}
			return nil
		})
	if err != nil {
		violations = []violation{failure("%v", err)}
	} else if ctx.Err() == nil {
		cache.share()
	}
	// The context decides, not the error: a builtin that is cut short is merely
	// undefined, which would pass for compliance.
	return outcome{violations: violations, inventory: store.reads(), timedOut: ctx.Err() != nil}
}

func toViolation(result *ast.Term) violation {
	fields, isObject := result.Value.(ast.Object)
	if !isObject || fields.Get(ast.InternedTerm("msg")) == nil {
		return failure("the template gave a violation without msg: %v", result)
	}
	message, isText := fields.Get(ast.InternedTerm("msg")).Value.(ast.String)
	if !isText {
		return failure("the template gave a violation whose msg is not a string: %v", result)
	}
	details := []byte("{}")
	if term := fields.Get(ast.InternedTerm("details")); term != nil {
		value, err := ast.JSON(term.Value)
		if err == nil {
			details, err = json.Marshal(value)
		}
		if err != nil {
			return failure("the template gave a violation whose details are not JSON: %v: %v", result, err)
		}
	}
	return violation{message: string(message), details: string(details)}
}
