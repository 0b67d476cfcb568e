package server

import (
	"cmp"
	"errors"
	"maps"
	"net/http"
	"slices"
	"strings"

	"github.com/shardkeeper/shardkeeper/internal/finding"
	"github.com/shardkeeper/shardkeeper/internal/object"
)

// maxNamespaces is how many a search counts one by one.
const maxNamespaces = 500

// Matches is the answer of SearchPath: a page, and counts of all that the filter selects.
type Matches struct {
	Page
	Total   int            `json:"total"`
	Actions map[string]int `json:"actions"`
	// Each of these has the largest first. Namespaces may lack the smallest.
	Constraints    []Count `json:"constraints"`
	Kinds          []Count `json:"kinds"`
	Namespaces     []Count `json:"namespaces"`
	NamespaceCount int     `json:"namespaceCount"`
}

// Count is the findings that have one value of a filter.
type Count struct {
	Name     string         `json:"name"`
	Findings int            `json:"findings"`
	Actions  map[string]int `json:"actions"`
}

// counts is keyed by name, and then by action.
type counts map[string]map[string]int

func (c counts) add(name, action string, n int) {
	if c[name] == nil {
		c[name] = map[string]int{}
	}
	c[name][action] += n
}

func (c counts) largestFirst() []Count {
	all := make([]Count, 0, len(c))
	for name, actions := range c {
		count := Count{Name: name, Actions: actions}
		for n := range maps.Values(actions) {
			count.Findings += n
		}
		all = append(all, count)
	}
	slices.SortFunc(all, func(a, b Count) int { return cmp.Or(cmp.Compare(b.Findings, a.Findings), cmp.Compare(a.Name, b.Name)) })
	return all
}

// stack is the rows of one shelf that are in a filter's namespace.
type stack struct {
	shelf
	name finding.Constraint
	rows []row
	// words holds those of the search that the names of the constraint and the kind lack.
	words []string
}

// label orders stacks as people would.
func (s stack) label() string {
	return s.name.Kind + " " + s.name.Name + " " + s.kind.Kind + " " + s.kind.Group
}

func (s stack) selects(f Filter, r row) bool {
	for _, word := range s.words {
		if !strings.Contains(r.text, word) && !strings.Contains(r.path, word) {
			return false
		}
	}
	return f.selectsResult(r.Result)
}

func (s stack) finding(seen sight, r row) finding.Finding {
	found := r.finding(s.shelf, s.name)
	found.Stale = found.Stale || seen.assessment.IsStale(s.constraint, found.Object)
	return found
}

func (all stacks) selected(in scope, f Filter) (some []stack) {
	for s, rows := range all {
		name, selected := in.constraints[s.constraint]
		if !selected || !in.kinds[s.kind] {
			continue
		}
		if f.Namespace != "" {
			rows = rows[firstAt(rows, object.Key{Namespace: f.Namespace}):firstAt(rows, object.Key{Namespace: f.Namespace + "\x00"})]
		}
		some = append(some, stack{shelf: s, name: name, rows: rows, words: f.wordsNotIn(name.String() + " " + s.kind.Kind)})
	}
	slices.SortFunc(some, func(a, b stack) int { return strings.Compare(a.label(), b.label()) })
	return some
}

// searched answers a request that the index cannot serve, and then reports false.
func (a *API) searched(w http.ResponseWriter, r *http.Request, f Filter) (sight, []stack, []finding.Problem, bool) {
	s, all, err := a.indexed(r.Context())
	switch {
	case errors.Is(err, errTooManyToIndex):
		fail(w, http.StatusInsufficientStorage, err)
	case err != nil || !s.whole:
		notReady(w, s, err)
	default:
		in := scopeOf(s.view.Plan, f)
		return s, all.selected(in, f), append(s.gaps(), in.notes...), true
	}
	return s, nil, nil, false
}

func (a *API) serveSearch(w http.ResponseWriter, r *http.Request) {
	q, err := parseQuery(r.URL.RawQuery, "search")
	if err != nil {
		fail(w, http.StatusBadRequest, err)
	} else if s, some, problems, ok := a.searched(w, r, q.Filter); ok {
		matches := countMatches(some, q.Filter)
		matches.Page = Page{Complete: s.status.Complete, Problems: problems}
		matches.Items, matches.Continue = pageOf(s, some, q)
		writeJSON(w, http.StatusOK, matches)
	}
}

func countMatches(some []stack, f Filter) Matches {
	m, constraints, kinds, namespaces := Matches{Actions: map[string]int{}}, counts{}, counts{}, counts{}
	for _, s := range some {
		name, kind := s.name.String(), s.kind.String()
		// Rows come in long runs of one namespace and action, which are counted as one.
		var run row
		length := 0
		endRun := func() {
			if length > 0 {
				m.Total, m.Actions[run.EnforcementAction] = m.Total+length, m.Actions[run.EnforcementAction]+length
				constraints.add(name, run.EnforcementAction, length)
				kinds.add(kind, run.EnforcementAction, length)
				namespaces.add(run.Namespace, run.EnforcementAction, length)
			}
		}
		for _, r := range s.rows {
			if !s.selects(f, r) {
				continue
			}
			if length == 0 || r.Namespace != run.Namespace || r.EnforcementAction != run.EnforcementAction {
				endRun()
				run, length = r, 0
			}
			length++
		}
		endRun()
	}
	m.Constraints, m.Kinds, m.NamespaceCount = constraints.largestFirst(), kinds.largestFirst(), len(namespaces)
	m.Namespaces = namespaces.largestFirst()[:min(len(namespaces), maxNamespaces)]
	return m
}

func pageOf(seen sight, some []stack, q query) (items []finding.Finding, next string) {
	items, room := []finding.Finding{}, pageBytes
	for _, s := range some {
		start := 0
		if order := strings.Compare(s.label(), q.from.Shelf); order < 0 {
			continue
		} else if order == 0 {
			start = s.resume(q.from)
		}
		for i := start; i < len(s.rows); i++ {
			r := s.rows[i]
			if !s.selects(q.Filter, r) {
				continue
			}
			if len(items) == q.limit || room < 0 {
				return items, cursor{Filter: q.digest(), Shelf: s.label(), Position: r.Namespace + "\x00" + r.Name, Skip: i - firstAt(s.rows, r.Key)}.String()
			}
			items, room = append(items, s.finding(seen, r)), room-len(r.Message)-len(r.Details)
		}
	}
	return items, ""
}

// resume returns the position of a cursor's row, or of the next object if that has fewer now.
func (s stack) resume(from cursor) int {
	var key object.Key
	key.Namespace, key.Name, _ = strings.Cut(from.Position, "\x00")
	start := firstAt(s.rows, key)
	for skip := from.Skip; skip > 0 && start < len(s.rows) && s.rows[start].Key == key; skip-- {
		start++
	}
	return start
}
