package server

import (
	"cmp"
	"context"
	"net/http"
	"slices"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/shardkeeper/shardkeeper/internal/finding"
	"github.com/shardkeeper/shardkeeper/internal/ledger"
)

// pageBytes of messages and details end a page, however few its findings are.
const pageBytes = 4 << 20

// Page is the answer of ViolationsPath.
type Page struct {
	Items []finding.Finding `json:"items"`
	// Continue asks for the next page, and is empty on the last.
	Continue string `json:"continue"`
	// Complete is the pool's, as in Status.
	Complete bool `json:"complete"`
	// Problems holds the pool's gaps, and a note on a filter that can match nothing.
	Problems []finding.Problem `json:"problems"`
}

// shelf is a run of records in the ledger: those on one kind, or those of one
// constraint on it. Pages walk through shelves in order.
type shelf struct {
	kind       schema.GroupKind
	constraint string
}

func (s shelf) String() string { return s.kind.Group + " " + s.kind.Kind + " " + s.constraint }

func (a *API) serveViolations(w http.ResponseWriter, r *http.Request) {
	q, err := parseQuery(r.URL.RawQuery)
	if err != nil {
		fail(w, http.StatusBadRequest, err)
		return
	}
	s := a.look(r.Context())
	page := Page{Items: []finding.Finding{}, Complete: s.status.Complete, Problems: s.gaps()}
	if s.whole {
		err = a.fill(r.Context(), &page, s, q)
	}
	if err != nil || !s.whole {
		notReady(w, s, err)
		return
	}
	writeJSON(w, http.StatusOK, page)
}

func (a *API) fill(ctx context.Context, page *Page, s sight, q query) error {
	in := scopeOf(s.view.Plan, q.Filter)
	page.Problems = append(page.Problems, in.notes...)
	room := pageBytes
	for _, shelf := range shelves(s.view.Counts, in, q.Filter) {
		selection := ledger.Selection{
			Incarnation: s.view.Incarnation, Kind: shelf.kind, Constraint: shelf.constraint, Namespace: q.Namespace,
			Expect: q.limit - len(page.Items) + 1,
		}
		if order := cmp.Compare(shelf.String(), q.from.Shelf); order < 0 {
			continue
		} else if order == 0 {
			selection.From = q.from.Position
		}
		err := a.ledger.Findings(ctx, selection, func(stored ledger.Stored) bool {
			name, selected := in.constraints[stored.Constraint]
			for i, found := range stored.Findings {
				if !selected || !q.selectsResult(found.Result) || (stored.Position == selection.From && i < q.from.Skip) {
					continue
				}
				if len(page.Items) == q.limit || room < 0 {
					page.Continue = cursor{Filter: q.digest(), Shelf: shelf.String(), Position: stored.Position, Skip: i}.String()
					return false
				}
				found.Constraint, found.Stale = name, found.Stale || s.assessment.IsStale(stored.Constraint, found.Object)
				page.Items, room = append(page.Items, found), room-len(found.Message)-len(found.Details)
			}
			return true
		})
		if err != nil || page.Continue != "" {
			return err
		}
	}
	return nil
}

// shelves uses the counts to pass over those that hold nothing for the filter.
func shelves(counts []ledger.Count, in scope, filter Filter) []shelf {
	var found []shelf
	for _, count := range counts {
		if _, selected := in.constraints[count.Constraint]; !selected || !in.kinds[count.Kind] || !filter.mayHaveAction(count.Action) {
			continue
		}
		next := shelf{kind: count.Kind}
		if filter.Constraint != "" || filter.Action != "" {
			next.constraint = count.Constraint
		}
		found = append(found, next)
	}
	slices.SortFunc(found, func(a, b shelf) int { return cmp.Compare(a.String(), b.String()) })
	return slices.Compact(found)
}
