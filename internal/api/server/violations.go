package server

import (
	"cmp"
	"context"
	"maps"
	"net/http"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/shardkeeper/shardkeeper/internal/ledger"
	"github.com/shardkeeper/shardkeeper/internal/model/finding"
	"github.com/shardkeeper/shardkeeper/internal/pool"
)

const (
	// pageBytes of messages and details end a page, however few its findings are.
	pageBytes = 4 << 20
	// maxRanges is how many namespaces are read one by one. For more, all are read.
	maxRanges = 32
)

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

// findingRange is a run of records in the ledger: those on one kind, or those of one
// constraint on it. Pages walk through shelves in order.
type findingRange struct {
	kind       schema.GroupKind
	constraint string
}

func (r findingRange) String() string { return r.kind.Group + " " + r.kind.Kind + " " + r.constraint }

func (a *API) serveViolations(w http.ResponseWriter, r *http.Request) {
	q, err := parsePageQuery(r.URL.RawQuery)
	if err != nil {
		fail(w, http.StatusBadRequest, err)
		return
	}
	s := a.readSnapshot(r.Context())
	page := Page{Items: []finding.Finding{}, Complete: s.status.Complete, Problems: s.gaps()}
	if s.sealed {
		err = a.fillPage(r.Context(), &page, s, q)
	}
	if err != nil || !s.sealed {
		notReady(w, s, err)
		return
	}
	writeJSON(w, http.StatusOK, page)
}

func (a *API) fillPage(ctx context.Context, page *Page, s snapshot, q pageQuery) error {
	in, err := a.resolve(ctx, s.view.Plan, q.Filter)
	if err != nil {
		return err
	}
	page.Problems = append(page.Problems, in.problems...)
	page.Complete = page.Complete && !finding.HasGap(in.problems)
	room := pageBytes
	for _, selection := range in.ranges(s.view, q.from) {
		selection.PageSize = q.limit - len(page.Items) + 1
		shelf := findingRange{kind: selection.Kind, constraint: selection.Constraint}
		err := a.ledger.Findings(ctx, selection, func(stored ledger.StoredRecord) bool {
			name, selected := in.constraints[stored.Constraint]
			for i, found := range stored.Findings {
				found.Constraint = name
				if !selected || !in.selectsFinding(&found) || (stored.Position == selection.From && i < q.from.Skip) {
					continue
				}
				if len(page.Items) == q.limit || room < 0 {
					page.Continue = pageCursor{Filter: q.digest(), Range: shelf.String(), Position: stored.Position, Skip: i}.String()
					return false
				}
				found.Stale = found.Stale || s.assessment.IsStale(stored.Constraint, found.Object)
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

// ranges returns, in order, the parts of the ledger from a cursor on that can hold selected findings.
func (s *selection) ranges(view pool.View, from pageCursor) (ranges []ledger.FindingsQuery) {
	for _, shelf := range s.nonEmptyRanges(view.Counts) {
		namespaces := []string{""}
		if s.namespaces != nil && len(s.namespaces) <= maxRanges && !isNamespace(shelf.kind) {
			namespaces = slices.Sorted(maps.Keys(s.namespaces))
		}
		for _, namespace := range namespaces {
			next := ledger.FindingsQuery{Incarnation: view.Incarnation, Kind: shelf.kind, Constraint: shelf.constraint, Namespace: namespace}
			reached, _, _ := strings.Cut(from.Position, "\x00")
			switch order := cmp.Compare(shelf.String(), from.Range); {
			case order < 0, order == 0 && namespace != "" && namespace < reached:
				continue
			case order == 0:
				next.From = from.Position
			}
			ranges = append(ranges, next)
		}
	}
	return ranges
}

// nonEmptyRanges uses the counts to pass over those that hold nothing for the filter.
func (s *selection) nonEmptyRanges(counts []ledger.Count) []findingRange {
	var found []findingRange
	for _, count := range counts {
		if _, selected := s.constraints[count.Constraint]; !selected || !s.kinds[count.Kind] || !s.mayHave(count.Action, count.Error) {
			continue
		}
		next := findingRange{kind: count.Kind}
		if len(s.Constraints) > 0 || len(s.Actions) > 0 || s.Error != "" {
			next.constraint = count.Constraint
		}
		found = append(found, next)
	}
	slices.SortFunc(found, func(a, b findingRange) int { return cmp.Compare(a.String(), b.String()) })
	return slices.Compact(found)
}
