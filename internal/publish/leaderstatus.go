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

// otherAuditorWindow is how long a second auditor is reported after its last write.
const otherAuditorWindow = 10 * time.Minute

// notes holds what the duties have to say, by topic. It is safe for concurrent use.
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

// leaderStatusReconciler is the duty that tells every replica, and the log, what only the leader knows.
type leaderStatusReconciler struct {
	*TermPublisher
	logged []finding.Problem
}

func (b *leaderStatusReconciler) reconcile(ctx context.Context, r *round) error {
	bulletin := pool.LeaderStatus{
		Problems: finding.SortProblems(slices.Concat(b.writer.Problems(), b.notes.all(), b.secondAuditors(r))),
		Statuses: map[string]pool.ConstraintStatus{},
	}
	for _, problem := range bulletin.Problems {
		if !slices.Contains(b.logged, problem) {
			b.config.Logger.Warn(string(problem.Severity), "subject", problem.Subject.String(), "problem", problem.Message)
		}
	}
	b.logged = bulletin.Problems
	for _, c := range r.constraints {
		if c.live != nil && c.live.hasTotal {
			bulletin.Statuses[c.String()] = c.live.audit
		}
	}
	encoded, err := json.Marshal(bulletin)
	if err != nil || bytes.Equal(encoded, r.View.State.LeaderStatus) {
		return err
	}
	return b.term.SetLeaderStatus(ctx, encoded)
}

// secondAuditors names those who write audit results too. In the shadow of one, that is as it should be.
func (b *leaderStatusReconciler) secondAuditors(r *round) (problems []finding.Problem) {
	for _, c := range r.constraints {
		if b.config.Status && c.live != nil && c.live.otherAuditor != "" && r.At.Sub(c.live.otherAuditorAt) < otherAuditorWindow {
			problems = append(problems, finding.Note(finding.WriteConflict, finding.Component("constraint status"), "a second auditor, the field manager %q, writes it too; "+
				"if that is Gatekeeper, give it --audit-interval=0, or give Shardkeeper --write-status=false", c.live.otherAuditor))
		}
	}
	return problems
}
