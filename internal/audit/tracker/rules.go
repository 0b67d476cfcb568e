package tracker

import (
	"slices"
	"time"

	"github.com/shardkeeper/shardkeeper/internal/audit"
	"github.com/shardkeeper/shardkeeper/internal/model/object"
	"github.com/shardkeeper/shardkeeper/internal/policy"
	"github.com/shardkeeper/shardkeeper/internal/policy/match"
)

// Hold is a reason not to evaluate a constraint for now. Its last findings stay meanwhile. A greater Hold overrides a lesser.
type Hold int

const (
	// NotHeld lets a constraint be evaluated.
	NotHeld Hold = iota
	// Waiting means that an input is still being loaded. The Tracker does not count as Evaluated meanwhile.
	Waiting
	// Blocked means that the constraint is broken, or that an input cannot be read.
	Blocked
)

// Rule is a constraint as it applies to one kind.
type Rule struct {
	*policy.Constraint
	Hold Hold
	// InventoryID identifies the kinds and namespaces in the constraint's inventory. When it changes, all objects are evaluated again.
	InventoryID string
}

// EvalContext is everything that verdicts depend on besides the objects themselves.
type EvalContext struct {
	Rules []Rule
	// Excluded holds the namespaces to which only the Native constraints apply.
	Excluded match.Globs
	Data     audit.ReferenceData
}

// AffectedBy reports whether a change in the reference data could change any verdict.
func (c EvalContext) AffectedBy(changed audit.Invalidation) bool {
	return slices.ContainsFunc(c.Rules, func(rule Rule) bool {
		return rule.Needs.ReadsObjectsOf(changed.Resource) || (rule.Needs.Namespace && changed.Resource.Kind == object.NamespaceKind())
	})
}

// Waiting reports whether any rule waits for an input.
func (c EvalContext) Waiting() bool {
	return slices.ContainsFunc(c.Rules, func(rule Rule) bool { return rule.Hold == Waiting })
}

// Update replaces the EvalContext, and schedules the objects that this affects.
// The invalidations must name every difference between the old reference data and the new.
func (t *Tracker) Update(next EvalContext, invalidations []audit.Invalidation, now time.Time) {
	last := t.evalContext
	t.evalContext = next
	for _, invalidation := range invalidations {
		t.applyInvalidation(invalidation, now)
	}
	if slices.Equal(last.Rules, next.Rules) && slices.Equal(last.Excluded, next.Excluded) {
		return
	}
	t.nextGeneration(last.Rules)
	t.pruneProviderVerdicts()
	lostRule := slices.ContainsFunc(last.Rules, func(rule Rule) bool { return !t.hasRule(rule.Key) })
	for _, e := range t.entries {
		if e.digest == "" {
			continue
		}
		excluded := t.excluded(e)
		if excluded != last.Excluded.MatchNamespaceOf(t.kind.GroupKind(), e.key) {
			e.generation = 0
		}
		if lostRule || excluded {
			t.updateMatches(e, nil)
		}
		_, missing := t.missing[e]
		isObsolete := func(v verdict) bool { return !t.applies(v.constraint(), excluded) }
		if missing || t.needsBody(e) || slices.ContainsFunc(e.verdicts, isObsolete) {
			t.markUnevaluated(e)
			t.schedule(e, now)
		}
	}
}

// nextGeneration starts a generation, and records which of the current rules differ from the last ones.
func (t *Tracker) nextGeneration(last []Rule) {
	earlier := make(map[string]Rule, len(last))
	for _, rule := range last {
		earlier[rule.Key] = rule
	}
	t.generation++
	changedIn := make(map[string]int, len(t.evalContext.Rules))
	for _, rule := range t.evalContext.Rules {
		changedIn[rule.Key] = t.generation
		old, found := earlier[rule.Key]
		if found && old.Version == rule.Version && old.Hold == rule.Hold && old.InventoryID == rule.InventoryID {
			changedIn[rule.Key] = t.changedIn[rule.Key]
		}
	}
	t.changedIn = changedIn
}

func (t *Tracker) hasRule(constraint string) bool { return t.changedIn[constraint] > 0 }

func (t *Tracker) excluded(e *entry) bool {
	return t.evalContext.Excluded.MatchNamespaceOf(t.kind.GroupKind(), e.key)
}

// applies reports whether a constraint is among the rules for an object, which may be in an excluded namespace.
func (t *Tracker) applies(constraint string, excluded bool) bool {
	return t.hasRule(constraint) &&
		(!excluded || slices.ContainsFunc(t.evalContext.Rules, func(rule Rule) bool { return rule.Native && rule.Key == constraint }))
}

// isDue reports whether the object must be evaluated under the rule, because one of the two or an input has changed.
func (t *Tracker) isDue(e *entry, rule Rule) bool {
	return rule.Hold == NotHeld && (t.changedIn[rule.Key] > e.generation || slices.Contains(e.invalidated, rule.Key)) &&
		(rule.Native || !t.excluded(e))
}

// needsBody reports whether any rule is due. Verdicts can be dropped without the body.
func (t *Tracker) needsBody(e *entry) bool {
	return e.digest != "" && slices.ContainsFunc(t.evalContext.Rules, func(rule Rule) bool { return t.isDue(e, rule) })
}
