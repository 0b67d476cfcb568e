package worker

import (
	"context"
	"errors"
	"slices"

	"github.com/shardkeeper/shardkeeper/internal/audit"
	"github.com/shardkeeper/shardkeeper/internal/ledger"
	"github.com/shardkeeper/shardkeeper/internal/ledger/feed"
	"github.com/shardkeeper/shardkeeper/internal/model/fieldmask"
	"github.com/shardkeeper/shardkeeper/internal/model/object"
	"github.com/shardkeeper/shardkeeper/internal/policy"
	"github.com/shardkeeper/shardkeeper/internal/pool"
)

// referenceFeeds keeps a World in step with the feeds that this worker's constraints read.
type referenceFeeds struct {
	ledger   *ledger.Ledger
	world    audit.ReferenceData
	followed map[object.Kind]*followedFeed
	excluded policy.Globs
	// touches holds the changes to world that poll has not returned yet.
	touches []audit.Invalidation
}

// followedFeed is one followed feed.
type followedFeed struct {
	*feed.Follower
	stream *pool.Stream
	feed   ledger.Feed
	// read is what the inventory holds of each object.
	read *fieldmask.Mask
}

func newReferenceFeeds(l *ledger.Ledger) *referenceFeeds {
	return &referenceFeeds{ledger: l, followed: map[object.Kind]*followedFeed{}}
}

// want says which feeds to follow, what the inventory needs of their objects, and which
// namespaces to keep out of it.
func (in *referenceFeeds) want(view pool.View, streams map[object.Kind]*pool.Stream, read map[object.Resource]*fieldmask.Mask, excluded policy.Globs) {
	for kind, followed := range in.followed {
		stream := streams[kind]
		if stream == nil || stream.Inventory != followed.stream.Inventory ||
			(stream.Inventory && (!slices.Equal(excluded, in.excluded) || !followed.read.Covers(read[stream.Resource]))) {
			// Deletions decode nothing, and so cannot fail.
			_ = in.apply(followed, followed.Reset())
			delete(in.followed, kind)
		}
	}
	in.excluded = excluded
	for kind, stream := range streams {
		if in.followed[kind] == nil {
			in.followed[kind] = &followedFeed{Follower: feed.NewFollower(in.ledger), read: read[stream.Resource]}
		}
		in.followed[kind].stream = stream
		in.followed[kind].feed = ledger.Feed{Incarnation: view.Incarnation, Stream: stream.ID(), Token: stream.Feed}
	}
}

// poll returns what has changed, and whether any feed was gained or lost.
func (in *referenceFeeds) poll(ctx context.Context, stamps map[string]string) (touches []audit.Invalidation, loaded bool, err error) {
	for _, followed := range in.followed {
		if followed.stream.FeedState != pool.FeedSynced {
			continue
		}
		had := followed.Has(followed.feed)
		changes, pollErr := followed.Poll(ctx, followed.feed, stamps[followed.feed.Stream])
		applyErr := in.apply(followed, changes)
		if applyErr != nil {
			_ = in.apply(followed, followed.Reset())
		}
		loaded = loaded || had != followed.Has(followed.feed)
		err = errors.Join(err, pollErr, applyErr)
	}
	touches, in.touches = in.touches, nil
	return touches, loaded, err
}

func (in *referenceFeeds) apply(followed *followedFeed, changes []object.Raw) (err error) {
	if len(changes) == 0 {
		return nil
	}
	stream := followed.stream
	if stream.Kind == object.NamespaceKind() {
		for _, raw := range changes {
			in.touches = append(in.touches, audit.Invalidation{Resource: stream.Resource, Key: raw.Key})
		}
		in.world, err = in.world.WithNamespaces(changes)
	}
	if stream.Inventory && err == nil {
		var touches []audit.Invalidation
		in.world, touches, err = in.world.WithInventory(stream.Resource, followed.read, changes, in.excluded)
		in.touches = append(in.touches, touches...)
	}
	return err
}

// hold says whether constraints that read a kind can be evaluated.
func (in *referenceFeeds) hold(kind object.Kind) audit.Hold {
	switch followed := in.followed[kind]; {
	case followed == nil:
		return audit.Waiting
	case followed.Has(followed.feed):
		return audit.NotHeld
	case followed.stream.FeedState == pool.FeedGap:
		return audit.Blocked
	}
	return audit.Waiting
}
