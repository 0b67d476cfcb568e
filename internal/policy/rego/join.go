package rego

import (
	"context"
	"errors"
	"slices"
	"strconv"
	"time"

	"github.com/open-policy-agent/opa/v1/ast"
	"github.com/open-policy-agent/opa/v1/topdown"

	"github.com/shardkeeper/shardkeeper/internal/policy/analysis"
	"github.com/shardkeeper/shardkeeper/internal/policy/inventory"
	"github.com/shardkeeper/shardkeeper/internal/policy/limiter"
)

const (
	// maxKeys bounds the keys of one object, and the probes of one input.
	maxKeys = 1000
	// Computing an object's keys delays the inventory of every constraint, so its limit is tight.
	// Giving up costs little: it only makes this constraint's evaluations slower.
	keysTimeout      = 25 * time.Millisecond
	keysOverrunBurst = 50
)

var errNotIndexable = errors.New("the values cannot be indexed")

// join implements inventory.Join by running the two queries that the analysis has planned.
type join struct {
	program *Program
	plan    *analysis.Join
	limiter *limiter.Limiter
}

func newJoin(p *Program, plan *analysis.Join) join {
	return join{p, plan, limiter.New(limiter.Config{Heap: p.shared.heap, Timeout: keysTimeout, OverrunBurst: keysOverrunBurst})}
}

func (j join) ID() string { return j.plan.ID }

func (j join) Scans(steps []string) bool {
	// The reference starts with data.inventory.
	scan := j.plan.Scan[2:]
	for i, step := range steps {
		if name, isName := scan[min(i, len(scan)-1)].Value.(ast.String); isName && string(name) != step {
			return false
		}
	}
	return true
}

// In a Subset column, an object's key is only the first item of its set, or nil for an empty set. An input probes for
// each of its own items and for nil. That finds every subset, since the first item of a subset is in the superset.

func firstItem(set ast.Set) []*ast.Term {
	if set.Len() == 0 {
		return []*ast.Term{nil}
	}
	return set.Slice()[:1]
}

func everyItem(set ast.Set) []*ast.Term { return append(slices.Clone(set.Slice()), nil) }

func (j join) Keys(ctx context.Context, store *inventory.Store) (keys []string, ok bool) {
	if j.limiter.KeepsOverrunning() {
		return nil, false
	}
	_ = j.limiter.Run(ctx, func(ctx context.Context) bool {
		var err error
		keys, err = j.solve(ctx, j.plan.Keys, nil, store, firstItem)
		ok = err == nil
		return errors.Is(err, errInterrupted)
	})
	return keys, ok
}

func (j join) Probes(ctx context.Context, input *ast.Term, store *inventory.Store) ([]string, bool) {
	keys, err := j.solve(ctx, j.plan.Probes, input, store, everyItem)
	return keys, err == nil
}

// solve turns each solution of a query into keys: one for each item that pick returns from the Subset column.
func (j join) solve(
	ctx context.Context, query ast.Body, input *ast.Term, store *inventory.Store, pick func(ast.Set) []*ast.Term,
) (keys []string, err error) {
	defer func() {
		if recover() != nil {
			err = errNotIndexable
		}
	}()
	err = j.program.solve(ctx, query, input, store, nil, func(solution topdown.QueryResult) error {
		var prefix []byte
		items := []*ast.Term{nil}
		for _, column := range j.plan.Columns {
			value := solution[column.Var].Value
			_, isText := value.(ast.String)
			switch set, isSet := value.(ast.Set); {
			case column.Match == analysis.Subset && isSet:
				items = pick(set)
			case column.Match == analysis.Equal, column.Match == analysis.Step && isText:
				prefix = appendCanonical(prefix, value)
			default:
				return errNotIndexable
			}
		}
		for _, item := range items {
			key := slices.Clip(prefix)
			if item != nil {
				key = appendCanonical(key, item.Value)
			}
			keys = append(keys, string(key))
		}
		if len(keys) > maxKeys {
			return errNotIndexable
		}
		return nil
	})
	slices.Sort(keys)
	return slices.Compact(keys), err
}

// appendCanonical gives equal values the same text. Unequal values may share one too, which only adds candidates.
func appendCanonical(text []byte, value ast.Value) []byte {
	switch value := value.(type) {
	case ast.String:
		text = append(text, value...)
	case ast.Number:
		if number, _ := value.Float64(); number != 0 {
			text = strconv.AppendFloat(text, number, 'g', 12, 64)
		}
	case *ast.Array:
		value.Foreach(func(item *ast.Term) { text = appendCanonical(text, item.Value) })
	case ast.Set:
		value.Foreach(func(item *ast.Term) { text = appendCanonical(text, item.Value) })
	case ast.Object:
		value.Foreach(func(name, field *ast.Term) { text = appendCanonical(appendCanonical(text, name.Value), field.Value) })
	default:
		text = append(text, value.String()...)
	}
	return append(text, 0)
}
