package policy

import (
	"context"
	"errors"
	"slices"
	"strconv"
	"time"

	"github.com/open-policy-agent/opa/v1/ast"
	"github.com/open-policy-agent/opa/v1/topdown"
	"golang.org/x/time/rate"

	"github.com/shardkeeper/shardkeeper/internal/policy/analysis"
)

// maxKeys bounds the keys of one object, and the probes of one review.
const maxKeys = 1000

var errNotIndexable = errors.New("the values cannot be indexed")

// Join is a template's scan of the inventory, for which an Inventory can keep an index.
type Join struct {
	plan    *analysis.Join
	program *regoProgram
	limiter *evalLimiter
}

// newIndexLeash limits the work on one object's keys. That holds up the inventory of every
// constraint, and an object without keys only makes this one's evaluations slower.
func newIndexLeash(shared *resources) *evalLimiter {
	const timeout, burst = 25 * time.Millisecond, 50
	l := newEvalLimiter(timeout, shared)
	l.overrunBudget = rate.NewLimiter(l.overrunBudget.Limit(), burst)
	return l
}

func (j Join) id() string { return j.plan.ID }

// anyKey is the key of the objects whose keys are not known, which every review sees.
func (j Join) anyKey() InventoryPath { return InventoryPath("index " + j.id()) }

// keys returns those of one object, which may be nil.
func (j Join) keys(ctx context.Context, steps []string, object ast.Value) []InventoryPath {
	for i, step := range steps {
		if name, isName := j.plan.Scan[min(i+2, len(j.plan.Scan)-1)].Value.(ast.String); object == nil || (isName && string(name) != step) {
			return nil
		}
	}
	// A set that lies within another has its first item there, or has none.
	firstItem := func(set ast.Set) []*ast.Term {
		if set.Len() == 0 {
			return []*ast.Term{nil}
		}
		return set.Slice()[:1]
	}
	keys := []InventoryPath{j.anyKey()}
	if j.limiter.keepsOverrunning() {
		return keys
	}
	j.limiter.run(ctx, func(ctx context.Context) evalResult {
		alone := &inventoryStore{root: edited(nil, []edit{{steps: steps, value: ast.NewTerm(object)}})}
		found, err := j.solve(ctx, j.plan.Keys, nil, alone, firstItem)
		if err == nil {
			keys = found
		}
		return evalResult{aborted: errors.Is(err, errCutShort)}
	})
	return keys
}

// probes returns the keys of all objects that can matter to a review.
func (j Join) probes(ctx context.Context, input *ast.Term, store *inventoryStore) ([]InventoryPath, error) {
	keys, err := j.solve(ctx, j.plan.Probes, input, store, func(set ast.Set) []*ast.Term { return append(slices.Clone(set.Slice()), nil) })
	return append(keys, j.anyKey()), err
}

// solve turns each solution into keys. For a set, standIns gives the items to use, with nil for none.
func (j Join) solve(ctx context.Context, query ast.Body, input *ast.Term, store *inventoryStore, standIns func(ast.Set) []*ast.Term) (keys []InventoryPath, err error) {
	defer func() {
		if recover() != nil {
			err = errNotIndexable
		}
	}()
	err = j.program.solve(ctx, query, input, store, func(solution topdown.QueryResult) error {
		common, endings := append([]byte(j.anyKey()), ' '), []*ast.Term{nil}
		for _, column := range j.plan.Columns {
			value := solution[column.Var].Value
			_, isText := value.(ast.String)
			switch set, isSet := value.(ast.Set); {
			case column.Match == analysis.Subset && isSet:
				endings = standIns(set)
			case column.Match == analysis.Equal, column.Match == analysis.Step && isText:
				common = appendCanonical(common, value)
			default:
				return errNotIndexable
			}
		}
		for _, ending := range endings {
			key := slices.Clip(common)
			if ending != nil {
				key = appendCanonical(key, ending.Value)
			}
			keys = append(keys, InventoryPath(key))
		}
		if len(keys) > maxKeys {
			return errNotIndexable
		}
		return nil
	})
	slices.Sort(keys)
	return slices.Compact(keys), err
}

// appendCanonical gives values that are equal the same text.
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

// candidates returns an inventory with only the objects that can matter to a review,
// and the places on which that choice depends. It fails if it cannot tell.
func candidates(ctx context.Context, joins []Join, input *ast.Term, inventory Inventory) (Inventory, []InventoryPath, error) {
	var probed []InventoryPath
	var edits []edit
	store := &inventoryStore{root: inventory.root}
	for _, join := range joins {
		index := inventory.indexes[join.id()]
		if index == nil {
			return Inventory{}, nil, errNotIndexable
		}
		keys, err := join.probes(ctx, input, store)
		if err != nil {
			return Inventory{}, nil, err
		}
		for _, key := range keys {
			for _, place := range index.objects(key) {
				if steps := place.steps(); inventory.at(steps) != nil {
					edits = append(edits, edit{steps: steps, value: ast.NewTerm(inventory.at(steps))})
				}
			}
		}
		probed = append(probed, keys...)
	}
	var narrowed Inventory
	if len(edits) > 0 {
		narrowed.root = edited(nil, edits)
	}
	return narrowed, append(probed, store.reads()...), nil
}
