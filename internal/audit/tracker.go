package audit

import (
	"maps"
	"slices"
	"time"

	"github.com/shardkeeper/shardkeeper/internal/model/object"
	"github.com/shardkeeper/shardkeeper/internal/policy"
)

// Hold is a reason not to evaluate a constraint. Its last findings stay meanwhile.
type Hold int

const (
	// NotHeld lets a constraint be evaluated.
	NotHeld Hold = iota
	// Waiting means that an input is on its way. The slice is not settled meanwhile.
	Waiting
	// Blocked means that the constraint is broken, or an input has a gap.
	Blocked
)

// Rule is a constraint as it applies to one kind.
type Rule struct {
	*policy.Constraint
	Hold Hold
	// Inputs changes when the World's content is chosen differently.
	Inputs string
}

// EvalContext is everything that a slice's verdicts depend on, but its objects.
type EvalContext struct {
	Rules    []Rule
	Excluded policy.Globs
	Data     ReferenceData
}

// AffectedBy reports whether a touch could change any verdict.
func (c EvalContext) AffectedBy(invalidation Invalidation) bool {
	return slices.ContainsFunc(c.Rules, func(rule Rule) bool {
		return rule.Needs.ReadsInventoryOf(invalidation.Resource) || (rule.Needs.Namespace && invalidation.Resource.Kind == object.NamespaceKind())
	})
}

// Tracker keeps the verdicts on the objects of one slice current. It keeps
// bodies only as room allows; Missing names the objects that it needs to see again.
// It belongs to one goroutine.
type Tracker struct {
	kind     object.Kind
	executor *Executor
	live     LiveReader

	evalContext EvalContext
	// changedIn holds, by constraint key, the generation at which each rule last changed.
	changedIn  map[string]int
	generation int

	entries    map[object.Key]*entry
	dependents map[dependency]map[*entry]struct{}
	// duplicates holds the number of further objects under a name.
	duplicates map[object.Key]int
	// listNumber counts lists. listing is true from the start of one to its end.
	listNumber      int
	listing, listed bool
	// unevaluated counts the entries that a list or a new rule has left to be judged.
	unevaluated int
	workQueue
}

// entry is what is known of one object.
type entry struct {
	key object.Key
	// digest is empty for an object that was deleted, or is known only from storage.
	digest object.Digest
	// body is packed if kept is set.
	body []byte
	// verdicts holds those that have results, or that read more than the object.
	verdicts []verdict
	matches  matchSet
	// generation is the generation of the rules that this version was put before.
	generation int
	// invalidated holds the keys of constraints whose inputs have changed.
	invalidated []string
	listNumber  int

	cached, unevaluated, arrived, queued bool
}

// NewTracker returns a Tracker with no rules and no objects.
func NewTracker(kind object.Kind, executor *Executor, live LiveReader) *Tracker {
	return &Tracker{
		kind: kind, executor: executor, live: live,
		entries:    map[object.Key]*entry{},
		dependents: map[dependency]map[*entry]struct{}{},
		duplicates: map[object.Key]int{},
		workQueue:  workQueue{missing: map[*entry]struct{}{}},
	}
}

// Close returns the Tracker's memory to its Bench.
func (t *Tracker) Close() {
	for _, e := range t.entries {
		t.dropBody(e)
		t.executor.matchCounter.move(&e.matches, matchSet{})
	}
}

// Restore tells the Tracker, before its first list, that storage knows an object,
// and unless constraint is empty, that it holds a record with this digest for it.
func (t *Tracker) Restore(key object.Key, constraint, digest string) {
	if e := t.entry(key); constraint != "" {
		e.verdicts = append(e.verdicts, newVerdict(constraint, digest, policy.Reads{}))
	}
}

func (t *Tracker) entry(key object.Key) *entry {
	e := t.entries[key]
	if e == nil {
		e = &entry{key: key}
		t.entries[key] = e
	}
	return e
}

// BeginList starts a complete list. One that was not finished is forgotten.
func (t *Tracker) BeginList() {
	t.listNumber++
	t.listing = true
}

// EndList takes every object that the list did not show for deleted.
func (t *Tracker) EndList(now time.Time) {
	for _, e := range t.entries {
		if e.listNumber != t.listNumber {
			t.Observe(object.Raw{Key: e.key}, now)
		}
	}
	t.listing, t.listed = false, true
}

// Observe takes the current version of an object, which was learned of at a time.
func (t *Tracker) Observe(raw object.Raw, at time.Time) {
	e := t.entry(raw.Key)
	if e.listNumber = t.listNumber; !raw.Deleted() && raw.Digest == e.digest {
		t.Supply(raw, at)
		return
	}
	t.dropBody(e)
	t.countDuplicates(raw)
	e.digest, e.body, e.generation = raw.Digest, raw.Body, 0
	if !t.listed {
		t.markUnevaluated(e)
	}
	t.arrive(e, at)
}

// Supply hands over an object that Missing named. Another version of it is
// ignored, since the order of versions is known only to the stream.
func (t *Tracker) Supply(raw object.Raw, at time.Time) {
	e := t.entries[raw.Key]
	if _, missing := t.missing[e]; missing && raw.Digest == e.digest {
		e.body = raw.Body
		t.arrive(e, at)
	}
}

// Update moves to a new situation, whose World differs from the last by the touches.
func (t *Tracker) Update(next EvalContext, invalidations []Invalidation, now time.Time) {
	last := t.evalContext
	t.evalContext = next
	for _, invalidation := range invalidations {
		t.applyInvalidation(invalidation, now)
	}
	if slices.Equal(last.Rules, next.Rules) && slices.Equal(last.Excluded, next.Excluded) {
		return
	}
	t.adoptRules(last.Rules)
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
		if missing || t.needsBody(e) || slices.ContainsFunc(e.verdicts, func(v verdict) bool { return excluded || !t.hasRule(v.constraint()) }) {
			t.markUnevaluated(e)
			t.schedule(e, now)
		}
	}
}

func (t *Tracker) adoptRules(last []Rule) {
	earlier := make(map[string]Rule, len(last))
	for _, rule := range last {
		earlier[rule.Key] = rule
	}
	t.generation++
	since := make(map[string]int, len(t.evalContext.Rules))
	for _, rule := range t.evalContext.Rules {
		since[rule.Key] = t.generation
		if old, found := earlier[rule.Key]; found && old.Version == rule.Version && old.Hold == rule.Hold && old.Inputs == rule.Inputs {
			since[rule.Key] = t.changedIn[rule.Key]
		}
	}
	t.changedIn = since
}

func (t *Tracker) hasRule(constraint string) bool { return t.changedIn[constraint] > 0 }

func (t *Tracker) excluded(e *entry) bool {
	return t.evalContext.Excluded.MatchNamespaceOf(t.kind.GroupKind(), e.key)
}

func (t *Tracker) isDue(e *entry, rule Rule) bool {
	return rule.Hold == NotHeld && (t.changedIn[rule.Key] > e.generation || slices.Contains(e.invalidated, rule.Key))
}

func (t *Tracker) needsBody(e *entry) bool {
	return e.digest != "" && !t.excluded(e) && slices.ContainsFunc(t.evalContext.Rules, func(rule Rule) bool { return t.isDue(e, rule) })
}

func (t *Tracker) markUnevaluated(e *entry) {
	if !e.unevaluated {
		e.unevaluated = true
		t.unevaluated++
	}
}

func (t *Tracker) dropBody(e *entry) {
	if e.cached {
		t.executor.release(e.body)
	}
	e.body, e.cached = nil, false
}

// Waiting reports whether any rule waits for an input.
func (t *Tracker) Waiting() bool {
	return slices.ContainsFunc(t.evalContext.Rules, func(rule Rule) bool { return rule.Hold == Waiting })
}

// Listing reports whether a list has begun and not ended.
func (t *Tracker) Listing() bool { return t.listing }

// Listed reports whether a list has ended.
func (t *Tracker) Listed() bool { return t.listed }

// Evaluated reports whether every object has been put before the current rules.
func (t *Tracker) Evaluated() bool { return t.listed && t.unevaluated == 0 && !t.Waiting() }

// Objects is the number of objects in the slice.
func (t *Tracker) Objects() int {
	objects := len(t.entries)
	for _, extra := range t.duplicates {
		objects += extra
	}
	return objects
}

// Missing returns the namespaces of the objects that must be seen again.
func (t *Tracker) Missing() []string {
	namespaces := map[string]bool{}
	for e := range t.missing {
		namespaces[e.key.Namespace] = true
	}
	return slices.Sorted(maps.Keys(namespaces))
}
