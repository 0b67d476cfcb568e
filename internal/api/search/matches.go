package search

import (
	"context"
	"slices"
	"strings"

	"github.com/shardkeeper/shardkeeper/internal/api"
	"github.com/shardkeeper/shardkeeper/internal/api/auth"
	"github.com/shardkeeper/shardkeeper/internal/model/finding"
	"github.com/shardkeeper/shardkeeper/internal/model/object"
	"github.com/shardkeeper/shardkeeper/internal/pool"
)

// Matches is the findings of an index that a Selection selects.
type Matches struct {
	ranges     []rangeRows
	selection  *Selection
	assessment pool.Assessment
}

// rangeRows is the rows of one constraint on one kind. Some of them may not be selected.
type rangeRows struct {
	findingRange
	name      finding.Constraint
	guidance  finding.Guidance
	rows      []row
	selection *Selection
	// terms holds the search terms that are not in the name of the constraint or the kind, so that a row must have them.
	terms terms
}

// Select applies a selection, and leaves out what the context's auth.Viewer may not see. The assessment says which findings are stale.
func (f *Findings) Select(ctx context.Context, s *Selection, assessment pool.Assessment) (*Matches, error) {
	m := f.selectAll(s, assessment)
	if viewer := auth.ViewerOf(ctx); viewer != nil {
		return m, m.restrict(ctx, viewer)
	}
	return m, nil
}

// Everything selects all findings, for the leader's own use.
func (f *Findings) Everything() *Matches {
	return f.selectAll(newSelection(api.Filter{}, f.View.Plan, f.Triage), pool.Assess(f.View))
}

func (f *Findings) selectAll(s *Selection, assessment pool.Assessment) *Matches {
	var ranges []rangeRows
	for r, rows := range f.rows {
		name, selected := s.constraints[r.constraint]
		if !selected || !s.kinds[r.kind] {
			continue
		}
		// Both the rows and the filter's namespaces are sorted.
		if len(s.Namespaces) > 0 && !isNamespace(r.kind) {
			rows = inNamespaces(rows, s.Namespaces[0], s.Namespaces[len(s.Namespaces)-1])
		}
		ranges = append(ranges, rangeRows{
			findingRange: r, name: name, guidance: s.triage.Guidance[name], rows: rows, selection: s,
			terms: s.terms.notInNames(name, r.kind.Kind),
		})
	}
	slices.SortFunc(ranges, func(a, b rangeRows) int { return strings.Compare(a.sortKey(), b.sortKey()) })
	return &Matches{ranges: ranges, selection: s, assessment: assessment}
}

func inNamespaces(rows []row, first, last string) []row {
	return rows[firstAt(rows, object.Key{Namespace: first}):firstAt(rows, object.Key{Namespace: last + "\x00"})]
}

func (m *Matches) eachRange(yield func(*rangeRows) bool) {
	for i := range m.ranges {
		if !yield(&m.ranges[i]) {
			return
		}
	}
}

func (s *rangeRows) sortKey() string {
	return s.name.Kind + " " + s.name.Name + " " + s.kind.Kind + " " + s.kind.Group
}

func (s *rangeRows) isExempt(r row) bool { return r.marks.ExemptionAt(s.selection.now) != nil }

func (s *rangeRows) selects(r row) bool {
	return (!s.selection.filtersMarks || s.selection.selectsMarks(r.marks.Owner, s.isExempt(r), r.marks.names)) &&
		s.terms.allIn(r.text, r.path) && s.selection.selects(s.kind, r.Key, &r.Result, r.firstSeen)
}

// runs yields a row, and the number of selected rows, of each run of rows that count under the same keys. Runs are long, so
// most filters are checked only once for each.
func (s *rangeRows) runs(yield func(first row, selected int) bool) {
	f := s.selection
	differsInRun := len(s.terms)+len(f.Workloads) > 0 || f.OlderThan != "" || f.NewerThan != ""
	for rest := s.rows; len(rest) > 0; {
		run, selected := rest[:s.runLength(rest)], 0
		if rest = rest[len(run):]; !differsInRun && s.selects(run[0]) {
			selected = len(run)
		}
		for i := 0; differsInRun && i < len(run); i++ {
			if s.selects(run[i]) {
				selected++
			}
		}
		if selected > 0 && !yield(run[0], selected) {
			return
		}
	}
}

func (s *rangeRows) runLength(rows []row) int {
	if isNamespace(s.kind) {
		return 1
	}
	first := rows[0]
	for i, r := range rows {
		if r.marks != first.marks || r.Namespace != first.Namespace ||
			(r.internedResult != first.internedResult && !sameClass(&r.Result, &first.Result)) {
			return i
		}
	}
	return len(rows)
}

func sameClass(a, b *finding.Result) bool {
	return a.Error == b.Error && a.EnforcementAction == b.EnforcementAction && slices.Equal(a.EnforcementActions, b.EnforcementActions)
}

func (m *Matches) finding(s *rangeRows, r row) finding.Finding {
	o := finding.Object{Group: s.kind.Group, Version: r.version, Kind: s.kind.Kind, Namespace: r.Namespace, Name: r.Name}
	found := finding.Finding{
		Constraint: s.name, Object: o, Result: r.Result, Triage: r.marks.Triage(s.guidance, m.selection.now),
		FirstSeen: timeOf(r.firstSeen), Stale: r.stale || m.assessment.IsStale(s.constraint, o),
	}
	found.Metadata = r.metadata
	return found
}

// All yields the findings by constraint, kind, namespace and name.
func (m *Matches) All(yield func(finding.Finding) bool) {
	for s := range m.eachRange {
		for _, r := range s.rows {
			if s.selects(r) && !yield(m.finding(s, r)) {
				return
			}
		}
	}
}

// pageEntry is a row that may be on a page.
type pageEntry struct {
	key finding.SortKey
	*rangeRows
	index int
}

// Page returns one page of the findings, in the query's order and then in that of All.
func (m *Matches) Page(q PageQuery) api.Page {
	page := newPageBuilder(q)
	for _, entry := range m.firstEntries(q) {
		r := entry.rows[entry.index]
		if page.full() {
			page.Continue = q.continueToken(pageCursor{
				Key: entry.key, Range: entry.sortKey(), Position: r.Namespace + "\x00" + r.Name,
				Skip: entry.index - firstAt(entry.rows, r.Key),
			})
			break
		}
		page.add(m.finding(entry.rangeRows, r))
	}
	return page.Page
}

// firstEntries returns, in order, those of a page and the first of the next.
func (m *Matches) firstEntries(q PageQuery) (first []pageEntry) {
	for s := range m.eachRange {
		// Of the rows with the cursor's key, those before start were on earlier pages.
		start := 0
		if order := strings.Compare(s.sortKey(), q.from.Range); order < 0 {
			start = len(s.rows)
		} else if order == 0 {
			start = s.indexOf(q.from)
		}
		for i, r := range s.rows {
			key := q.order.Key(&s.guidance, r.marks.Owner, r.firstSeen)
			full := len(first) > q.limit
			if full && key.Compare(first[q.limit].key) >= 0 {
				if q.order.IsByPolicy() {
					break
				}
				continue
			}
			if order := key.Compare(q.from.Key); (q.from.Range != "" && (order < 0 || (order == 0 && i < start))) || !s.selects(r) {
				continue
			}
			after, _ := slices.BinarySearchFunc(first, key, func(e pageEntry, key finding.SortKey) int { return e.key.Compare(key)*2 - 1 })
			first = slices.Insert(first[:min(len(first), q.limit)], after, pageEntry{key, s, i})
		}
	}
	return first
}

// indexOf finds a cursor's row. If its object has lost findings since, that is the first row of the next object.
func (s *rangeRows) indexOf(from pageCursor) int {
	var key object.Key
	key.Namespace, key.Name, _ = strings.Cut(from.Position, "\x00")
	start := firstAt(s.rows, key)
	for skip := from.Skip; skip > 0 && start < len(s.rows) && s.rows[start].Key == key; skip-- {
		start++
	}
	return start
}
