package search

import (
	"strings"

	"github.com/shardkeeper/shardkeeper/internal/model/finding"
	"github.com/shardkeeper/shardkeeper/internal/policy/triage"
	"github.com/shardkeeper/shardkeeper/internal/pool"
)

// internedMarks is a row's owner and the Exemptions that match it. Whether those are in force is decided when the row is read.
type internedMarks struct {
	triage.Marks
	// names is that of each Exemption.
	names []string
}

// rowMarker sets the marks of rows under one triage.Snapshot. It is not safe for concurrent use.
type rowMarker struct {
	snapshot *triage.Snapshot
	// interned is keyed by the owner and the names of the Exemptions.
	interned map[[2]string]*internedMarks
}

func newRowMarker(snapshot *triage.Snapshot) *rowMarker {
	return &rowMarker{snapshot: snapshot, interned: map[[2]string]*internedMarks{}}
}

// mark changes rows in place.
func (m *rowMarker) mark(plan *pool.Plan, r findingRange, rows []row) {
	marker := m.snapshot.MarkerFor(plan.ConstraintName(r.constraint))
	var last row
	var namespace *triage.Namespace
	for i := range rows {
		current := &rows[i]
		if i == 0 || current.Namespace != last.Namespace {
			namespace = m.snapshot.Namespaces[current.Namespace]
		}
		o := finding.Object{Group: r.kind.Group, Kind: r.kind.Kind, Namespace: current.Namespace, Name: current.Name}
		marks := marker.Mark(o, current.metadata, &current.Result, namespace)
		if current.marks = last.marks; i == 0 || !marks.Equal(last.marks.Marks) {
			current.marks = m.intern(marks)
		}
		last = *current
	}
}

func (m *rowMarker) intern(marks triage.Marks) *internedMarks {
	names := marks.Names()
	key := [2]string{marks.Owner, strings.Join(names, " ")}
	if m.interned[key] == nil {
		m.interned[key] = &internedMarks{Marks: marks, names: names}
	}
	return m.interned[key]
}
