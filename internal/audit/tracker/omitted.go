package tracker

import (
	"slices"
	"time"

	"github.com/shardkeeper/shardkeeper/internal/model/object"
)

// MarkOmitted tells the Tracker that a record of the last Batch was not stored. Whatever becomes of the object or the
// constraint next, a later Batch then has a record for the two.
func (t *Tracker) MarkOmitted(key object.Key, constraint string) {
	e := t.entries[key]
	for i := 0; e != nil && i < len(e.verdicts); i++ {
		if e.verdicts[i].constraint() == constraint {
			// No digest has a question mark.
			e.verdicts[i].fingerprint = fingerprintOf("?")
		}
	}
}

// Reevaluate schedules an object to be evaluated again under one constraint.
func (t *Tracker) Reevaluate(key object.Key, constraint string, now time.Time) {
	if e := t.entries[key]; e != nil {
		if !slices.Contains(e.invalidated, constraint) {
			e.invalidated = append(e.invalidated, constraint)
		}
		t.schedule(e, now)
	}
}
