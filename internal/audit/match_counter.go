package audit

import (
	"slices"
	"strings"
	"sync"
	"unique"
)

// failedMark follows the key of a constraint that has findings on the object.
const failedMark = "!"

// matchSet is the keys of the constraints that match an object, each with a space after it.
// Most objects have the same as many others, and so share one text. The zero value is none.
type matchSet unique.Handle[string]

func (s matchSet) String() string {
	if s == (matchSet{}) {
		return ""
	}
	return unique.Handle[string](s).Value()
}

// matchCounter counts objects by the constraints that match them.
type matchCounter struct {
	mu      sync.Mutex
	objects map[matchSet]int
}

func (c *matchCounter) move(held *matchSet, next matchSet) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.objects == nil {
		c.objects = map[matchSet]int{}
	}
	c.add(*held, -1)
	c.add(next, 1)
	*held = next
}

func (c *matchCounter) add(m matchSet, n int) {
	if c.objects[m] += n; c.objects[m] == 0 || m == (matchSet{}) {
		delete(c.objects, m)
	}
}

// MatchCounts returns how many of the Trackers' objects each constraint matches, and how many of those fail it, by its key.
func (e *Executor) MatchCounts() (matched, failing map[string]int) {
	e.matchCounter.mu.Lock()
	defer e.matchCounter.mu.Unlock()
	matched, failing = map[string]int{}, map[string]int{}
	for keys, objects := range e.matchCounter.objects {
		for marked := range strings.FieldsSeq(keys.String()) {
			key, failed := strings.CutSuffix(marked, failedMark)
			if matched[key] += objects; failed {
				failing[key] += objects
			}
		}
	}
	return matched, failing
}

// updateMatches takes the outcomes of the rules that were due, in the order of the rules.
func (t *Tracker) updateMatches(e *entry, outcomes []ruleResult) {
	earlier, keys := e.matches.String(), make([]byte, 0, 1024)
	if e.digest != "" && !t.excluded(e) {
		for _, rule := range t.evalContext.Rules {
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
		t.executor.matchCounter.move(&e.matches, matchSet(unique.Make(string(keys))))
	}
}
