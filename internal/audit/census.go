package audit

import (
	"slices"
	"strings"
	"sync"
	"unique"
)

// failedMark follows the key of a constraint that has findings on the object.
const failedMark = "!"

// matches is the keys of the constraints that match an object, each with a space after it.
// Most objects have the same as many others, and so share one text. The zero value is none.
type matches unique.Handle[string]

func (m matches) String() string {
	if m == (matches{}) {
		return ""
	}
	return unique.Handle[string](m).Value()
}

// census counts objects by the constraints that match them.
type census struct {
	mu      sync.Mutex
	objects map[matches]int
}

func (c *census) move(held *matches, next matches) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.objects == nil {
		c.objects = map[matches]int{}
	}
	c.add(*held, -1)
	c.add(next, 1)
	*held = next
}

func (c *census) add(m matches, n int) {
	if c.objects[m] += n; c.objects[m] == 0 || m == (matches{}) {
		delete(c.objects, m)
	}
}

// Matched returns how many of the Trackers' objects each constraint matches, and how many of those fail it, by its key.
func (b *Bench) Matched() (matched, failing map[string]int) {
	b.census.mu.Lock()
	defer b.census.mu.Unlock()
	matched, failing = map[string]int{}, map[string]int{}
	for keys, objects := range b.census.objects {
		for marked := range strings.FieldsSeq(keys.String()) {
			key, failed := strings.CutSuffix(marked, failedMark)
			if matched[key] += objects; failed {
				failing[key] += objects
			}
		}
	}
	return matched, failing
}

// rematch takes the outcomes of the rules that were due, in the order of the rules.
func (t *Tracker) rematch(e *entry, outcomes []outcome) {
	earlier, keys := e.matches.String(), make([]byte, 0, 1024)
	if e.digest != "" && !t.excluded(e) {
		for _, rule := range t.situation.Rules {
			var matched bool
			if len(outcomes) > 0 && outcomes[0].Constraint == rule.Key {
				matched, outcomes = outcomes[0].matched, outcomes[1:]
			} else {
				matched = strings.Contains(earlier, rule.Key)
			}
			if !matched {
				continue
			}
			keys = append(keys, rule.Key...)
			if slices.ContainsFunc(e.verdicts, func(v verdict) bool { return v.hasResults() && v.constraint() == rule.Key }) {
				keys = append(keys, failedMark...)
			}
			keys = append(keys, ' ')
		}
	}
	if string(keys) != earlier {
		t.bench.census.move(&e.matches, matches(unique.Make(string(keys))))
	}
}
