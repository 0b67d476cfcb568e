package search

import (
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/shardkeeper/shardkeeper/internal/model/finding"
	"github.com/shardkeeper/shardkeeper/internal/policy/triage"
)

// TotalKey is what the findings of one total have in common. Its JSON is stored in the trend.
type TotalKey struct {
	Constraint finding.Constraint `json:"c"`
	Group      string             `json:"g,omitempty"`
	Kind       string             `json:"k"`
	// Namespace is the object's finding.Object.Scope.
	Namespace string           `json:"n,omitempty"`
	Action    string           `json:"a"`
	Severity  finding.Severity `json:"s,omitempty"`
	Category  string           `json:"t,omitempty"`
	Owner     string           `json:"o,omitempty"`
	Exempt    bool             `json:"x,omitempty"`
	Error     bool             `json:"e,omitempty"`
}

// KeyOf returns the key under which a finding counts.
func KeyOf(found *finding.Finding) TotalKey {
	return TotalKey{
		Constraint: found.Constraint, Group: found.Object.Group, Kind: found.Object.Kind, Namespace: found.Object.Scope(),
		Action: found.EnforcementAction, Severity: found.Severity, Category: found.Category, Owner: found.Owner,
		Exempt: found.Exempt(), Error: found.Error,
	}
}

// Place returns where the findings are.
func (k TotalKey) Place() Place {
	return placeOf(schema.GroupKind{Group: k.Group, Kind: k.Kind}, k.Namespace)
}

// Totals yields keys with counts. A key may come several times.
func (m *Matches) Totals(yield func(TotalKey, int) bool) {
	for s := range m.eachRange {
		for first, length := range s.runs {
			key := TotalKey{
				Constraint: s.name, Group: s.kind.Group, Kind: s.kind.Kind, Namespace: namespaceOf(s.kind, first.Key),
				Action: first.EnforcementAction, Severity: s.guidance.Severity, Category: s.guidance.Category, Owner: first.marks.Owner,
				Exempt: s.isExempt(first), Error: first.Error,
			}
			if !yield(key, length) {
				return
			}
		}
	}
}

// CountedTotals is Matches.Totals from the ledger's own counts, for findings that do not fit in the index.
// Those counts know no namespace, owner or exemption.
func (f *Findings) CountedTotals(yield func(TotalKey, int) bool) {
	audited := AuditedKinds(f.View.Plan)
	for _, count := range f.View.Counts {
		name := f.View.Plan.ConstraintName(count.Constraint)
		guidance := f.Triage.Guidance[name]
		key := TotalKey{
			Constraint: name, Group: count.Kind.Group, Kind: count.Kind.Kind, Action: count.Action,
			Severity: guidance.Severity, Category: guidance.Category, Error: count.Error,
		}
		if name.Kind != "" && audited[count.Kind] && !yield(key, count.Findings) {
			return
		}
	}
}

// ExemptionUsage counts the findings that each Exemption matches.
func (m *Matches) ExemptionUsage() *triage.UsageCounter {
	counter := m.selection.triage.NewUsageCounter(m.selection.now)
	for s := range m.eachRange {
		for _, r := range s.rows {
			if len(r.marks.names) == 0 || !s.selects(r) {
				continue
			}
			for _, name := range r.marks.names {
				counter.Add(name, func() finding.Finding { return m.finding(s, r) })
			}
		}
	}
	return counter
}

func timeOf(milliseconds int64) time.Time { return time.UnixMilli(milliseconds).UTC() }
