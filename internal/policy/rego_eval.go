package policy

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"github.com/open-policy-agent/opa/v1/ast"
	"github.com/open-policy-agent/opa/v1/metrics"
	"github.com/open-policy-agent/opa/v1/topdown"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/shardkeeper/shardkeeper/internal/model/object"
	"github.com/shardkeeper/shardkeeper/internal/policy/analysis"
)

const resultVar = "result"

// regoProgram is a compiled template and the query for its violations.
type regoProgram struct {
	compiler *ast.Compiler
	queries  ast.QueryCompiler
	query    ast.Body
	analysis *analysis.Rego

	pureCalls map[*ast.Term]*ast.Rule
	calls     callMemo
}

// regoEvaluator is a template with one constraint's parameters.
type regoEvaluator struct {
	*regoProgram
	parameters *ast.Term
}

func (p *regoProgram) bind(constraint *unstructured.Unstructured) (evaluator, error) {
	parameters, err := parametersOf(constraint, ast.NewObject())
	return regoEvaluator{p, ast.NewTerm(parameters)}, err
}

// parametersOf keeps the JSON spelling of numbers, which an object's numbers lose.
func parametersOf(constraint *unstructured.Unstructured, absent ast.Value) (ast.Value, error) {
	given, found, _ := unstructured.NestedFieldNoCopy(constraint.Object, "spec", "parameters")
	if !found {
		return absent, nil
	}
	encoded, err := json.Marshal(given)
	if err != nil {
		return nil, err
	}
	return ast.ValueFromReader(bytes.NewReader(encoded))
}

func (e regoEvaluator) readsKind() bool { return e.analysis.ReadsKind }

func (e regoEvaluator) reads(kind object.Kind) analysis.Reads {
	return e.analysis.Reads(e.parameters.Value, ast.NewObject(fixedFields(kind)...), kind != object.Kind{})
}

func (e regoEvaluator) evaluate(ctx context.Context, review *Review, s *shortcut) (found evalResult) {
	input := ast.ObjectTerm(ast.Item(ast.InternedTerm("review"), review.regoReview(s)), ast.Item(ast.InternedTerm("parameters"), e.parameters))
	store, narrowed := &inventoryStore{root: review.Inventory.root}, false
	if s != nil && len(s.joins) > 0 {
		if inventory, probed, err := candidates(ctx, s.joins, input, review.Inventory); err == nil {
			store.root, found.inventory, narrowed = inventory.root, probed, true
		}
	}
	room := maxResultBytes
	err := e.solve(ctx, e.query, input, store, func(result topdown.QueryResult) error {
		if room = roomAfter(result[resultVar].Value, room); room < 0 {
			return sizeError(fmt.Sprintf("the template's violations on this object are larger than the limit of %d MiB", maxResultBytes>>20))
		}
		found.violations = append(found.violations, toViolation(result[resultVar]))
		return nil
	})
	slices.SortFunc(found.violations, func(a, b violation) int {
		return cmp.Or(cmp.Compare(a.message, b.message), cmp.Compare(a.details, b.details))
	})
	if found.violations = slices.Compact(found.violations); err != nil {
		found.violations, found.aborted = []violation{failure("%v", err)}, errors.Is(err, errCutShort)
		_, found.overBudget = errors.AsType[sizeError](err)
	}
	if !narrowed {
		found.inventory = store.reads()
	}
	return found
}

var errCutShort = errors.New("the evaluation was cut short")

// solve goes by the context, not by OPA's error: a builtin that is cut short is merely
// undefined, which would pass for compliance.
func (p *regoProgram) solve(ctx context.Context, query ast.Body, input *ast.Term, store *inventoryStore, each func(topdown.QueryResult) error) error {
	cancel := pausingCancel{flag: topdown.NewCancel(), evaluation: evaluationOf(ctx)}
	defer context.AfterFunc(ctx, cancel.Cancel)()
	cache := &callCache{VirtualCache: topdown.NewVirtualCache(), program: p}
	err := topdown.NewQuery(query).
		WithCompiler(p.compiler).
		WithQueryCompiler(p.queries).
		WithStore(store).
		WithInput(input).
		WithVirtualCache(cache).
		WithCancel(cancel).
		WithMetrics(metrics.NoOp()).
		Iter(ctx, each)
	if ctx.Err() != nil {
		return errCutShort
	} else if err == nil {
		cache.share()
	}
	return err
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
