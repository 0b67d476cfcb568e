package bundle

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/shardkeeper/shardkeeper/internal/replication"
)

// request is one poll of one OPA.
type request struct {
	bundle   *bundle
	client   clientState
	statuses Statuses
	// suspects holds the marks of the parts of the selected revision that the OPA may reject.
	suspects []string
	// held is the ETag of what the OPA has. It is zero for an OPA that has nothing of ours.
	held       etag
	allowDelta bool
	// wait is zero unless this is a long poll.
	wait time.Duration
	// storeIsFresh means that the store is known to be at least as new as what the OPA has.
	storeIsFresh bool
}

// response is an encoded revision.
type response struct {
	*revision
	// kind is typeDelta or typeSnapshot.
	kind string
	body []byte
}

// await returns a revision that the OPA lacks. Once the wait is over it returns nil, with an error if none can be served.
func (r *request) await(ctx context.Context) (*response, error) {
	timeout := time.After(r.wait)
	for {
		cache, state, next := r.selectRevision()
		if next != nil && !r.storeIsFresh {
			// Another replica may have given the OPA something that this one has not read yet.
			if _, err := r.bundle.store.Refresh(ctx); err != nil {
				return nil, err
			}
			r.storeIsFresh = true
			continue
		}
		changed, expired := state.Superseded.Done(), timeout
		var due <-chan time.Time
		err := r.checkServable(state, next)
		if err == nil && next.etag != r.held {
			encoded, delay := r.encode(cache, next)
			if encoded != nil {
				return encoded, nil
			}
			// Wake at least every minInterval, since a change of policies shortens the delay.
			changed, due = nil, time.After(min(delay, minInterval))
			if r.wait == 0 {
				// After a 304, an OPA that does not long-poll would not ask again for a minute or more.
				expired = nil
			}
		}
		select {
		case <-changed:
		case <-due:
		case <-expired:
			return nil, err
		case <-ctx.Done():
			return nil, err
		}
	}
}

// selectRevision returns the latest revision for this OPA, or nil if some source has not been read.
func (r *request) selectRevision() (*revisionCache, *replication.State, *revision) {
	cache := r.bundle.full
	state, next := cache.current()
	if next == nil {
		return cache, state, nil
	}
	r.findSuspects(next)
	omitted := r.client.partsToOmit(r.suspects)
	earlier := earlierVersions(r.client.heldParts, next, omitted)
	if (r.held.isZero() || r.held.has(unreadyMark)) && len(omitted)+len(next.missing) > 0 {
		// An OPA that has never had everything must not become ready. One that has stays ready.
		omitted = append(omitted, unreadyMark)
	}
	if len(omitted)+len(earlier) > 0 {
		cache = r.bundle.partialCache(variant{omitted: omitted, earlier: earlier})
		state, next = cache.current()
	}
	return cache, state, next
}

func (r *request) findSuspects(next *revision) {
	r.suspects = slices.Clip(next.unverified)
	if !r.client.hasRejected {
		return
	}
	refusals := refusalsOf(r.statuses, r.bundle.view.Name)
	for _, p := range next.parts {
		if _, refused := refusals[p.mark]; refused && !slices.Contains(next.unverified, p.mark) {
			r.suspects = append(r.suspects, p.mark)
		}
	}
}

// checkServable returns an error if the OPA should keep what it has. next may be nil.
func (r *request) checkServable(state *replication.State, next *revision) error {
	switch content := state.Views[r.bundle.view.Name]; {
	case next == nil && content.Unresolved:
		return errors.New("the pool has not worked out what to replicate yet")
	case next == nil:
		return fmt.Errorf("these have not been read yet: %s", strings.Join(content.Unsynced, ", "))
	case r.held.isZero() && next.allPoliciesBroken():
		return fmt.Errorf("every policy is broken, such as %s", next.missingPolicies[0])
	case r.held.isZero():
		return nil
	case state.BehindLedger:
		return errors.New("the ledger is out of reach or being rebuilt, so nothing is known of changes")
	}
	if lost, found := next.wouldLose(r.held, r.bundle.find(r.held)); found {
		return fmt.Errorf("%s cannot be served, and its last good version is known only to this OPA", lost)
	}
	return nil
}

// encode returns a delta or a snapshot, or else how long it is until a snapshot is due.
func (r *request) encode(cache *revisionCache, next *revision) (*response, time.Duration) {
	if r.client.cache != cache {
		// It is not known where the OPA stands in this cache, so only the latest revision is safe, unless it has nothing.
		r.client.cache, r.client.minSequence = cache, next.sequence
		if r.held.isZero() {
			r.client.minSequence = 0
		}
	}
	if base := cache.find(r.held); r.allowDelta && base != nil && next.deltaAppliesTo(base) {
		return &response{revision: next, kind: typeDelta, body: cache.delta(base, next)}, 0
	}
	return cache.snapshotFor(r, next)
}
