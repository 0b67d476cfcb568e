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

// Situation is everything that a slice's verdicts depend on, but its objects.
type Situation struct {
	Rules    []Rule
	Excluded policy.Globs
	World    World
}

// Concerns reports whether a touch could change any verdict.
func (s Situation) Concerns(touch Touch) bool {
	return slices.ContainsFunc(s.Rules, func(rule Rule) bool {
		return rule.Needs.Reaches(touch.Resource) || (rule.Needs.Namespace && touch.Resource.Kind == object.NamespaceKind())
	})
}

// Tracker keeps the verdicts on the objects of one slice current. It keeps
// bodies only as room allows; Missing names the objects that it needs to see again.
// It belongs to one goroutine.
type Tracker struct {
	kind    object.Kind
	bench   *Bench
	lookout Lookout

	situation Situation
	// since holds, by constraint key, the generation at which each rule last changed.
	since      map[string]int
	generation int

	entries    map[object.Key]*entry
	dependents map[dependency]map[*entry]struct{}
	// duplicates holds the number of further objects under a name.
	duplicates map[object.Key]int
	// round counts lists. listing is true from the start of one to its end.
	round           int
	listing, listed bool
	// unsettled counts the entries that a list or a new rule has left to be judged.
	unsettled int
	agenda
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
	matches  matches
	// judged is the generation of the rules that this version was put before.
	judged int
	// redo holds the keys of constraints whose inputs have changed.
	redo  []string
	round int

	kept, unsettled, arrived, queued bool
}

// NewTracker returns a Tracker with no rules and no objects.
func NewTracker(kind object.Kind, bench *Bench, lookout Lookout) *Tracker {
	return &Tracker{
		kind: kind, bench: bench, lookout: lookout,
		entries:    map[object.Key]*entry{},
		dependents: map[dependency]map[*entry]struct{}{},
		duplicates: map[object.Key]int{},
		agenda:     agenda{missing: map[*entry]struct{}{}},
	}
}

// Close returns the Tracker's memory to its Bench.
func (t *Tracker) Close() {
	for _, e := range t.entries {
		t.dropBody(e)
		t.bench.census.move(&e.matches, matches{})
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
	t.round++
	t.listing = true
}

// EndList takes every object that the list did not show for deleted.
func (t *Tracker) EndList(now time.Time) {
	for _, e := range t.entries {
		if e.round != t.round {
			t.Observe(object.Raw{Key: e.key}, now)
		}
	}
	t.listing, t.listed = false, true
}

// Observe takes the current version of an object, which was learned of at a time.
func (t *Tracker) Observe(raw object.Raw, at time.Time) {
	e := t.entry(raw.Key)
	if e.round = t.round; !raw.Deleted() && raw.Digest == e.digest {
		t.Supply(raw, at)
		return
	}
	t.dropBody(e)
	t.countDuplicates(raw)
	e.digest, e.body, e.judged = raw.Digest, raw.Body, 0
	if !t.listed {
		t.unsettle(e)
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
func (t *Tracker) Update(next Situation, touches []Touch, now time.Time) {
	last := t.situation
	t.situation = next
	for _, touch := range touches {
		t.touch(touch, now)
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
		if excluded != last.Excluded.Cover(t.kind.GroupKind(), e.key) {
			e.judged = 0
		}
		if lostRule || excluded {
			t.rematch(e, nil)
		}
		_, missing := t.missing[e]
		if missing || t.needsBody(e) || slices.ContainsFunc(e.verdicts, func(v verdict) bool { return excluded || !t.hasRule(v.constraint()) }) {
			t.unsettle(e)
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
	since := make(map[string]int, len(t.situation.Rules))
	for _, rule := range t.situation.Rules {
		since[rule.Key] = t.generation
		if old, found := earlier[rule.Key]; found && old.Version == rule.Version && old.Hold == rule.Hold && old.Inputs == rule.Inputs {
			since[rule.Key] = t.since[rule.Key]
		}
	}
	t.since = since
}

func (t *Tracker) hasRule(constraint string) bool { return t.since[constraint] > 0 }

func (t *Tracker) excluded(e *entry) bool {
	return t.situation.Excluded.Cover(t.kind.GroupKind(), e.key)
}

func (t *Tracker) isDue(e *entry, rule Rule) bool {
	return rule.Hold == NotHeld && (t.since[rule.Key] > e.judged || slices.Contains(e.redo, rule.Key))
}

func (t *Tracker) needsBody(e *entry) bool {
	return e.digest != "" && !t.excluded(e) && slices.ContainsFunc(t.situation.Rules, func(rule Rule) bool { return t.isDue(e, rule) })
}

func (t *Tracker) unsettle(e *entry) {
	if !e.unsettled {
		e.unsettled = true
		t.unsettled++
	}
}

func (t *Tracker) dropBody(e *entry) {
	if e.kept {
		t.bench.release(e.body)
	}
	e.body, e.kept = nil, false
}

// Waiting reports whether any rule waits for an input.
func (t *Tracker) Waiting() bool {
	return slices.ContainsFunc(t.situation.Rules, func(rule Rule) bool { return rule.Hold == Waiting })
}

// Listing reports whether a list has begun and not ended.
func (t *Tracker) Listing() bool { return t.listing }

// Listed reports whether a list has ended.
func (t *Tracker) Listed() bool { return t.listed }

// Settled reports whether every object has been put before the current rules.
func (t *Tracker) Settled() bool { return t.listed && t.unsettled == 0 && !t.Waiting() }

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
