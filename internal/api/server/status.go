package server

import (
	"slices"
	"time"

	"github.com/shardkeeper/shardkeeper/internal/model/finding"
	"github.com/shardkeeper/shardkeeper/internal/pool"
)

// Status is the answer of StatusPath.
type Status struct {
	// Complete means that every verdict is known and current.
	Complete bool          `json:"complete"`
	Leader   string        `json:"leader"`
	Workers  []pool.Worker `json:"workers"`
	// PoolUnknown means that the ledger cannot be read: Leader, Workers and OPAs are then empty because they are not known.
	PoolUnknown bool `json:"poolUnknown,omitempty"`
	Totals
	Problems []finding.Problem `json:"problems"`
	// LastComplete is when this replica last saw the pool complete.
	LastComplete time.Time        `json:"lastComplete,omitzero"`
	Kinds        []pool.Kind      `json:"kinds,omitempty"`
	OPAs         []pool.OPAStatus `json:"opas,omitempty"`
}

// Totals counts the findings of a whole ledger.
type Totals struct {
	// Ready is false, and Violations nil, until there has been a whole ledger to count.
	Ready      bool `json:"ready"`
	Violations *int `json:"violations"`
	// Errors is how many of the violations are failed evaluations.
	Errors int `json:"errors"`
	// Stale means that the pool cannot vouch for all that is counted.
	Stale bool `json:"stale"`
	// AsOf is when they were counted.
	AsOf        time.Time         `json:"asOf,omitzero"`
	Constraints []ConstraintTotal `json:"constraints,omitempty"`

	byAction map[string]int
}

// ConstraintTotal counts the findings of one constraint.
type ConstraintTotal struct {
	finding.Constraint
	Violations int `json:"violations"`
	Errors     int `json:"errors"`
	// Stale means that the constraint is not evaluated, or that it matches or reads something that is not current.
	Stale bool `json:"stale"`
	// InStatus is nil unless the constraint is in the cluster, with a total in its status.
	InStatus *pool.ConstraintStatus `json:"inStatus,omitempty"`
}

func newStatus(view pool.View, assessment pool.Assessment) Status {
	status := Status{
		Complete: assessment.Complete(),
		Workers:  append([]pool.Worker{}, assessment.Workers...),
		Problems: assessment.Problems,
		Kinds:    assessment.Kinds,
	}
	if view.HasLeader() {
		status.Leader = view.Leader
	}
	if view.Plan != nil {
		status.Totals = count(view, assessment)
	}
	return status
}

// count leaves out what the plan no longer covers, which is on its way out of the ledger.
func count(view pool.View, assessment pool.Assessment) Totals {
	totals := Totals{
		Ready: true, Violations: new(int), Stale: !assessment.Complete(), AsOf: time.Now().UTC().Truncate(time.Millisecond),
		Constraints: make([]ConstraintTotal, len(view.Plan.Constraints)), byAction: map[string]int{},
	}
	byKey := map[string]*ConstraintTotal{}
	for i, c := range view.Plan.Constraints {
		totals.Constraints[i] = ConstraintTotal{Constraint: c.Constraint, Stale: assessment.TotalIsStale(c.Key)}
		if status, found := view.LeaderStatus.Statuses[c.String()]; found {
			totals.Constraints[i].InStatus = &status
		}
		byKey[c.Key] = &totals.Constraints[i]
	}
	for _, count := range view.Counts {
		constraint := byKey[count.Constraint]
		if constraint == nil || !assessment.Audits(count.Kind) {
			continue
		}
		*totals.Violations += count.Findings
		totals.byAction[count.Action] += count.Findings
		if constraint.Violations += count.Findings; count.Error {
			totals.Errors += count.Findings
			constraint.Errors += count.Findings
		}
	}
	return totals
}

// stale returns the totals as they are shown once the ledger is no longer whole.
func (t Totals) stale() Totals {
	t.Stale, t.Constraints = true, slices.Clone(t.Constraints)
	for i := range t.Constraints {
		t.Constraints[i].Stale = true
	}
	return t
}
