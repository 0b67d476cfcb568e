package publish

import (
	"cmp"
	"context"
	"encoding/json"
	"slices"

	"github.com/shardkeeper/shardkeeper/internal/ledger"
	"github.com/shardkeeper/shardkeeper/internal/model/finding"
)

// violationsBytes caps the violations in a status. It leaves most of etcd's 1.5 MiB to the rest of the constraint.
const violationsBytes = 512 << 10

// violation is an entry of status.violations, in Gatekeeper's format.
type violation struct {
	Group              string   `json:"group"`
	Version            string   `json:"version"`
	Kind               string   `json:"kind"`
	Name               string   `json:"name"`
	Namespace          string   `json:"namespace,omitempty"`
	Message            string   `json:"message"`
	EnforcementAction  string   `json:"enforcementAction"`
	EnforcementActions []string `json:"enforcementActions,omitempty"`
}

// violationList keeps the first violations that fit in a status.
type violationList struct {
	limit, bytes int
	entries      []json.RawMessage
	full         bool
}

// add takes the findings on one object. Objects must come in order. It reports whether there is room for more.
func (l *violationList) add(findings []finding.Finding) bool {
	violations := make([]violation, len(findings))
	for i, f := range findings {
		violations[i] = violation{
			Group: f.Object.Group, Version: f.Object.Version, Kind: f.Object.Kind, Name: f.Object.Name, Namespace: f.Object.Namespace,
			Message: truncate(f.Message, messageBytes), EnforcementAction: f.EnforcementAction, EnforcementActions: f.EnforcementActions,
		}
	}
	slices.SortFunc(violations, func(a, b violation) int {
		return cmp.Or(cmp.Compare(a.Message, b.Message), cmp.Compare(a.EnforcementAction, b.EnforcementAction))
	})
	for _, v := range violations {
		encoded, _ := json.Marshal(v)
		l.bytes += len(encoded) + len(",")
		if l.bytes > violationsBytes || len(l.entries) == l.limit {
			l.full = true
			break
		}
		l.entries = append(l.entries, encoded)
	}
	l.full = l.full || len(l.entries) == l.limit
	return !l.full
}

// descending returns the entries in the order in which Gatekeeper lists them, or nil if there are none.
func (l *violationList) descending() []json.RawMessage {
	entries := slices.Clone(l.entries)
	slices.Reverse(entries)
	return entries
}

// matchesTotal reports whether the list is consistent with a total that was read at another moment.
func (l *violationList) matchesTotal(total int) bool {
	return len(l.entries) == total || (l.full && len(l.entries) < total)
}

// readViolations reads a constraint's findings from the ledger, and stops once the list is full.
func readViolations(ctx context.Context, l *ledger.Ledger, r *round, c *constraint, limit int) (*violationList, error) {
	list := &violationList{limit: limit, full: limit == 0}
	for _, stream := range r.audited {
		if list.full || c.byKind[stream.GroupKind()] == 0 {
			continue
		}
		query := ledger.FindingsQuery{
			Incarnation: r.View.Incarnation, Kind: stream.GroupKind(), Constraint: c.key, PageSize: limit - len(list.entries),
		}
		if err := l.Findings(ctx, query, func(stored ledger.StoredRecord) bool { return list.add(stored.Findings) }); err != nil {
			return nil, err
		}
	}
	return list, nil
}
