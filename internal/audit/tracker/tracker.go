package tracker

import (
	"time"

	"github.com/shardkeeper/shardkeeper/internal/model/object"
	"github.com/shardkeeper/shardkeeper/internal/policy"
)

// Tracker keeps the verdicts on the objects of one slice current. It is not safe for concurrent use.
type Tracker struct {
	kind     object.Kind
	executor *Executor
	live     LiveReader

	evalContext EvalContext
	// generation counts the changes of the rules. changedIn holds the one in which each rule last changed, by constraint key.
	generation int
	changedIn  map[string]int

	entries    map[object.Key]*entry
	dependents map[dependency]entrySet
	external   providerVerdicts
	// duplicates holds, for each name that several objects share, how many there are besides the first.
	duplicates map[object.Key]int
	// listNumber counts the lists that have begun.
	listNumber int
	// listing is true from the start of a list to its end, and listed from the end of the first list.
	listing, listed bool
	// unevaluated counts the entries that have that flag set.
	unevaluated int
	workQueue
}

// entry is what the Tracker knows of one object.
type entry struct {
	key object.Key
	// digest is empty for an object that was deleted, or that is known only from its stored records.
	digest object.Digest
	// body is nil once the object has been evaluated, unless the body cache had room for it.
	body []byte
	// verdicts holds those that have results, or that read more than the object.
	verdicts []verdict
	matches  matchSet
	// generation is that of the rules under which this version was evaluated, or zero.
	generation int
	// invalidated holds the keys of the constraints whose inputs have changed since then.
	invalidated []string
	// listNumber is the Tracker's when the object was last observed.
	listNumber int

	// cached means that body is compressed, and counts against the body cache.
	cached bool
	// unevaluated means that the first list or a change of the rules has left the object to be evaluated.
	unevaluated bool
	// arrived means that the entry is in the arrivals queue, and queued that it is in one of the others.
	arrived, queued bool
}

// New returns a Tracker with no rules and no objects.
func New(kind object.Kind, executor *Executor, live LiveReader) *Tracker {
	return &Tracker{
		kind: kind, executor: executor, live: live,
		entries:    map[object.Key]*entry{},
		dependents: map[dependency]entrySet{},
		duplicates: map[object.Key]int{},
		workQueue:  workQueue{missing: map[*entry]struct{}{}},
	}
}

// Close removes the Tracker's objects from its Executor's body cache and match counts, and withdraws its calls to providers.
func (t *Tracker) Close() {
	t.external.close()
	for _, e := range t.entries {
		t.dropBody(e)
		t.executor.matches.move(&e.matches, matchSet{})
	}
}

// Restore tells the Tracker of a stored record, so that it writes only what differs. Call it before the object is observed.
func (t *Tracker) Restore(key object.Key, constraint, digest string) {
	e := t.entry(key)
	e.verdicts = append(e.verdicts, newVerdict(constraint, digest, policy.Dependencies{}))
}

func (t *Tracker) entry(key object.Key) *entry {
	e := t.entries[key]
	if e == nil {
		e = &entry{key: key}
		t.entries[key] = e
	}
	return e
}

// BeginList starts a list of all the slice's objects. It abandons an unfinished list, which deletes nothing.
func (t *Tracker) BeginList() {
	t.listNumber++
	t.listing = true
}

// EndList deletes every object that has not been observed since BeginList.
func (t *Tracker) EndList(now time.Time) {
	for _, e := range t.entries {
		if e.listNumber != t.listNumber {
			t.Observe(object.Raw{Key: e.key}, now)
		}
	}
	t.listing = false
	t.listed = true
}

// Observe takes the current version of an object, or its deletion, and the time at which it was received.
func (t *Tracker) Observe(raw object.Raw, at time.Time) {
	e := t.entry(raw.Key)
	e.listNumber = t.listNumber
	if !raw.Deleted() && raw.Digest == e.digest {
		t.Supply(raw, at)
		return
	}
	t.dropBody(e)
	t.countDuplicates(raw)
	e.digest, e.body = raw.Digest, raw.Body
	e.generation = 0
	if !t.listed {
		t.markUnevaluated(e)
	}
	t.addArrival(e, at)
}

// Missing returns the objects that must be evaluated again, and whose bodies are not cached.
// The caller must fetch those objects, and pass them to Supply or Observe.
func (t *Tracker) Missing() []object.Key {
	keys := make([]object.Key, 0, len(t.missing))
	for e := range t.missing {
		keys = append(keys, e.key)
	}
	return keys
}

// Supply provides the body of a missing object. It ignores any version but the one last observed: an object that was
// fetched beside the watch may be older or newer than that, and only the watch knows the order.
func (t *Tracker) Supply(raw object.Raw, at time.Time) {
	e := t.entries[raw.Key]
	if _, missing := t.missing[e]; missing && raw.Digest == e.digest {
		e.body = raw.Body
		t.addArrival(e, at)
	}
}

func (t *Tracker) markUnevaluated(e *entry) {
	if !e.unevaluated {
		e.unevaluated = true
		t.unevaluated++
	}
}

func (t *Tracker) dropBody(e *entry) {
	if e.cached {
		t.executor.bodies.release(e.body)
	}
	e.body, e.cached = nil, false
}

// Listing reports whether a list has begun and not ended.
func (t *Tracker) Listing() bool { return t.listing }

// Evaluated reports whether a list has ended, and every object has been evaluated under the current rules.
// Changes of objects and reference data that came later do not count: Oldest reports those.
func (t *Tracker) Evaluated() bool { return t.listed && t.unevaluated == 0 && !t.evalContext.Waiting() }

// Objects is the number of objects in the slice.
func (t *Tracker) Objects() int {
	objects := len(t.entries)
	for _, extra := range t.duplicates {
		objects += extra
	}
	return objects
}
