package notify

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/shardkeeper/shardkeeper/internal/api/search"
	"github.com/shardkeeper/shardkeeper/internal/ledger"
	"github.com/shardkeeper/shardkeeper/internal/model/finding"
	"github.com/shardkeeper/shardkeeper/internal/policy/triage"
	"github.com/shardkeeper/shardkeeper/internal/pool"
)

// fewWorkloads is the most that any target is told of one by one after an edit of the policies.
const fewWorkloads = 25

// batch turns what has happened since the state into notifications, and moves the state on.
type batch struct {
	*Notifier
	findings   *search.Findings
	assessment pool.Assessment
	now        time.Time

	// changes leaves out the constraints that are new.
	changes []search.Change
	// reasons holds those for a summary to every target.
	reasons []string
	// added holds the new constraints that have been audited now.
	added       map[finding.Constraint]bool
	constraints map[string]knownConstraint
	// totals holds those that are not exempt. It is nil until a summary needs them.
	totals map[search.TotalKey]int
}

func (b *batch) run(ctx context.Context) error {
	view := b.findings.View
	b.compareConstraints()
	if err := b.findChanges(ctx); err != nil {
		return err
	}
	var kinds, targets []string
	for kind := range search.AuditedKinds(view.Plan) {
		kinds = append(kinds, kind.String())
	}
	slices.Sort(kinds)
	dropped := slices.DeleteFunc(slices.Clone(b.state.Kinds), func(kind string) bool { return slices.Contains(kinds, kind) })
	if len(dropped) > 0 {
		b.reasons = append(b.reasons, "no longer audited: "+list(dropped))
	}
	for _, o := range b.outboxes {
		b.notifyTarget(o)
		targets = append(targets, o.Name)
	}
	s := &b.state
	s.Incarnation, s.Journal, s.CheckedAt, s.Policies = view.Incarnation, view.Journal.Number, b.now, view.PoliciesDigest
	s.Constraints, s.Kinds, s.Targets = b.constraints, kinds, targets
	if b.triage != b.findings.Triage.Snapshot {
		b.triage, b.exemptions = b.findings.Triage.Snapshot, encodeExemptions(b.findings.Triage.Exemptions())
	}
	return nil
}

// compareConstraints counts a new constraint as known once its first findings are all in the ledger.
func (b *batch) compareConstraints() {
	plan := b.findings.View.Plan
	b.added, b.constraints = map[finding.Constraint]bool{}, map[string]knownConstraint{}
	for _, c := range plan.Constraints {
		if _, known := b.state.Constraints[c.Key]; !known && (c.Blocked || !b.assessment.Constraint(c.Key).Sealed) {
			continue
		} else if !known {
			b.added[c.Constraint] = true
		}
		quotes := slices.ContainsFunc(plan.Streams,
			func(s pool.Stream) bool { return s.Audited && b.MayQuoteSecrets(c.Constraint, s.Resource) })
		b.constraints[c.Key] = knownConstraint{Constraint: c.Constraint, QuotesSecrets: quotes}
	}
	var deleted []string
	for key, c := range b.state.Constraints {
		if _, remains := b.constraints[key]; !remains {
			deleted = append(deleted, c.String())
		}
	}
	if len(deleted) > 0 {
		b.reasons = append(b.reasons, "deleted, with all findings: "+list(deleted))
	}
}

func (b *batch) findChanges(ctx context.Context) (err error) {
	switch {
	case b.state.Incarnation == "":
		b.reasons, b.added = []string{"the first audit has finished"}, nil
		return nil
	case b.state.Incarnation != b.findings.View.Incarnation:
		b.reasons, b.added = []string{"the ledger has been rebuilt, so what changed meanwhile is not known"}, nil
		return nil
	}
	from := search.Checkpoint{Journal: b.state.Journal, Triage: b.triage, Time: b.state.CheckedAt}
	if current := b.findings.Triage; from.Triage == nil {
		from.Triage = &triage.Snapshot{Rules: current.WithExemptions(decodeExemptions(b.exemptions)), Namespaces: current.Namespaces}
	}
	if b.changes, err = b.findings.ChangesSince(ctx, b.Ledger, from, b.now); errors.Is(err, ledger.ErrLogTrimmed) {
		b.reasons = append(b.reasons, "more has changed than the history holds")
		return nil
	} else if errors.Is(err, search.ErrTooManyChanges) {
		b.reasons = append(b.reasons, err.Error())
		return nil
	}
	known := map[finding.Constraint]knownConstraint{}
	for key, c := range b.state.Constraints {
		if _, remains := b.constraints[key]; remains {
			known[c.Constraint] = c
		}
	}
	b.changes = slices.DeleteFunc(b.changes, func(c search.Change) bool { return known[c.Finding.Constraint].Kind == "" })
	for i := range b.changes {
		// The finding may be from before an edit that was made to stop the constraint from quoting Secrets.
		if found := &b.changes[i].Finding; b.policiesChanged() && known[found.Constraint].QuotesSecrets {
			found.Message = withheldMessage
		}
	}
	return err
}

func (b *batch) policiesChanged() bool { return b.state.Policies != b.findings.View.PoliciesDigest }

func (b *batch) notifyTarget(o *outbox) {
	reasons := slices.Clone(b.reasons)
	if b.state.Incarnation != "" && !slices.Contains(b.state.Targets, o.Name) {
		reasons = append(reasons, "this target is new")
	}
	if len(b.added) > 0 {
		if _, violated := b.openFindings(o); len(violated) > 0 {
			reasons = append(reasons, "new, and audited for the first time: "+list(violated))
		}
	}
	notifications, limit := b.byWorkload(o), o.receiver.limit()
	if b.policiesChanged() {
		limit = fewWorkloads
	}
	if len(notifications) > limit {
		opened := len(slices.DeleteFunc(slices.Clone(notifications), func(n Notification) bool { return n.Type != Opened }))
		reasons = append(reasons, fmt.Sprintf("too many changes to list: %d workloads have new findings, and %d have resolved ones",
			opened, len(notifications)-opened))
		notifications = nil
	}
	if o.takesAlerts() {
		if !b.updateAlerts(o, notifications) {
			reasons = append(reasons, "some findings have no alert, since too many are firing")
		}
		notifications = nil
	}
	if len(reasons) > 0 {
		notifications = append(notifications, b.summary(o, reasons))
	}
	for _, notification := range notifications {
		if !b.enqueue(o, notification) {
			b.replaceQueue(o, b.summary(o, reasons))
			return
		}
	}
}

func (b *batch) summary(o *outbox, reasons []string) Notification {
	summary := b.newNotification(Summary, b.now)
	summary.Data.Complete, summary.Data.Reasons = b.assessment.Complete(), reasons
	summary.Data.Open, _ = b.openFindings(o)
	return summary
}

// openFindings counts a target's findings by severity, and names the added constraints among them.
func (b *batch) openFindings(o *outbox) (bySeverity map[string]int, added []string) {
	if b.totals == nil {
		b.totals = map[search.TotalKey]int{}
		for key, n := range b.findings.Everything().Totals {
			if !key.Exempt {
				b.totals[key] += n
			}
		}
	}
	bySeverity, violated := map[string]int{}, map[string]bool{}
	for key, n := range b.totals {
		if o.route.selects(key.Owner, key.Namespace, key.Severity) {
			bySeverity[finding.OrNone(key.Severity)] += n
			if b.added[key.Constraint] {
				violated[key.Constraint.String()] = true
			}
		}
	}
	return bySeverity, slices.Collect(maps.Keys(violated))
}

// list names the first few in order.
func list(names []string) string {
	const most = 10
	slices.Sort(names)
	if len(names) > most {
		return fmt.Sprintf("%s and %d more", strings.Join(names[:most], ", "), len(names)-most)
	}
	return strings.Join(names, ", ")
}

func encodeExemptions(exemptions []*triage.Exemption) string {
	sources := make([]*unstructured.Unstructured, len(exemptions))
	for i, e := range exemptions {
		sources[i] = e.Source
	}
	encoded, _ := json.Marshal(sources)
	return string(encoded)
}

func decodeExemptions(encoded string) (exemptions []*triage.Exemption) {
	var sources []*unstructured.Unstructured
	if json.Unmarshal([]byte(encoded), &sources) != nil {
		return nil
	}
	for _, source := range sources {
		exemptions = append(exemptions, triage.ParseExemption(source))
	}
	return exemptions
}
