package publish

import (
	"bytes"
	"context"
	"encoding/json"
	"slices"
	"sync"
	"time"

	"github.com/shardkeeper/shardkeeper/internal/model/finding"
	"github.com/shardkeeper/shardkeeper/internal/pool"
)

// otherAuditorWindow is how long another auditor is still reported after its last write.
const otherAuditorWindow = 10 * time.Minute

// notes holds the reconcilers' current problems, by topic. It is safe for concurrent use.
type notes struct {
	mu      sync.Mutex
	byTopic map[string][]finding.Problem
}

func (n *notes) set(topic string, problems ...finding.Problem) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.byTopic == nil {
		n.byTopic = map[string][]finding.Problem{}
	}
	n.byTopic[topic] = problems
}

func (n *notes) all() (problems []finding.Problem) {
	n.mu.Lock()
	defer n.mu.Unlock()
	for _, some := range n.byTopic {
		problems = append(problems, some...)
	}
	return problems
}

// leaderStatusReconciler stores what only the leader knows in the ledger, so that every coordinator can serve it.
// It also logs each new problem.
type leaderStatusReconciler struct {
	*TermPublisher
	logged []finding.Problem
}

func (l *leaderStatusReconciler) reconcile(ctx context.Context, r *round) error {
	status := pool.LeaderStatus{
		Problems: slices.Concat(l.writer.Problems(), l.notes.all(), l.otherAuditors(r)),
		Statuses: map[string]pool.ConstraintStatus{},
	}
	for _, task := range l.config.Tasks {
		task.AddStatus(&status)
	}
	status.Problems = finding.SortProblems(status.Problems)
	for _, problem := range status.Problems {
		if !slices.Contains(l.logged, problem) {
			l.config.Logger.Warn(string(problem.Severity), "subject", problem.Subject.String(), "problem", problem.Message)
		}
	}
	l.logged = status.Problems
	for _, c := range r.constraints {
		if c.live != nil && c.live.hasTotal {
			status.Statuses[c.String()] = c.live.audit
		}
	}
	encoded, err := json.Marshal(status)
	if err != nil || bytes.Equal(encoded, r.View.State.LeaderStatus) {
		return err
	}
	return l.term.SetLeaderStatus(ctx, encoded)
}

// otherAuditors reports other clients that write audit results to constraints. With --write-status=false, that is expected.
func (l *leaderStatusReconciler) otherAuditors(r *round) (problems []finding.Problem) {
	for _, c := range r.constraints {
		if l.config.Status && c.live != nil && c.live.otherAuditor != "" && r.At.Sub(c.live.otherAuditorAt) < otherAuditorWindow {
			problems = append(problems, finding.Note(finding.WriteConflict, finding.Component("constraint status"),
				"a second auditor, the field manager %q, writes it too; "+
					"if that is Gatekeeper, give it --audit-interval=0, or give Shardkeeper --write-status=false", c.live.otherAuditor))
		}
	}
	return problems
}
