package publish

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/shardkeeper/shardkeeper/internal/kube/writer"
	"github.com/shardkeeper/shardkeeper/internal/ledger"
	"github.com/shardkeeper/shardkeeper/internal/model/finding"
)

// minStatusInterval is the least time between two contents of one status. Each write makes
// every Gatekeeper Pod reconcile the constraint.
const minStatusInterval = 5 * time.Second

// statusReconciler is the duty that writes each constraint's status.
type statusReconciler struct {
	*TermPublisher
	journal journalCursor
	// states is keyed by UID.
	states map[string]*statusState
	// cursor is the last constraint that was seen to, so that each has its share of a tight budget.
	cursor int
}

// statusState is the audit result that one constraint should hold.
type statusState struct {
	key string
	// violations was read for this total, and is of use while isRead is set.
	violations      writer.Value
	total           int
	violationsValid bool

	// content is nil until there is a result. It lacks the fields that are left as they are.
	content              map[writer.Field]writer.Value
	changedAt, stampedAt time.Time
	// stamp is zero while there is a gap.
	stamp writer.Value
}

func (s *statusReconciler) reconcile(ctx context.Context, r *round) error {
	if err := s.readJournal(ctx, r); err != nil {
		return err
	}
	kept, targets := map[string]*statusState{}, map[writer.Target]bool{}
	for _, c := range r.constraints {
		if c.live == nil {
			continue
		}
		if kept[c.live.uid], targets[c.live.target] = s.states[c.live.uid], true; kept[c.live.uid] == nil {
			kept[c.live.uid] = &statusState{}
		}
	}
	s.states = kept
	s.writer.Forget(writer.Constraints, func(target writer.Target) bool { return !targets[target] })

	for began, left := time.Now(), len(r.constraints); left > 0 && !s.shouldYield(r, began); left-- {
		s.cursor = (s.cursor + 1) % len(r.constraints)
		c := r.constraints[s.cursor]
		if c.live == nil {
			continue
		}
		if err := s.write(ctx, r, c, s.states[c.live.uid]); err != nil {
			return err
		}
	}
	return nil
}

func (s *statusReconciler) readJournal(ctx context.Context, r *round) error {
	if !r.View.Plan.EverSealed || !s.config.Status || len(r.Live) == 0 {
		return nil
	}
	changed := map[string]bool{}
	known, err := s.journal.catchUp(ctx, s.config.Ledger, r, func(change ledger.Change) error {
		changed[change.Constraint] = true
		return nil
	})
	for _, m := range s.states {
		m.violationsValid = m.violationsValid && known && !changed[m.key]
	}
	return err
}

func (s *statusReconciler) write(ctx context.Context, r *round, c *constraint, m *statusState) error {
	values := map[writer.Field]writer.Value{}
	if s.config.Status && !c.pending {
		if r.At.Sub(m.changedAt) >= min(minStatusInterval, s.config.Interval) {
			if err := s.refresh(ctx, r, c, m); err != nil {
				return err
			}
		}
		if maps.Copy(values, m.content); !m.stamp.Equal(writer.Value{}) {
			values[timestampField] = m.stamp
		}
	}
	// What is written first would stay for good.
	if _, hasTotal := values[totalField]; s.config.Status && !hasTotal && s.writer.Mode(writer.Constraints) == writer.CreateOnly {
		return nil
	}
	if s.config.ManageCRDs {
		values[byPodField] = c.live.byPod(c.ownGaps)
	}
	if len(values) > 0 {
		s.writer.Ensure(ctx, c.live.desiredStatus(values), c.live.observed)
	}
	return nil
}

// refresh leaves the memory as it is if the ledger has moved on since the round.
func (s *statusReconciler) refresh(ctx context.Context, r *round, c *constraint, m *statusState) error {
	content := map[writer.Field]writer.Value{gapsField: writer.ValueOf(gapLines(c.gaps))}
	// Where nothing could be examined, a zero would read as an all-clear.
	if c.sealed && (c.examined || c.total > 0) {
		if !m.violationsValid || m.key != c.key || m.total != c.total {
			list, err := readViolations(ctx, s.config.Ledger, r, c, s.config.Limit)
			if err != nil || !list.matchesTotal(c.total) {
				return err
			}
			m.key, m.total, m.violations, m.violationsValid = c.key, c.total, writer.ValueOf(list.descending()), true
		}
		content[totalField], content[violationsField] = writer.ValueOf(c.total), m.violations
	} else if c.sealed && c.live.audit.TotalViolations == 0 {
		content[totalField] = writer.Value{}
	}
	if m.content == nil {
		m.adopt(content, c.live, r.At)
	}
	changed := !maps.EqualFunc(content, m.content, writer.Value.Equal)
	if changed {
		m.content, m.changedAt = content, r.At
	}
	switch {
	case len(c.gaps) > 0:
		m.stamp = writer.Value{}
	case changed || r.At.Sub(m.stampedAt) >= s.config.Interval:
		m.stamp, m.stampedAt = writer.ValueOf(timestamp(r.At)), r.At
	}
	return nil
}

// adopt goes on from an earlier leader's status if that is right, so that a handover costs no write.
func (s *statusState) adopt(content map[writer.Field]writer.Value, live *liveObject, now time.Time) {
	stampedAt, err := time.Parse(time.RFC3339, live.audit.AuditTimestamp)
	if err != nil || stampedAt.After(now) || slices.ContainsFunc(slices.Collect(maps.Keys(content)), func(f writer.Field) bool { return !live.observed.Holds(f, content[f]) }) {
		return
	}
	s.content, s.stamp, s.stampedAt = content, writer.ValueOf(live.audit.AuditTimestamp), stampedAt
}

// gapLines is nil when there are none.
func gapLines(gaps []finding.Problem) (lines []string) {
	for _, gap := range gaps[:min(len(gaps), maxGaps)] {
		lines = append(lines, truncate(gap.Subject.String()+": "+gap.Message, gapBytes))
	}
	if more := len(gaps) - len(lines); more > 0 {
		lines = append(lines, fmt.Sprintf("and %d more; see shardkeeper status", more))
	}
	return lines
}
