package notify

import (
	"net/url"
	"slices"
	"time"

	"github.com/shardkeeper/shardkeeper/internal/api/search"
	"github.com/shardkeeper/shardkeeper/internal/ledger"
	"github.com/shardkeeper/shardkeeper/internal/model/finding"
	"github.com/shardkeeper/shardkeeper/internal/model/object"
	"github.com/shardkeeper/shardkeeper/internal/pool"
)

const (
	// maxViolations is the most in one notification. Those with the highest severity come first.
	maxViolations   = 50
	maxMessageBytes = 1024
	withheldMessage = "(the message is left out, since it may quote a Secret or a provider's answer)"
)

func newID(seed string) string { return "msg_" + string(object.Sum([]byte(seed))) }

func (n *Notifier) newNotification(event Type, now time.Time) Notification {
	return Notification{ID: newID(ledger.NewToken()), Type: event, Timestamp: now, Data: Data{Cluster: n.Cluster, URL: n.PageURL}}
}

// byWorkload returns a target's notifications, with all that are opened before all that are resolved.
func (b *batch) byWorkload(o *outbox) (notifications []Notification) {
	type groupKey struct {
		event            finding.EventType
		namespace, owner string
		workload         finding.Workload
	}
	positions := map[groupKey]int{}
	for _, change := range b.changes {
		found := &change.Finding
		if !o.route.selectsFinding(found) {
			continue
		}
		key := groupKey{change.Type, found.Object.Namespace, found.Owner, found.WorkloadOrSelf()}
		if _, exists := positions[key]; !exists {
			positions[key] = len(notifications)
			event := map[finding.EventType]Type{finding.Opened: Opened, finding.Resolved: Resolved}[change.Type]
			notifications = append(notifications, b.about(event, found))
		}
		data := &notifications[positions[key]].Data
		data.Violations = append(data.Violations, b.violation(change))
	}
	for i := 0; !o.takesAlerts() && i < len(notifications); i++ {
		data := &notifications[i].Data
		slices.SortFunc(data.Violations, func(a, b Violation) int { return finding.BySeverity.Compare(a.Finding, b.Finding) })
		data.Omitted = max(len(data.Violations)-maxViolations, 0)
		data.Violations = data.Violations[:len(data.Violations)-data.Omitted]
	}
	return notifications
}

// about returns a notification about a finding's workload, without violations.
func (b *batch) about(event Type, found *finding.Finding) Notification {
	n := b.newNotification(event, b.now)
	d := &n.Data
	d.Complete, d.Namespace, d.Workload, d.Owner = b.assessment.Complete(), found.Object.Namespace, found.WorkloadOrSelf(), found.Owner
	if filter := (url.Values{"workload": {d.Workload.String()}}); d.URL != "" {
		if d.Namespace != "" {
			filter.Set("namespace", d.Namespace)
		}
		d.URL += "#/findings?" + filter.Encode()
	}
	return n
}

func (b *batch) violation(change search.Change) Violation {
	found, o := change.Finding, change.Finding.Object
	resource := object.Resource{Kind: object.Kind{Group: o.Group, Version: o.Version, Kind: o.Kind}, Namespaced: o.Namespace != ""}
	if b.MayQuoteSecrets(found.Constraint, resource) {
		found.Message = withheldMessage
	}
	found.Message, found.Details = finding.Truncate(found.Message, maxMessageBytes), nil
	return Violation{Finding: found, Objects: change.Objects, ExemptionEnded: change.ExemptionEnded, OthersRemain: change.OthersRemain}
}

// updateAlerts fires an alert for each constraint that a workload has begun to violate, and keeps each alert in step with
// the findings that are there now. It reports false if there was no room for one.
func (b *batch) updateAlerts(o *outbox, notifications []Notification) (fit bool) {
	firing, wanted := o.firing(), search.Workloads{}
	for _, a := range firing {
		wanted.Add(a.Constraint, a.Namespace, a.Workload)
	}
	for _, n := range notifications {
		for i := 0; n.Type == Opened && i < len(n.Data.Violations); i++ {
			wanted.Add(n.Data.Violations[i].Finding.Constraint, n.Data.Namespace, n.Data.Workload)
		}
	}
	present, current := search.Workloads{}, map[string]bool{}
	fit = true
	for found := range b.findings.Everything().OnWorkloads(wanted) {
		present.Add(found.Constraint, found.Object.Namespace, found.WorkloadOrSelf())
		if found.Exempt() || !o.route.selectsFinding(&found) {
			continue
		}
		n := b.about(Opened, &found)
		n.Data.Violations = []Violation{b.violation(search.Change{Finding: found, Objects: 1})}
		if a := alertFor("ShardkeeperFinding", "", n); !current[a.id()] {
			current[a.id()] = true
			fit = o.fire(a) && fit
		}
	}
	for _, a := range firing {
		if !current[a.id()] && (present.Has(a.Constraint, a.Namespace, a.Workload) || b.knowsAllFindingsOf(a.Constraint)) {
			o.end(a.id(), b.now)
		}
	}
	return fit
}

// knowsAllFindingsOf reports whether a missing finding has been fixed, and is not just missing from a rebuilt ledger.
func (b *batch) knowsAllFindingsOf(c finding.Constraint) bool {
	constraints := b.findings.View.Plan.Constraints
	i := slices.IndexFunc(constraints, func(planned pool.Constraint) bool { return planned.Constraint == c })
	return b.assessment.Complete() || (i >= 0 && !b.assessment.TotalIsStale(constraints[i].Key))
}
