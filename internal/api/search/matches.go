package search

import (
	"slices"
	"strings"
	"time"

	"github.com/shardkeeper/shardkeeper/internal/api"
	"github.com/shardkeeper/shardkeeper/internal/model/finding"
	"github.com/shardkeeper/shardkeeper/internal/model/object"
	"github.com/shardkeeper/shardkeeper/internal/pool"
)

// Matches is the findings of an index that a Selection selects.
type Matches struct {
	ranges     []rangeRows
	assessment pool.Assessment
}

// rangeRows is the rows of one constraint on one kind. Some of them may not be selected.
type rangeRows struct {
	findingRange
	name      finding.Constraint
	rows      []row
	selection *Selection
	// terms holds the search terms that are not in the name of the constraint or the kind, so that a row must have them.
	terms terms
}

// Select applies a selection. The assessment says which findings are stale.
func (all Rows) Select(s *Selection, assessment pool.Assessment) Matches {
	var ranges []rangeRows
	for r, rows := range all {
		name, selected := s.constraints[r.constraint]
		if !selected || !s.kinds[r.kind] {
			continue
		}
		// Both the rows and the filter's namespaces are sorted.
		if len(s.Namespaces) > 0 && !isNamespace(r.kind) {
			first, last := s.Namespaces[0], s.Namespaces[len(s.Namespaces)-1]
			rows = rows[firstAt(rows, object.Key{Namespace: first}):firstAt(rows, object.Key{Namespace: last + "\x00"})]
		}
		remaining := s.terms.notInNames(name, r.kind.Kind)
		ranges = append(ranges, rangeRows{findingRange: r, name: name, rows: rows, selection: s, terms: remaining})
	}
	slices.SortFunc(ranges, func(a, b rangeRows) int { return strings.Compare(a.sortKey(), b.sortKey()) })
	return Matches{ranges: ranges, assessment: assessment}
}

func (s *rangeRows) sortKey() string {
	return s.name.Kind + " " + s.name.Name + " " + s.kind.Kind + " " + s.kind.Group
}

func (s *rangeRows) selects(r row) bool {
	return s.terms.allIn(r.text, r.path) && s.selection.selects(s.kind, r.Key, &r.Result, r.firstSeen)
}

func (m *Matches) finding(s *rangeRows, r row) finding.Finding {
	o := finding.Object{Group: s.kind.Group, Version: r.version, Kind: s.kind.Kind, Namespace: r.Namespace, Name: r.Name}
	return finding.Finding{
		Constraint: s.name, Object: o, Result: r.Result, FirstSeen: time.UnixMilli(r.firstSeen).UTC(),
		Stale: r.stale || m.assessment.IsStale(s.constraint, o),
	}
}

// All yields the findings by constraint, kind, namespace and name.
func (m *Matches) All(yield func(finding.Finding) bool) {
	for _, s := range m.ranges {
		for _, r := range s.rows {
			if s.selects(r) && !yield(m.finding(&s, r)) {
				return
			}
		}
	}
}

// Page returns one page of the findings, in the order of All.
func (m *Matches) Page(q PageQuery) api.Page {
	page := newPageBuilder(q)
	for _, s := range m.ranges {
		start := 0
		if order := strings.Compare(s.sortKey(), q.from.Range); order < 0 {
			continue
		} else if order == 0 {
			start = s.indexOf(q.from)
		}
		for i := start; i < len(s.rows); i++ {
			r := s.rows[i]
			if !s.selects(r) {
				continue
			}
			if page.full() {
				next := pageCursor{Range: s.sortKey(), Position: r.Namespace + "\x00" + r.Name, Skip: i - firstAt(s.rows, r.Key)}
				page.Continue = q.continueToken(next)
				return page.Page
			}
			page.add(m.finding(&s, r))
		}
	}
	return page.Page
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
