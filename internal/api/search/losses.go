package search

import (
	"context"
	"iter"
	"time"

	"github.com/shardkeeper/shardkeeper/internal/ledger"
	"github.com/shardkeeper/shardkeeper/internal/model/finding"
)

// Violator is a workload, with a constraint that it has had findings of. Its JSON is stored in the trend.
type Violator struct {
	Constraint finding.Constraint `json:"c"`
	Namespace  string             `json:"n,omitempty"`
	Workload   finding.Workload   `json:"w"`
}

func violatorOf(found *finding.Finding) Violator {
	return Violator{Constraint: found.Constraint, Namespace: found.Object.Namespace, Workload: found.WorkloadOrSelf()}
}

// Loss is the oldest of the findings that a Violator has lost. It is a failed evaluation only if all of them are.
type Loss struct {
	Key       TotalKey
	FirstSeen time.Time
}

// LossesSince returns the findings that have gone after an entry of the journal, whether or not they were exempt.
// It has the conditions and the errors of ChangesSince.
func (f *Findings) LossesSince(ctx context.Context, l *ledger.Ledger, journal int64) (map[Violator]Loss, error) {
	losses := map[Violator]Loss{}
	return losses, f.Everything().walkJournal(ctx, l, f.View, journal, func(_ recordKey, before, after []finding.Finding) error {
		_, resolved := finding.Difference(before, after)
		for i := range resolved {
			found, violator := &resolved[i], violatorOf(&resolved[i])
			oldest, known := losses[violator]
			if !known || (!found.Error && (oldest.Key.Error || found.FirstSeen.Before(oldest.FirstSeen))) {
				losses[violator] = Loss{Key: KeyOf(found), FirstSeen: found.FirstSeen}
			}
		}
		if len(losses) > maxChanged {
			return ErrTooManyChanges
		}
		return nil
	})
}

// StillViolating returns those of some Violators that have a finding of their constraint now.
func (f *Findings) StillViolating(violators iter.Seq[Violator]) map[Violator]bool {
	workloads, violating := Workloads{}, map[Violator]bool{}
	for v := range violators {
		workloads.Add(v.Constraint, v.Namespace, v.Workload)
	}
	for found := range f.Everything().OnWorkloads(workloads) {
		violating[violatorOf(&found)] = true
	}
	return violating
}
