package search

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/shardkeeper/shardkeeper/internal/ledger"
	"github.com/shardkeeper/shardkeeper/internal/model/finding"
	"github.com/shardkeeper/shardkeeper/internal/policy/triage"
	"github.com/shardkeeper/shardkeeper/internal/pool"
)

// maxChanged and maxChangedBytes bound the findings that are held to work out what has changed. An edit of a policy can change them all.
const maxChanged, maxChangedBytes = 50_000, 32 << 20

// ErrTooManyChanges means that they do not fit in those bounds.
var ErrTooManyChanges = errors.New("too many findings have changed to list them")

// Change says that a workload has begun or ceased to violate a constraint in some way. A Pod that replaces another with the
// same violation is no Change. Neither is another action, or a finding that is exempt.
type Change struct {
	// Type is finding.Opened or finding.Resolved.
	Type finding.EventType
	// Finding is the oldest of those that have opened or been resolved, and Objects is how many objects had them.
	Finding finding.Finding
	Objects int
	// ExemptionEnded means that the findings are not new, but are no longer exempt.
	ExemptionEnded bool
	// OthersRemain means that they are resolved, but that the workload still violates the constraint with another message.
	OthersRemain bool
}

// Checkpoint is the moment after which to look for changes.
type Checkpoint struct {
	// Journal is the number of the last entry of the journal then.
	Journal int64
	// Triage and Time say which findings were exempt then.
	Triage *triage.Snapshot
	Time   time.Time
}

// violationKey is equal for the same violation on different objects of a workload.
type violationKey struct {
	Violator
	message string
	failed  bool
}

func violationOf(found *finding.Finding) violationKey {
	message := found.Message
	// Messages often name their Pod. Any other name may be short enough to be part of a word.
	if found.Workload.Name != "" && strings.HasPrefix(found.Object.Name, found.Workload.Name+"-") {
		message = strings.ReplaceAll(message, found.Object.Name, "")
	}
	return violationKey{violatorOf(found), message, found.Error}
}

// violationHistory is what has happened to one violation since a Checkpoint.
type violationHistory struct {
	// oldest is the first seen of the findings that counted at the Checkpoint or since, and objects is how many objects had one.
	oldest  finding.Finding
	objects int
	// before means that one counted at the Checkpoint.
	before bool
	// isNew means that one of them did not exist at the Checkpoint.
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
	// counted holds the objects of each violation, and bytes is the size of the text in violations.
	counted map[countedKey]bool
	bytes   int
	// changed holds the records that the journal has a change of.
	changed map[recordKey]bool
	// violating holds those with a finding now, and failing those with a failed evaluation.
	violating, failing map[Violator]bool
}

type countedKey struct {
	violation  *violationHistory
	kind, name string
}

// ChangesSince returns what has changed up to the findings' own view, by workload. The findings must be Exact. It ignores constraints
// and kinds that are no longer audited. It fails with ErrTooManyChanges, or with ledger.ErrLogTrimmed if the journal is too short.
func (f *Findings) ChangesSince(ctx context.Context, l *ledger.Ledger, from Checkpoint, now time.Time) ([]Change, error) {
	c := &changeFinder{
		Matches: f.Everything(), from: from, violations: map[violationKey]*violationHistory{}, counted: map[countedKey]bool{},
		changed: map[recordKey]bool{}, violating: map[Violator]bool{}, failing: map[Violator]bool{},
	}
	c.selection.now = now
	if err := c.walkJournal(ctx, l, f.View, from.Journal, c.addJournalled); err != nil {
		return nil, err
	}
	if err := c.addEndedExemptions(); err != nil {
		return nil, err
	}
	c.addCurrent()
	var changes []Change
	for key, v := range c.violations {
		if !v.before {
			changes = append(changes, Change{Type: finding.Opened, Finding: v.oldest, Objects: v.objects, ExemptionEnded: !v.isNew})
		}
		// While its evaluation fails, a workload is not known to have lost a violation.
		if !v.remains && (key.failed || !c.failing[key.Violator]) {
			changes = append(changes,
				Change{Type: finding.Resolved, Finding: v.oldest, Objects: v.objects, OthersRemain: c.violating[key.Violator]})
		}
	}
	slices.SortFunc(changes, func(a, b Change) int {
		return cmp.Or(cmp.Compare(a.Type, b.Type), finding.Compare(a.Finding, b.Finding))
	})
	return changes, nil
}

// walkJournal visits the changes after an entry that are of an audited kind and a current constraint, with their triage of today.
func (m *Matches) walkJournal(
	ctx context.Context, l *ledger.Ledger, view pool.View, journal int64, visit func(_ recordKey, before, after []finding.Finding) error,
) error {
	return l.WalkJournal(ctx, view.Incarnation, ledger.JournalPosition{Number: journal}, view.Journal, func(change ledger.Change) error {
		name, planned := m.selection.constraints[change.Constraint]
		if !planned || !m.selection.kinds[change.Kind] {
			return nil
		}
		before, after, err := change.Findings()
		if err != nil {
			return err
		}
		for _, findings := range [][]finding.Finding{before, after} {
			for i := range findings {
				findings[i].Constraint = name
				m.selection.triage.Apply(&findings[i], m.selection.now)
			}
		}
		o := finding.Object{Group: change.Kind.Group, Kind: change.Kind.Kind, Namespace: change.Namespace, Name: change.Name}
		return visit(recordOf(name, o), before, after)
	})
}

// count adds a finding that was not exempt to its violation.
func (c *changeFinder) count(found finding.Finding) *violationHistory {
	// The metadata would keep the journal's whole entry in memory.
	found.Metadata, found.Details = "", nil
	key := violationOf(&found)
	v := c.violations[key]
	if v == nil {
		v = &violationHistory{oldest: found}
		c.violations[key], c.bytes = v, c.bytes+2*len(found.Message)
	} else if finding.ByAge.Compare(found, v.oldest) < 0 {
		v.oldest = found
	}
	if counted := (countedKey{v, found.Object.Kind, found.Object.Name}); !c.counted[counted] {
		c.counted[counted] = true
		v.objects++
	}
	return v
}

func (c *changeFinder) checkSize() error {
	if max(len(c.counted), len(c.changed)) > maxChanged || c.bytes > maxChangedBytes {
		return ErrTooManyChanges
	}
	return nil
}

// countedBefore reports whether a finding that existed at the Checkpoint was not exempt then.
func (c *changeFinder) countedBefore(found finding.Finding) bool {
	c.from.Triage.Apply(&found, c.from.Time)
	return !found.Exempt()
}

func (c *changeFinder) addJournalled(record recordKey, before, after []finding.Finding) error {
	if !c.changed[record] {
		c.changed[record] = true
		for _, found := range before {
			if c.countedBefore(found) {
				c.count(found).before = true
			}
		}
	}
	opened, _ := finding.Difference(before, after)
	for _, found := range after {
		if !found.Exempt() {
			c.count(found)
		}
	}
	for _, found := range opened {
		if !found.Exempt() {
			c.count(found).isNew = true
		}
	}
	return c.checkSize()
}

// addEndedExemptions looks at every finding, and so only if an Exemption may have ended.
func (c *changeFinder) addEndedExemptions() error {
	earlier := c.from.Triage
	expiry := earlier.NextExpiry(c.from.Time)
	if expiry.IsZero() || (earlier == c.selection.triage.Snapshot && c.selection.now.Before(expiry)) {
		return nil
	}
	for s := range c.eachRange {
		marker := earlier.MarkerFor(s.name)
		for _, r := range s.rows {
			o := finding.Object{Group: s.kind.Group, Kind: s.kind.Kind, Namespace: r.Namespace, Name: r.Name}
			marks := marker.Mark(o, r.metadata, &r.Result, earlier.Namespaces[r.Namespace])
			if marks.ExemptionAt(c.from.Time) != nil && !s.isExempt(r) {
				c.count(c.finding(s, r))
			}
			if err := c.checkSize(); err != nil {
				return err
			}
		}
	}
	return nil
}

// addCurrent adds what the index has of each violation. A record that the journal has no change of was the same at the Checkpoint.
func (c *changeFinder) addCurrent() {
	workloads := Workloads{}
	for key := range c.violations {
		workloads.Add(key.Constraint, key.Namespace, key.Workload)
	}
	for found := range c.OnWorkloads(workloads) {
		key := violationOf(&found)
		c.violating[key.Violator], c.failing[key.Violator] = true, c.failing[key.Violator] || found.Error
		if v := c.violations[key]; v != nil {
			v.remains = true
			v.before = v.before || (!c.changed[recordOf(found.Constraint, found.Object)] && c.countedBefore(found))
		}
	}
}
