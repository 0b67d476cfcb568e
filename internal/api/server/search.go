package server

import (
	"errors"
	"net/http"
	"slices"
	"strings"

	"github.com/shardkeeper/shardkeeper/internal/model/finding"
	"github.com/shardkeeper/shardkeeper/internal/model/object"
)

// rangeRows is the rows of one shelf, from the first of a filter's namespaces to the last.
type rangeRows struct {
	findingRange
	name finding.Constraint
	rows []row
	in   *selection
	// terms holds those of the search that the names of the constraint and the kind lack.
	terms terms
}

// label orders stacks as people would.
func (s rangeRows) label() string {
	return s.name.Kind + " " + s.name.Name + " " + s.kind.Kind + " " + s.kind.Group
}

func (s rangeRows) selects(r row) bool {
	return s.terms.allIn(r.text, r.path) && s.in.selects(s.kind, r.Key, &r.Result, r.firstSeen)
}

func (s rangeRows) finding(seen snapshot, r row) finding.Finding {
	found := r.finding(s.findingRange, s.name)
	found.Stale = found.Stale || seen.assessment.IsStale(s.constraint, found.Object)
	return found
}

func (all rowsByRange) selected(in *selection) (some []rangeRows) {
	for s, rows := range all {
		name, selected := in.constraints[s.constraint]
		if !selected || !in.kinds[s.kind] {
			continue
		}
		if named := in.Namespaces; len(named) > 0 && !isNamespace(s.kind) {
			rows = rows[firstAt(rows, object.Key{Namespace: named[0]}):firstAt(rows, object.Key{Namespace: named[len(named)-1] + "\x00"})]
		}
		some = append(some, rangeRows{findingRange: s, name: name, rows: rows, in: in, terms: in.terms.notIn(name.String() + " " + s.kind.Kind)})
	}
	slices.SortFunc(some, func(a, b rangeRows) int { return strings.Compare(a.label(), b.label()) })
	return some
}

// search answers a request that the index cannot serve, and then reports false.
func (a *API) search(w http.ResponseWriter, r *http.Request, f Filter) (snapshot, []rangeRows, []finding.Problem, bool) {
	s, all, err := a.indexed(r.Context())
	var in *selection
	if err == nil && s.sealed {
		in, err = a.resolve(r.Context(), s.view.Plan, f)
	}
	switch {
	case errors.Is(err, errTooManyToIndex):
		fail(w, http.StatusInsufficientStorage, err)
	case err != nil || !s.sealed:
		notReady(w, s, err)
	default:
		s.status.Complete = s.status.Complete && !finding.HasGap(in.problems)
		return s, all.selected(in), append(s.gaps(), in.problems...), true
	}
	return s, nil, nil, false
}

func (a *API) serveSearch(w http.ResponseWriter, r *http.Request) {
	q, err := parsePageQuery(r.URL.RawQuery, "search")
	if err != nil {
		fail(w, http.StatusBadRequest, err)
	} else if s, some, problems, ok := a.search(w, r, q.Filter); ok {
		matches := countMatches(some)
		matches.Page = Page{Complete: s.status.Complete, Problems: problems}
		matches.Items, matches.Continue = pageOf(s, some, q)
		writeJSON(w, http.StatusOK, matches)
	}
}

func pageOf(seen snapshot, some []rangeRows, q pageQuery) (items []finding.Finding, next string) {
	items, room := []finding.Finding{}, pageBytes
	for _, s := range some {
		start := 0
		if order := strings.Compare(s.label(), q.from.Range); order < 0 {
			continue
		} else if order == 0 {
			start = s.resume(q.from)
		}
		for i := start; i < len(s.rows); i++ {
			r := s.rows[i]
			if !s.selects(r) {
				continue
			}
			if len(items) == q.limit || room < 0 {
				return items, pageCursor{Filter: q.digest(), Range: s.label(), Position: r.Namespace + "\x00" + r.Name, Skip: i - firstAt(s.rows, r.Key)}.String()
			}
			items, room = append(items, s.finding(seen, r)), room-len(r.Message)-len(r.Details)
		}
	}
	return items, ""
}

// resume returns the position of a cursor's row, or of the next object if that has fewer now.
func (s rangeRows) resume(from pageCursor) int {
	var key object.Key
	key.Namespace, key.Name, _ = strings.Cut(from.Position, "\x00")
	start := firstAt(s.rows, key)
	for skip := from.Skip; skip > 0 && start < len(s.rows) && s.rows[start].Key == key; skip-- {
		start++
	}
	return start
}
