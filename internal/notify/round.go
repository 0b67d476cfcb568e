package notify

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/shardkeeper/shardkeeper/internal/api/search"
	"github.com/shardkeeper/shardkeeper/internal/model/finding"
	"github.com/shardkeeper/shardkeeper/internal/pool"
)

const (
	maxGaps = 10
	// maxHold is how long changes wait for an audit that is under way, so that one edit of a policy makes one summary.
	maxHold = 2 * time.Minute
)

// round reads the pool, and queues what is due.
func (n *Notifier) round(ctx context.Context, now time.Time) error {
	readCtx, cancel := context.WithTimeout(ctx, ledgerTimeout)
	defer cancel()
	view, err := n.observer.Read(readCtx)
	if err != nil {
		if ctx.Err() == nil {
			n.trackGaps([]finding.Problem{finding.Gap(finding.LedgerUnavailable, finding.Component("ledger"), "%v", err)}, now)
		}
		return err
	}
	assessment := pool.Assess(view).WithProblems(n.LocalProblems())
	var findings *search.Findings
	if view.Plan != nil && view.Plan.EverSealed {
		_, findings, err = n.Indexer.Latest(ctx, n.observer)
	}
	if findings != nil {
		assessment = pool.Assess(findings.View).WithProblems(slices.Concat(n.LocalProblems(), findings.Triage.Gaps))
	}
	n.trackGaps(slices.DeleteFunc(slices.Clone(assessment.Problems), func(p finding.Problem) bool { return !p.IsGap() }), now)
	if err != nil || findings == nil || !n.isDue(findings, now) {
		return err
	}
	b := &batch{Notifier: n, findings: findings, assessment: assessment, now: now}
	if err := b.run(ctx); err != nil {
		return err
	}
	n.waitingSince = time.Time{}
	return nil
}

// isDue reports whether something may have changed, and has waited long enough for more to join it.
func (n *Notifier) isDue(f *search.Findings, now time.Time) bool {
	expiry := f.Triage.NextExpiry(n.state.CheckedAt)
	changed := f.View.Incarnation != n.state.Incarnation || f.View.Journal.Number != n.state.Journal || f.Triage.Snapshot != n.triage ||
		(!expiry.IsZero() && !now.Before(expiry)) || len(f.View.Plan.Constraints) != len(n.state.Constraints) ||
		slices.ContainsFunc(n.outboxes, func(o *outbox) bool { return len(o.firing()) > 0 && now.Sub(n.state.CheckedAt) > resendInterval })
	if !changed {
		return false
	}
	if n.waitingSince.IsZero() {
		n.waitingSince = now
	}
	waited := now.Sub(n.waitingSince)
	// Without the Namespaces, notifications would go to the wrong owners.
	ownersUnknown := len(f.Triage.Gaps) > 0 && len(f.Triage.Namespaces) == 0
	return f.Exact && !ownersUnknown && waited >= n.GroupWait && (f.View.Sealed() || waited >= maxHold)
}

// trackGaps tells of a gap once it has lasted, and then of its end.
func (n *Notifier) trackGaps(gaps []finding.Problem, now time.Time) {
	s := &n.state
	switch {
	case len(gaps) == 0 && s.GapNotified:
		n.notifyGap(Complete, nil, now)
		s.GapSince, s.GapNotified = time.Time{}, false
	case len(gaps) == 0:
		s.GapSince = time.Time{}
	case s.GapSince.IsZero():
		s.GapSince = now
	case !s.GapNotified && now.Sub(s.GapSince) >= n.GapAfter:
		n.notifyGap(Incomplete, gaps, now)
		s.GapNotified = true
	}
}

func (n *Notifier) notifyGap(event Type, gaps []finding.Problem, now time.Time) {
	data := Data{Cluster: n.Cluster, URL: n.PageURL, Complete: event == Complete, Since: n.state.GapSince,
		Omitted: max(len(gaps)-maxGaps, 0)}
	for _, gap := range gaps[:min(len(gaps), maxGaps)] {
		gap.Message = finding.Truncate(gap.Message, maxMessageBytes)
		data.Gaps = append(data.Gaps, gap)
	}
	for _, o := range n.outboxes {
		notification := Notification{ID: newID(fmt.Sprint(o.Name, event, data.Since.UnixMilli())), Type: event, Timestamp: now, Data: data}
		a := alertFor("ShardkeeperAuditIncomplete", string(finding.High), notification)
		switch {
		case o.takesAlerts() && event == Complete:
			o.end(a.id(), now)
		case !o.gaps:
		case o.takesAlerts():
			o.fire(a)
		case !n.enqueue(o, notification):
			n.replaceQueue(o, n.newNotification(Summary, now))
			n.enqueue(o, notification)
		}
	}
}

// enqueue reports false if the target's queue is full.
func (n *Notifier) enqueue(o *outbox, notification Notification) bool {
	n.state.Queued++
	return o.add(notification, n.state.Queued)
}

// replaceQueue puts a summary in place of a queue that is full.
func (n *Notifier) replaceQueue(o *outbox, summary Notification) {
	o.clear()
	summary.Data.Reasons = append(summary.Data.Reasons, "earlier notifications were dropped, since too many were waiting for this target")
	n.enqueue(o, summary)
}
