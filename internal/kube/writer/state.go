package writer

import (
	"maps"
	"slices"
	"time"

	"github.com/shardkeeper/shardkeeper/internal/model/object"
	"github.com/shardkeeper/shardkeeper/internal/util/loop"
)

const (
	// maxWatchLag is how long the answer to a write is believed over a watch that has not shown it.
	maxWatchLag = 5 * time.Second

	initialBackoff, maxBackoff = time.Second, 30 * time.Second
	// nameTakenThreshold is how many creations must conflict before that is more than a watch that lags.
	nameTakenThreshold = 3

	// fightThreshold is how many overwrites make a fight, with less than truce between them.
	fightThreshold                     = 3
	fightWindow                        = 10 * time.Minute
	initialRepairDelay, maxRepairDelay = 5 * time.Second, 5 * time.Minute
)

// objectState is what a Writer remembers of one object. It decides without I/O.
type objectState struct {
	uid        string
	inputsHash object.Digest
	// accepted holds what the server has made of each field's last value.
	accepted map[Field]acceptedValue

	// response is the object after the last write, which has replaced the superseded versions.
	response    Observed
	respondedAt time.Time
	superseded  []string

	// Nothing is sent before retryAt. If the failure was a conflict, a new version ends the wait.
	failures   int
	retryAt    time.Time
	conflictOn *string
	err        error

	fight
	// updateForbidden means that the object is out of date, and its mode forbids an update.
	updateForbidden bool
}

type acceptedValue struct{ desired, stored object.Digest }

// fight counts the times that someone else has undone a write.
type fight struct {
	overwrites              int
	overwrittenAt, repairAt time.Time
	// otherManager is a field manager, or empty if the server names none.
	otherManager string
	// unrepaired means that the latest overwrite still stands.
	unrepaired bool
}

func (f *fight) recordOverwrite(otherManager string, now time.Time) (isNew bool) {
	if f.unrepaired {
		return false
	}
	if now.Sub(f.overwrittenAt) > fightWindow {
		f.overwrites = 0
	}
	f.overwrites++
	f.overwrittenAt, f.otherManager, f.unrepaired = now, otherManager, true
	if f.overwrites >= fightThreshold {
		f.repairAt = now.Add(loop.Backoff(f.overwrites-fightThreshold+1, initialRepairDelay, maxRepairDelay))
	}
	return true
}

func (f *fight) active(now time.Time) bool {
	return f.overwrites >= fightThreshold && now.Sub(f.overwrittenAt) <= fightWindow
}

// current returns the later of what a caller has seen and the answer to the last write.
func (s *objectState) current(observed Observed, now time.Time) Observed {
	if !slices.Contains(s.superseded, observed.resourceVersion) {
		s.superseded, s.response = nil, Observed{}
	} else if now.Sub(s.respondedAt) < maxWatchLag {
		return s.response
	}
	return observed
}

// compare returns the fields that need a write. If someone else has changed one, undone
// is set, and rival is their field manager.
func (s *objectState) compare(desired Desired, observed Observed) (differing []Field, undone bool, otherManager string) {
	if !observed.Exists() {
		return desired.fields(), s.uid != "", ""
	}
	if s.uid != observed.uid || s.inputsHash != desired.InputsHash || s.accepted == nil {
		s.uid, s.inputsHash, s.accepted = observed.uid, desired.InputsHash, map[Field]acceptedValue{}
	}
	// A version that has been written over is nobody's edit, and says nothing of the server.
	replaced := slices.Contains(s.superseded, observed.resourceVersion)
	for _, field := range desired.fields() {
		found := observed.fields[field]
		now := acceptedValue{desired: desired.Values[field].digest, stored: found.digest}
		last, known := s.accepted[field]
		byPeer := desired.InputsHash != "" && found.manager == Manager
		if now.stored == now.desired || (known && last.desired == now.desired && (last.stored == now.stored || byPeer)) {
			if !replaced {
				s.accepted[field] = now
			}
			continue
		}
		if differing = append(differing, field); known && last.stored != now.stored && !byPeer && !replaced {
			undone, otherManager = true, max(otherManager, found.manager)
		}
	}
	return differing, undone, otherManager
}

func (s *objectState) mustWait(observed Observed, now time.Time) bool {
	resolved := s.conflictOn != nil && *s.conflictOn != observed.resourceVersion
	return (now.Before(s.retryAt) && !resolved) || (s.unrepaired && now.Before(s.repairAt))
}

// markInSync records that the object needs nothing.
func (s *objectState) markInSync() {
	s.failures, s.retryAt, s.conflictOn, s.err = 0, time.Time{}, nil, nil
	s.unrepaired, s.updateForbidden = false, false
}

// accept takes what the object holds for the server's version of the goal.
func (s *objectState) accept(desired Desired, result Observed) {
	s.markInSync()
	accepted := map[Field]acceptedValue{}
	if s.uid == result.uid {
		maps.Copy(accepted, s.accepted)
	}
	for field, value := range desired.Values {
		accepted[field] = acceptedValue{desired: value.digest, stored: result.fields[field].digest}
	}
	s.uid, s.inputsHash, s.accepted = result.uid, desired.InputsHash, accepted
}

// recordWrite keeps the answer to a write, for as long as callers may still show what it replaced.
func (s *objectState) recordWrite(before, after Observed, now time.Time) {
	// The answer is read for the goal's fields alone.
	for field, found := range before.fields {
		if _, read := after.fields[field]; !read && after.Exists() {
			after.fields[field] = found
		}
	}
	s.response, s.respondedAt, s.superseded = after, now, append(s.superseded, before.resourceVersion)
}

func (s *objectState) recordFailure(observed Observed, err error, now time.Time) {
	s.failures++
	s.retryAt, s.conflictOn, s.err = now.Add(loop.Backoff(s.failures, initialBackoff, maxBackoff)), nil, err
	if !isConflict(err) {
		return
	}
	// A conflict is a matter of course, unless the name stays taken.
	if s.conflictOn = &observed.resourceVersion; observed.Exists() || s.failures < nameTakenThreshold {
		s.err = nil
	}
}
