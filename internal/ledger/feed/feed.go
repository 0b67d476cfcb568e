// Package feed follows a feed in the ledger: it loads a snapshot, applies the log, and loads a new snapshot if it falls
// too far behind.
//
// A consumer only sees the differences between complete states. The caller decides when to poll.
package feed

import (
	"context"
	"errors"

	"github.com/shardkeeper/shardkeeper/internal/ledger"
	"github.com/shardkeeper/shardkeeper/internal/model/object"
)

// Follower remembers which objects its consumer has. It is not safe for concurrent use.
type Follower struct {
	ledger *ledger.Ledger
	// feed is zero until a snapshot has been returned.
	feed     ledger.Feed
	position ledger.FeedPosition
	stamp    string
	digests  map[object.Key]object.Digest
}

// NewFollower returns a Follower whose consumer has nothing.
func NewFollower(l *ledger.Ledger) *Follower {
	return &Follower{ledger: l, digests: map[object.Key]object.Digest{}}
}

// Has reports whether the consumer holds a complete state of the feed with this incarnation and token.
func (f *Follower) Has(feed ledger.Feed) bool { return f.feed == feed }

// Position is the number of the last log entry that the consumer has.
func (f *Follower) Position() int64 { return f.position.Number }

// Poll returns the updates and deletions that bring the consumer up to date, each object once. It sends no request
// if stamp, from a recent ledger.State.Feeds, is unchanged. After an error the consumer keeps what it has.
func (f *Follower) Poll(ctx context.Context, feed ledger.Feed, stamp string) ([]object.Raw, error) {
	if f.Has(feed) && stamp == f.stamp {
		return nil, nil
	}
	changed := map[object.Key]object.Raw{}
	record := func(raw object.Raw) {
		changed[raw.Key] = raw
		if raw.Digest == f.digests[raw.Key] {
			delete(changed, raw.Key)
		}
	}
	// A follower of another feed, or of none, has no position in this log.
	position, err := f.position, ledger.ErrLogTrimmed
	if f.Has(feed) {
		position, err = f.ledger.FeedChanges(ctx, feed, position, record)
	}
	if errors.Is(err, ledger.ErrLogTrimmed) {
		clear(changed)
		for key := range f.digests {
			record(object.Raw{Key: key})
		}
		if position, err = f.ledger.FeedSnapshot(ctx, feed, record); err == nil {
			position, err = f.ledger.FeedChanges(ctx, feed, position, record)
		}
	}
	if err != nil {
		return nil, err
	}

	f.feed, f.position, f.stamp = feed, position, stamp
	changes := make([]object.Raw, 0, len(changed))
	for key, raw := range changed {
		f.digests[key] = raw.Digest
		if raw.Deleted() {
			delete(f.digests, key)
		}
		changes = append(changes, raw)
	}
	return changes, nil
}

// Reset forgets the feed, and returns the deletions that empty the consumer.
func (f *Follower) Reset() []object.Raw {
	deletions := make([]object.Raw, 0, len(f.digests))
	for key := range f.digests {
		deletions = append(deletions, object.Raw{Key: key})
	}
	*f = *NewFollower(f.ledger)
	return deletions
}
