package publish

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"time"

	"github.com/shardkeeper/shardkeeper/internal/kube/writer"
	"github.com/shardkeeper/shardkeeper/internal/ledger"
	"github.com/shardkeeper/shardkeeper/internal/model/finding"
)

// minStatusInterval is the least time between changes to one status. Each write makes every Gatekeeper Pod reconcile the constraint.
const minStatusInterval = 5 * time.Second

// statusReconciler writes the status of each constraint.
type statusReconciler struct {
	*TermPublisher
	journal journalCursor
	// states is keyed by the constraint's UID.
	states map[string]*statusState
	// cursor is the index of the last constraint that was handled. Going on from there shares a tight write budget fairly.
	cursor int
}

// statusState is the audit result that one constraint's status should hold.
type statusState struct {
	// cached is nil until violations have been read, and once the journal shows that they have changed.
	cached *cachedViolations

	// content is nil until there is a result. Fields that it lacks are left as they are.
	content              map[writer.Field]writer.Value
	changedAt, stampedAt time.Time
	// stamp is the auditTimestamp. It is zero while there is a gap, so the timestamp in the cluster stops advancing.
	stamp writer.Value
}

// cachedViolations is a status's list of violations, and the constraint key and total for which it was read.
type cachedViolations struct {
	key   string
	total int
	list  writer.Value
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
		kept[c.live.uid] = cmp.Or(s.states[c.live.uid], &statusState{})
		targets[c.live.target] = true
	}
	for _, live := range r.deleted {
		targets[live.target] = true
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
	s.clearDeleted(ctx, r)
	return nil
}

// clearDeleted removes the result from each constraint that a finalizer holds, since nothing will update it again.
func (s *statusReconciler) clearDeleted(ctx context.Context, r *round) {
	began := time.Now()
	for _, live := range r.deleted {
		if s.config.Status && !s.shouldYield(r, began) {
			s.writer.Ensure(ctx, live.desiredStatus(map[writer.Field]writer.Value{
				totalField: {}, violationsField: {}, gapsField: writer.ValueOf([]string{"it has been deleted, and so is not audited"}),
			}), live.observed)
		}
	}
}

// readJournal drops the cached violations of each constraint whose findings have changed.
func (s *statusReconciler) readJournal(ctx context.Context, r *round) error {
	if !r.View.Plan.EverSealed || !s.config.Status || len(r.Live) == 0 {
		return nil
	}
	changed := map[string]bool{}
	known, err := s.journal.catchUp(ctx, s.config.Ledger, r, func(change ledger.Change) error {
		changed[change.Constraint] = true
		return nil
	})
	for _, state := range s.states {
		if state.cached != nil && (!known || changed[state.cached.key]) {
			state.cached = nil
		}
	}
	return err
}

func (s *statusReconciler) write(ctx context.Context, r *round, c *constraint, state *statusState) error {
	values := map[writer.Field]writer.Value{}
	if s.config.Status && !c.pending {
		if r.At.Sub(state.changedAt) >= min(minStatusInterval, s.config.Interval) {
			if err := s.refresh(ctx, r, c, state); err != nil {
				return err
			}
		}
		maps.Copy(values, state.content)
		if !state.stamp.IsZero() {
			values[timestampField] = state.stamp
		}
	}
	// In create-only mode the first write is also the last, so it must wait for a total.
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

// refresh updates state from a round. It leaves state alone if the ledger's findings no longer match the round's total.
func (s *statusReconciler) refresh(ctx context.Context, r *round, c *constraint, state *statusState) error {
	content := map[writer.Field]writer.Value{gapsField: writer.ValueOf(gapLines(c.gaps))}
	if c.sealed && (c.examined || c.total > 0) {
		if state.cached == nil || state.cached.key != c.key || state.cached.total != c.total {
			list, err := readViolations(ctx, s.config.Ledger, r, c, s.config.Limit)
			if err != nil || !list.matchesTotal(c.total) {
				return err
			}
			state.cached = &cachedViolations{key: c.key, total: c.total, list: writer.ValueOf(list.descending())}
		}
		content[totalField] = writer.ValueOf(c.total)
		content[violationsField] = state.cached.list
	} else if c.sealed && c.live.audit.TotalViolations == 0 {
		// Nothing could be examined, so a total of zero is removed. It would read as all clear.
		content[totalField] = writer.Value{}
	}
	if state.content == nil {
		state.adopt(content, c.live, r.At)
	}
	changed := !maps.EqualFunc(content, state.content, writer.Value.Equal)
	if changed {
		state.content, state.changedAt = content, r.At
	}
	switch {
	case len(c.gaps) > 0:
		state.stamp = writer.Value{}
	case changed || r.At.Sub(state.stampedAt) >= s.config.Interval:
		state.stamp, state.stampedAt = writer.ValueOf(timestamp(r.At)), r.At
	}
	return nil
}

// adopt takes over an earlier leader's timestamp if the status already holds content, so that a new leader need not write.
func (s *statusState) adopt(content map[writer.Field]writer.Value, live *liveObject, now time.Time) {
	stampedAt, err := time.Parse(time.RFC3339, live.audit.AuditTimestamp)
	if err != nil || stampedAt.After(now) {
		return
	}
	for field, value := range content {
		if !live.observed.Holds(field, value) {
			return
		}
	}
	s.content = content
	s.stamp, s.stampedAt = writer.ValueOf(live.audit.AuditTimestamp), stampedAt
}

// gapLines formats the first few gaps. It returns nil if there are none, which removes the field from a status.
func gapLines(gaps []finding.Problem) (lines []string) {
	for _, gap := range gaps[:min(len(gaps), maxGaps)] {
		lines = append(lines, truncate(gap.Subject.String()+": "+gap.Message, gapBytes))
	}
	if more := len(gaps) - len(lines); more > 0 {
		lines = append(lines, fmt.Sprintf("and %d more; see shardkeeper status", more))
	}
	return lines
}
