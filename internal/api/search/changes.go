package search

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/shardkeeper/shardkeeper/internal/ledger"
	"github.com/shardkeeper/shardkeeper/internal/model/finding"
	"github.com/shardkeeper/shardkeeper/internal/policy/triage"
)

// Change says that a workload has begun or ceased to violate a constraint in some way. A Pod that replaces another with the
// same violation is no Change, and neither is a finding that is exempt.
type Change struct {
	// Type is finding.Opened or finding.Resolved.
	Type finding.EventType
	// Finding is the oldest of those that have opened or been resolved, and Objects is how many objects had them.
	Finding finding.Finding
	Objects int
	// ExemptionEnded means that the findings are not new, but are no longer exempt.
	ExemptionEnded bool
}

// Checkpoint is the moment after which to look for changes.
type Checkpoint struct {
	// Journal is the number of the last entry of the journal then.
	Journal int64
	// Triage and Time say which findings were exempt then. Triage is nil to ignore changes of that.
	Triage *triage.Snapshot
	Time   time.Time
}

// violationKey is equal for the same violation on different objects of a workload.
type violationKey struct {
	workloadKey
	constraint      finding.Constraint
	action, message string
}

func violationOf(found *finding.Finding) violationKey {
	message := found.Message
	// Messages often name their Pod. Any other name may be short enough to be part of a word.
	if found.Workload.Name != "" && strings.HasPrefix(found.Object.Name, found.Workload.Name+"-") {
		message = strings.ReplaceAll(message, found.Object.Name, "")
	}
	return violationKey{workloadKey{found.Object.Namespace, found.WorkloadOrSelf()}, found.Constraint, found.Action(), message}
}

// violationHistory is what has happened to one violation since a Checkpoint.
type violationHistory struct {
	// before holds the findings that counted at the Checkpoint, and since those that have counted after it, by object.
	before, since map[finding.Object]finding.Finding
	// isNew means that one of since did not exist at the Checkpoint.
	isNew bool
	// remains means that some finding has it now, exempt or not.
	remains bool
}

type recordKey struct {
	constraint finding.Constraint
	object     finding.Object
}

func recordOf(c finding.Constraint, o finding.Object) recordKey {
	o.Version = ""
	return recordKey{c, o}
}

// changeFinder collects the violations that may have changed.
type changeFinder struct {
	*Matches
	from       Checkpoint
	violations map[violationKey]*violationHistory
	// changed holds the records that the journal has a change of.
	changed map[recordKey]bool
}

// ChangesSince returns what has changed up to the findings' own view, by workload. The findings must be Exact.
// It ignores constraints and kinds that are no longer audited, and fails with ledger.ErrLogTrimmed if the journal is too short.
func (f *Findings) ChangesSince(ctx context.Context, l *ledger.Ledger, from Checkpoint, now time.Time) ([]Change, error) {
	c := &changeFinder{
		Matches: f.Everything(), from: from, violations: map[violationKey]*violationHistory{}, changed: map[recordKey]bool{},
	}
	c.selection.now = now
	if from.Triage == nil {
		c.from.Triage, c.from.Time = f.Triage.Snapshot, now
	}
	if err := l.WalkJournal(ctx, f.View.Incarnation, ledger.JournalPosition{Number: from.Journal}, f.View.Journal,
		c.addJournalled); err != nil {
		return nil, err
	}
	c.addEndedExemptions()
	c.addCurrent()
	var changes []Change
	for _, v := range c.violations {
		if len(v.before) == 0 && len(v.since) > 0 {
			changes = append(changes, changeOf(finding.Opened, v.since, !v.isNew))
		}
		if len(v.before)+len(v.since) > 0 && !v.remains {
			maps.Copy(v.since, v.before)
			changes = append(changes, changeOf(finding.Resolved, v.since, false))
		}
	}
	slices.SortFunc(changes, func(a, b Change) int {
		return cmp.Or(cmp.Compare(a.Type, b.Type), finding.Compare(a.Finding, b.Finding))
	})
	return changes, nil
}

func changeOf(event finding.EventType, findings map[finding.Object]finding.Finding, exemptionEnded bool) Change {
	oldest := slices.MinFunc(slices.Collect(maps.Values(findings)), finding.ByAge.Compare)
	return Change{Type: event, Finding: oldest, Objects: len(findings), ExemptionEnded: exemptionEnded}
}

func (c *changeFinder) historyOf(found *finding.Finding) *violationHistory {
	key := violationOf(found)
	if c.violations[key] == nil {
		c.violations[key] = &violationHistory{before: map[finding.Object]finding.Finding{}, since: map[finding.Object]finding.Finding{}}
	}
	return c.violations[key]
}

// countedBefore reports whether a finding that existed at the Checkpoint was not exempt then.
func (c *changeFinder) countedBefore(found finding.Finding) bool {
	c.from.Triage.Apply(&found, c.from.Time)
	return !found.Exempt()
}

func (c *changeFinder) addJournalled(change ledger.Change) error {
	name, planned := c.selection.constraints[change.Constraint]
	if !planned || !c.selection.kinds[change.Kind] {
		return nil
	}
	before, after, err := change.Findings()
	for _, findings := range [][]finding.Finding{before, after} {
		for i := range findings {
			findings[i].Constraint = name
			c.selection.triage.Apply(&findings[i], c.selection.now)
		}
	}
	o := finding.Object{Group: change.Kind.Group, Kind: change.Kind.Kind, Namespace: change.Namespace, Name: change.Name}
	if record := recordOf(name, o); !c.changed[record] {
		c.changed[record] = true
		for _, found := range before {
			if c.countedBefore(found) {
				c.historyOf(&found).before[found.Object] = found
			}
		}
	}
	opened, _ := finding.Difference(before, after)
	for _, found := range after {
		if !found.Exempt() {
			c.historyOf(&found).since[found.Object] = found
		}
	}
	for _, found := range opened {
		if !found.Exempt() {
			c.historyOf(&found).isNew = true
		}
	}
	return err
}

// addEndedExemptions looks at every finding, and so only if an Exemption may have ended.
func (c *changeFinder) addEndedExemptions() {
	earlier := c.from.Triage
	expiry := earlier.NextExpiry(c.from.Time)
	if expiry.IsZero() || (earlier == c.selection.triage.Snapshot && c.selection.now.Before(expiry)) {
		return
	}
	for s := range c.eachRange {
		marker := earlier.MarkerFor(s.name)
		for _, r := range s.rows {
			o := finding.Object{Group: s.kind.Group, Kind: s.kind.Kind, Namespace: r.Namespace, Name: r.Name}
			marks := marker.Mark(o, r.metadata, &r.Result, earlier.Namespaces[r.Namespace])
			if marks.ExemptionAt(c.from.Time) != nil && !s.isExempt(r) {
				found := c.finding(s, r)
				c.historyOf(&found).since[found.Object] = found
			}
		}
	}
}

// addCurrent adds what the index has of each violation. A record that the journal has no change of was the same at the Checkpoint.
func (c *changeFinder) addCurrent() {
	workloads := Workloads{}
	for key := range c.violations {
		workloads.Add(key.constraint, key.namespace, key.Workload)
	}
	for found := range c.OnWorkloads(workloads) {
		if v := c.violations[violationOf(&found)]; v != nil {
			v.remains = true
			if len(v.before) == 0 && !c.changed[recordOf(found.Constraint, found.Object)] && c.countedBefore(found) {
				v.before[found.Object] = found
			}
		}
	}
}
