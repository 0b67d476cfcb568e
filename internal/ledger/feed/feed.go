// Package feed follows a feed in the ledger: it loads a whole snapshot, applies the
// log, and starts over when it loses its position.
//
// A consumer only ever sees differences between whole states. What it does with
// them, and when it polls, is its own business.
package feed

import (
	"context"
	"errors"

	"github.com/shardkeeper/shardkeeper/internal/ledger"
	"github.com/shardkeeper/shardkeeper/internal/model/object"
)

// Follower remembers which objects its consumer has. It belongs to one goroutine.
type Follower struct {
	ledger *ledger.Ledger
	// feed is zero until a snapshot has been handed over.
	feed     ledger.Feed
	position ledger.FeedPosition
	stamp    string
	digests  map[object.Key]object.Digest
}

// NewFollower returns a Follower whose consumer has nothing.
func NewFollower(l *ledger.Ledger) *Follower {
	return &Follower{ledger: l, digests: map[object.Key]object.Digest{}}
}

// Has reports whether the consumer holds a whole state of this very feed.
func (f *Follower) Has(feed ledger.Feed) bool { return f.feed == feed }

// Poll returns the puts and deletions that bring the consumer up to date, each
// object once. It asks nothing if the feed's stamp, from a recent ledger.State, is
// as last time. After an error the consumer keeps what it has.
func (f *Follower) Poll(ctx context.Context, feed ledger.Feed, stamp string) ([]object.Raw, error) {
	if f.Has(feed) && stamp == f.stamp {
		return nil, nil
	}
	changed := map[object.Key]object.Raw{}
	note := func(raw object.Raw) {
		if changed[raw.Key] = raw; raw.Digest == f.digests[raw.Key] {
			delete(changed, raw.Key)
		}
	}
	position, err := f.position, ledger.ErrLogTrimmed
	if f.Has(feed) {
		position, err = f.ledger.FeedChanges(ctx, feed, position, note)
	}
	if errors.Is(err, ledger.ErrLogTrimmed) {
		clear(changed)
		for key := range f.digests {
			note(object.Raw{Key: key})
		}
		if position, err = f.ledger.FeedSnapshot(ctx, feed, note); err == nil {
			position, err = f.ledger.FeedChanges(ctx, feed, position, note)
		}
	}
	if err != nil {
		return nil, err
	}

	f.feed, f.position, f.stamp = feed, position, stamp
	changes := make([]object.Raw, 0, len(changed))
	for key, raw := range changed {
		if f.digests[key] = raw.Digest; raw.Deleted() {
			delete(f.digests, key)
		}
		changes = append(changes, raw)
	}
	return changes, nil
}

// Reset returns the deletions that empty the consumer.
func (f *Follower) Reset() []object.Raw {
	deletions := make([]object.Raw, 0, len(f.digests))
	for key := range f.digests {
		deletions = append(deletions, object.Raw{Key: key})
	}
	*f = *NewFollower(f.ledger)
	return deletions
}
