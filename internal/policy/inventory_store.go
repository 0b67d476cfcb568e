package policy

import (
	"context"
	"slices"

	"github.com/open-policy-agent/opa/v1/ast"
	"github.com/open-policy-agent/opa/v1/storage"
)

// inventoryStore shows an inventory to one evaluation, and records what it reads.
// A recorded place stands for everything below it.
type inventoryStore struct {
	// Store is nil: evaluating a query only ever calls Read.
	storage.Store
	root   *ast.Term
	places [][]string
}

var errNoDocument = &storage.Error{Code: storage.NotFoundErr}

func (s *inventoryStore) Read(_ context.Context, _ storage.Transaction, path storage.Path) (any, error) {
	if len(path) > 0 && path[0] != "inventory" {
		return nil, errNoDocument
	}
	s.record(path[min(1, len(path)):])
	switch {
	case s.root == nil:
	case len(path) == 0:
		return ast.NewObject(ast.Item(ast.InternedTerm("inventory"), s.root)), nil
	default:
		if value := find(s.root.Value, path[1:]); value != nil {
			return value, nil
		}
	}
	return nil, errNoDocument
}

func (s *inventoryStore) record(steps []string) {
	covers := func(place []string) bool { return len(place) <= len(steps) && slices.Equal(place, steps[:len(place)]) }
	if !slices.ContainsFunc(s.places, covers) {
		s.places = append(s.places, slices.Clone(steps[:min(len(steps), objectDepth(steps))]))
	}
}

func (s *inventoryStore) reads() (paths []InventoryPath) {
	for _, place := range s.places {
		paths = append(paths, newInventoryPath(place))
	}
	return paths
}
