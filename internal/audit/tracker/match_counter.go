package tracker

import (
	"slices"
	"strings"
	"sync"
	"unique"
)

// failedMark follows the key of a constraint that has findings on the object.
const failedMark = "!"

// matchSet holds the keys of the constraints that match an object, each followed by a space. It is an interned string
// because most objects have the same set as many others. The zero value is the empty set.
type matchSet unique.Handle[string]

func (s matchSet) String() string {
	if s == (matchSet{}) {
		return ""
	}
	return unique.Handle[string](s).Value()
}

// matchCounter counts the objects that have each matchSet.
type matchCounter struct {
	mu      sync.Mutex
	objects map[matchSet]int
}

// move replaces an object's set, and updates the counts.
func (c *matchCounter) move(current *matchSet, next matchSet) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.add(*current, -1)
	c.add(next, 1)
	*current = next
}

func (c *matchCounter) add(set matchSet, n int) {
	c.objects[set] += n
	if c.objects[set] == 0 || set == (matchSet{}) {
		delete(c.objects, set)
	}
}

// MatchCounts returns, by constraint key, how many objects of all Trackers each constraint matches, and how many of those fail it.
func (e *Executor) MatchCounts() (matched, failing map[string]int) {
	e.matches.mu.Lock()
	defer e.matches.mu.Unlock()
	matched, failing = map[string]int{}, map[string]int{}
	for set, objects := range e.matches.objects {
		for marked := range strings.FieldsSeq(set.String()) {
			key, failed := strings.CutSuffix(marked, failedMark)
			matched[key] += objects
			if failed {
				failing[key] += objects
			}
		}
	}
	return matched, failing
}

// updateMatches rebuilds an entry's matchSet. results are in the order of the rules, and a rule without one matches as before.
func (t *Tracker) updateMatches(e *entry, results []ruleResult) {
	earlier, keys := e.matches.String(), make([]byte, 0, 1024)
	if e.digest != "" {
		excluded := t.excluded(e)
		for _, rule := range t.evalContext.Rules {
			var matched bool
			if len(results) > 0 && results[0].Constraint == rule.Key {
				matched = results[0].matched
				results = results[1:]
			} else {
				matched = strings.Contains(earlier, rule.Key)
			}
			if !matched || (excluded && !rule.Native) {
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
		t.executor.matches.move(&e.matches, matchSet(unique.Make(string(keys))))
	}
}
