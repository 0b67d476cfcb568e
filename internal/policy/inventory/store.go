package inventory

import (
	"context"
	"slices"

	"github.com/open-policy-agent/opa/v1/ast"
	"github.com/open-policy-agent/opa/v1/storage"
)

var errNotFound = &storage.Error{Code: storage.NotFoundErr}

// Store is OPA's storage for one evaluation. It serves an Inventory, and records what is read.
type Store struct {
	// Store is nil: evaluating a query calls no method but Read.
	storage.Store
	inventory Inventory
	// read holds paths no deeper than an object. Each stands for everything below it.
	read [][]string
}

// NewStore returns a Store that has recorded nothing.
func (inv Inventory) NewStore() *Store { return &Store{inventory: inv} }

// Read implements storage.Store.
func (s *Store) Read(_ context.Context, _ storage.Transaction, path storage.Path) (any, error) {
	if len(path) > 0 && path[0] != "inventory" {
		return nil, errNotFound
	}
	steps := path[min(1, len(path)):]
	s.record(steps)
	switch value := s.inventory.get(steps); {
	case value == nil:
		return nil, errNotFound
	case len(path) == 0:
		return ast.NewObject(ast.Item(ast.InternedTerm("inventory"), s.inventory.root)), nil
	default:
		return value, nil
	}
}

func (s *Store) record(steps []string) {
	isPrefix := func(read []string) bool { return len(read) <= len(steps) && slices.Equal(read, steps[:len(read)]) }
	if !slices.ContainsFunc(s.read, isPrefix) {
		s.read = append(s.read, slices.Clone(steps[:min(len(steps), objectDepth(steps))]))
	}
}

// PathsRead returns what has been read so far, including paths at which nothing was found.
func (s *Store) PathsRead() (paths []Path) {
	for _, steps := range s.read {
		paths = append(paths, newPath(steps))
	}
	return paths
}
