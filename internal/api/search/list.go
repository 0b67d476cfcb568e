package search

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/shardkeeper/shardkeeper/internal/api"
	"github.com/shardkeeper/shardkeeper/internal/ledger"
	"github.com/shardkeeper/shardkeeper/internal/model/finding"
	"github.com/shardkeeper/shardkeeper/internal/pool"
)

// maxNamespaceQueries is the most namespaces that get a ledger query each. For more, the whole kind is read.
const maxNamespaceQueries = 32

// findingRange is the ledger's records on one kind. If constraint is set, it has only those of that constraint key.
type findingRange struct {
	kind       schema.GroupKind
	constraint string
}

// String gives the order in which pages go through ranges.
func (r findingRange) String() string { return r.kind.Group + " " + r.kind.Kind + " " + r.constraint }

// ReadPage reads one page straight from the ledger, without an index. It shows all findings to any caller.
func (s *Selection) ReadPage(ctx context.Context, l *ledger.Ledger, view pool.View, a pool.Assessment, q PageQuery) (api.Page, error) {
	page := newPageBuilder(q)
	for _, query := range s.ledgerQueries(view, q.from) {
		query.PageSize = q.limit - len(page.Items) + 1
		current := findingRange{kind: query.Kind, constraint: query.Constraint}
		err := l.Findings(ctx, query, func(stored ledger.StoredRecord) bool {
			name, selected := s.constraints[stored.Constraint]
			for i, found := range stored.Findings {
				found.Constraint = name
				s.Triage(&found)
				if !selected || !s.SelectsFinding(&found) || (stored.Position == query.From && i < q.from.Skip) {
					continue
				}
				if page.full() {
					page.Continue = q.continueToken(pageCursor{Range: current.String(), Position: stored.Position, Skip: i})
					return false
				}
				found.Stale = found.Stale || a.IsStale(stored.Constraint, found.Object)
				page.add(found)
			}
			return true
		})
		if err != nil || page.Continue != "" {
			return page.Page, err
		}
	}
	return page.Page, nil
}

// ledgerQueries returns, in page order, the queries that can find selected findings at or after a cursor.
func (s *Selection) ledgerQueries(view pool.View, from pageCursor) (queries []ledger.FindingsQuery) {
	fromNamespace, _, _ := strings.Cut(from.Position, "\x00")
	for _, r := range s.nonEmptyRanges(view.Counts) {
		namespaces := []string{""}
		if s.namespaces != nil && len(s.namespaces) <= maxNamespaceQueries && !isNamespace(r.kind) {
			namespaces = slices.Sorted(maps.Keys(s.namespaces))
		}
		for _, namespace := range namespaces {
			query := ledger.FindingsQuery{Incarnation: view.Incarnation, Kind: r.kind, Constraint: r.constraint, Namespace: namespace}
			switch order := cmp.Compare(r.String(), from.Range); {
			case order < 0, order == 0 && namespace != "" && namespace < fromNamespace:
				continue
			case order == 0:
				query.From = from.Position
			}
			queries = append(queries, query)
		}
	}
	return queries
}

// nonEmptyRanges uses the ledger's counts to skip the ranges that cannot have a selected finding.
func (s *Selection) nonEmptyRanges(counts []ledger.Count) []findingRange {
	var ranges []findingRange
	for _, count := range counts {
		_, selected := s.constraints[count.Constraint]
		hasAction := len(s.Actions) == 0 || count.Action == finding.Scoped || slices.Contains(s.Actions, count.Action)
		if !selected || !s.kinds[count.Kind] || !hasAction || !s.selectsError(count.Error) {
			continue
		}
		r := findingRange{kind: count.Kind}
		if len(s.Constraints)+len(s.Severities)+len(s.Categories)+len(s.Actions) > 0 || s.Error != "" {
			r.constraint = count.Constraint
		}
		ranges = append(ranges, r)
	}
	slices.SortFunc(ranges, func(a, b findingRange) int { return cmp.Compare(a.String(), b.String()) })
	return slices.Compact(ranges)
}
