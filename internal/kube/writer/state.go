package writer

import (
	"maps"
	"slices"
	"time"

	"github.com/shardkeeper/shardkeeper/internal/model/object"
	"github.com/shardkeeper/shardkeeper/internal/util/loop"
)

const (
	// maxWatchLag is how long the response to a write is trusted over a watch that has not shown the write yet.
	maxWatchLag = 5 * time.Second

	initialBackoff, maxBackoff = time.Second, 30 * time.Second
	// nameTakenThreshold is how many creates must conflict before a lagging watch no longer explains it.
	nameTakenThreshold = 3

	// After fightThreshold overwrites, each within fightWindow of the last, repairs back off. Users see this as a fight.
	fightThreshold                     = 3
	fightWindow                        = 10 * time.Minute
	initialRepairDelay, maxRepairDelay = 5 * time.Second, 5 * time.Minute
)

// objectState is what a Writer remembers about one object. Its methods do no I/O.
type objectState struct {
	uid        string
	inputsHash object.Digest
	accepted   map[Field]acceptedValue

	// response is the object after our last write. superseded holds the resourceVersions that our writes have replaced.
	response    Observed
	respondedAt time.Time
	superseded  []string

	retry retry
	fight fight
	// updateForbidden means that the object is out of date, and that CreateOnly forbids updating it.
	updateForbidden bool
}

// acceptedValue is the value that was last asked for in a field, and what the server stored for it after defaults and webhooks.
type acceptedValue struct{ desired, stored object.Digest }

// retry is the backoff after failed writes.
type retry struct {
	failures int
	at       time.Time
	// conflictOn is set if the last failure was a conflict. Observing any other resourceVersion then ends the backoff.
	conflictOn *string
	// err is the failure to report, if any.
	err error
}

// fight counts the times that another client has undone our write.
type fight struct {
	overwrites              int
	overwrittenAt, repairAt time.Time
	// otherManager is that client's field manager, or empty if the server names none.
	otherManager string
	// unrepaired means that the latest overwrite has not been repaired yet.
	unrepaired bool
}

// recordOverwrite reports false if this overwrite has been counted already.
func (f *fight) recordOverwrite(otherManager string, now time.Time) bool {
	if f.unrepaired {
		return false
	}
	if now.Sub(f.overwrittenAt) > fightWindow {
		f.overwrites = 0
	}
	f.overwrites++
	f.overwrittenAt = now
	f.otherManager = otherManager
	f.unrepaired = true
	if f.overwrites >= fightThreshold {
		f.repairAt = now.Add(loop.Backoff(f.overwrites-fightThreshold+1, initialRepairDelay, maxRepairDelay))
	}
	return true
}

func (f *fight) active(now time.Time) bool {
	return f.overwrites >= fightThreshold && now.Sub(f.overwrittenAt) <= fightWindow
}

// latest returns the response to our last write while the caller's watch lags behind it, and otherwise observed.
func (s *objectState) latest(observed Observed, now time.Time) Observed {
	if !slices.Contains(s.superseded, observed.resourceVersion) {
		s.superseded, s.response = nil, Observed{}
	} else if now.Sub(s.respondedAt) < maxWatchLag {
		return s.response
	}
	return observed
}

// compare returns the fields that need a write. overwritten means that another client has changed one, or deleted the object.
func (s *objectState) compare(desired Desired, observed Observed) (differing []Field, overwritten bool, otherManager string) {
	if !observed.Exists() {
		return desired.fields(), s.uid != "", ""
	}
	if s.uid != observed.uid || s.inputsHash != desired.InputsHash || s.accepted == nil {
		s.uid, s.inputsHash = observed.uid, desired.InputsHash
		s.accepted = map[Field]acceptedValue{}
	}
	// A version that we have replaced comes from a stuck watch. It shows neither an overwrite nor what the server stores.
	stale := slices.Contains(s.superseded, observed.resourceVersion)
	for _, field := range desired.fields() {
		found := observed.fields[field]
		current := acceptedValue{desired: desired.Values[field].digest, stored: found.digest}
		last, known := s.accepted[field]
		byPeer := desired.InputsHash != "" && found.manager == Manager
		changedByOther := known && last.stored != current.stored && !byPeer
		alreadyWritten := known && last.desired == current.desired && !changedByOther
		if current.stored == current.desired || alreadyWritten {
			if !stale {
				s.accepted[field] = current
			}
			continue
		}
		differing = append(differing, field)
		if changedByOther && !stale {
			overwritten = true
			otherManager = max(otherManager, found.manager)
		}
	}
	return differing, overwritten, otherManager
}

func (s *objectState) mustWait(observed Observed, now time.Time) bool {
	conflictResolved := s.retry.conflictOn != nil && *s.retry.conflictOn != observed.resourceVersion
	return (now.Before(s.retry.at) && !conflictResolved) || (s.fight.unrepaired && now.Before(s.fight.repairAt))
}

func (s *objectState) markInSync() {
	s.retry = retry{}
	s.fight.unrepaired = false
	s.updateForbidden = false
}

// accept records result as what the server makes of desired, so that the same values are not written again.
func (s *objectState) accept(desired Desired, result Observed) {
	s.markInSync()
	accepted := map[Field]acceptedValue{}
	if s.uid == result.uid {
		maps.Copy(accepted, s.accepted)
	}
	for field, value := range desired.Values {
		accepted[field] = acceptedValue{desired: value.digest, stored: result.fields[field].digest}
	}
	s.uid, s.inputsHash = result.uid, desired.InputsHash
	s.accepted = accepted
}

func (s *objectState) acceptDeletion() { s.accept(Desired{}, Observed{}) }

// recordWrite keeps the response to a write, for as long as the caller's watch may still show the version before it.
func (s *objectState) recordWrite(before, after Observed, now time.Time) {
	// The response was read only for the desired fields. The others have not changed.
	for field, found := range before.fields {
		if _, read := after.fields[field]; !read && after.Exists() {
			after.fields[field] = found
		}
	}
	s.response, s.respondedAt = after, now
	s.superseded = append(s.superseded, before.resourceVersion)
}

func (s *objectState) recordFailure(observed Observed, err error, now time.Time) {
	failures := s.retry.failures + 1
	s.retry = retry{failures: failures, at: now.Add(loop.Backoff(failures, initialBackoff, maxBackoff)), err: err}
	if !isConflict(err) {
		return
	}
	s.retry.conflictOn = &observed.resourceVersion
	// Conflicts are routine, and are reported only if a create keeps finding its name taken.
	if observed.Exists() || failures < nameTakenThreshold {
		s.retry.err = nil
	}
}
