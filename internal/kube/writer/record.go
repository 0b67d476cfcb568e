package writer

import (
	"maps"
	"slices"
	"time"

	"github.com/shardkeeper/shardkeeper/internal/model/object"
	"github.com/shardkeeper/shardkeeper/internal/util/loop"
)

const (
	// watchLag is how long the answer to a write is believed over a watch that has not shown it.
	watchLag = 5 * time.Second

	firstRetry, lastRetry = time.Second, 30 * time.Second
	// takenAfter is how many creations must conflict before that is more than a watch that lags.
	takenAfter = 3

	// fightLength is how many overwrites make a fight, with less than truce between them.
	fightLength             = 3
	truce                   = 10 * time.Minute
	firstRepair, lastRepair = 5 * time.Second, 5 * time.Minute
)

// record is what a Writer remembers of one object. It decides without I/O.
type record struct {
	uid     string
	opinion object.Digest
	// accepted holds what the server has made of each field's last value.
	accepted map[Field]outcome

	// answer is the object after the last write, which has replaced the superseded versions.
	answer     Seen
	answeredAt time.Time
	superseded []string

	// Nothing is sent before retryAt. If the failure was a conflict, a new version ends the wait.
	failures   int
	retryAt    time.Time
	conflictOn *string
	err        error

	fight
	// withheld means that the object is out of date, and its mode forbids an update.
	withheld bool
}

type outcome struct{ wanted, held object.Digest }

// fight counts the times that someone else has undone a write.
type fight struct {
	overwrites              int
	overwrittenAt, repairAt time.Time
	// rival is a field manager, or empty if the server names none.
	rival string
	// unrepaired means that the latest overwrite still stands.
	unrepaired bool
}

func (f *fight) overwritten(rival string, now time.Time) (isNew bool) {
	if f.unrepaired {
		return false
	}
	if now.Sub(f.overwrittenAt) > truce {
		f.overwrites = 0
	}
	f.overwrites++
	f.overwrittenAt, f.rival, f.unrepaired = now, rival, true
	if f.overwrites >= fightLength {
		f.repairAt = now.Add(loop.Backoff(f.overwrites-fightLength+1, firstRepair, lastRepair))
	}
	return true
}

func (f *fight) rages(now time.Time) bool {
	return f.overwrites >= fightLength && now.Sub(f.overwrittenAt) <= truce
}

// current returns the later of what a caller has seen and the answer to the last write.
func (r *record) current(seen Seen, now time.Time) Seen {
	if !slices.Contains(r.superseded, seen.version) {
		r.superseded, r.answer = nil, Seen{}
	} else if now.Sub(r.answeredAt) < watchLag {
		return r.answer
	}
	return seen
}

// compare returns the fields that need a write. If someone else has changed one, undone
// is set, and rival is their field manager.
func (r *record) compare(goal Goal, seen Seen) (differing []Field, undone bool, rival string) {
	if !seen.Exists() {
		return goal.fields(), r.uid != "", ""
	}
	if r.uid != seen.uid || r.opinion != goal.Opinion || r.accepted == nil {
		r.uid, r.opinion, r.accepted = seen.uid, goal.Opinion, map[Field]outcome{}
	}
	// A version that has been written over is nobody's edit, and says nothing of the server.
	replaced := slices.Contains(r.superseded, seen.version)
	for _, field := range goal.fields() {
		found := seen.fields[field]
		now := outcome{wanted: goal.Values[field].digest, held: found.digest}
		last, known := r.accepted[field]
		byPeer := goal.Opinion != "" && found.manager == Manager
		if now.held == now.wanted || (known && last.wanted == now.wanted && (last.held == now.held || byPeer)) {
			if !replaced {
				r.accepted[field] = now
			}
			continue
		}
		if differing = append(differing, field); known && last.held != now.held && !byPeer && !replaced {
			undone, rival = true, max(rival, found.manager)
		}
	}
	return differing, undone, rival
}

func (r *record) mustWait(seen Seen, now time.Time) bool {
	resolved := r.conflictOn != nil && *r.conflictOn != seen.version
	return (now.Before(r.retryAt) && !resolved) || (r.unrepaired && now.Before(r.repairAt))
}

// settle records that the object needs nothing.
func (r *record) settle() {
	r.failures, r.retryAt, r.conflictOn, r.err = 0, time.Time{}, nil, nil
	r.unrepaired, r.withheld = false, false
}

// accept takes what the object holds for the server's version of the goal.
func (r *record) accept(goal Goal, result Seen) {
	r.settle()
	accepted := map[Field]outcome{}
	if r.uid == result.uid {
		maps.Copy(accepted, r.accepted)
	}
	for field, value := range goal.Values {
		accepted[field] = outcome{wanted: value.digest, held: result.fields[field].digest}
	}
	r.uid, r.opinion, r.accepted = result.uid, goal.Opinion, accepted
}

// wrote keeps the answer to a write, for as long as callers may still show what it replaced.
func (r *record) wrote(before, after Seen, now time.Time) {
	// The answer is read for the goal's fields alone.
	for field, found := range before.fields {
		if _, read := after.fields[field]; !read && after.Exists() {
			after.fields[field] = found
		}
	}
	r.answer, r.answeredAt, r.superseded = after, now, append(r.superseded, before.version)
}

func (r *record) failed(seen Seen, err error, now time.Time) {
	r.failures++
	r.retryAt, r.conflictOn, r.err = now.Add(loop.Backoff(r.failures, firstRetry, lastRetry)), nil, err
	if !isConflict(err) {
		return
	}
	// A conflict is a matter of course, unless the name stays taken.
	if r.conflictOn = &seen.version; seen.Exists() || r.failures < takenAfter {
		r.err = nil
	}
}
