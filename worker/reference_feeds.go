package worker

import (
	"context"
	"errors"
	"slices"

	"github.com/shardkeeper/shardkeeper/internal/audit"
	"github.com/shardkeeper/shardkeeper/internal/audit/tracker"
	"github.com/shardkeeper/shardkeeper/internal/ledger"
	"github.com/shardkeeper/shardkeeper/internal/ledger/feed"
	"github.com/shardkeeper/shardkeeper/internal/model/fieldmask"
	"github.com/shardkeeper/shardkeeper/internal/model/object"
	"github.com/shardkeeper/shardkeeper/internal/policy/match"
	"github.com/shardkeeper/shardkeeper/internal/pool"
)

// referenceFeeds builds the worker's reference data (Namespaces, the inventory and lookups) from feeds in the ledger.
type referenceFeeds struct {
	ledger   *ledger.Ledger
	data     audit.ReferenceData
	followed map[object.Kind]*followedFeed
	// excluded holds the namespaces that are left out of the inventory.
	excluded match.Globs
	// invalidations holds the changes of data that poll has not returned yet.
	invalidations []audit.Invalidation
}

type followedFeed struct {
	*feed.Follower
	stream *pool.Stream
	feed   ledger.Feed
	feedMasks
}

// feedMasks holds the fields of each object that the inventory and the lookups keep.
type feedMasks struct{ inventory, lookups *fieldmask.Mask }

// serves reports whether what has been loaded of the feed is enough for the stream as it is now planned.
func (f *followedFeed) serves(stream *pool.Stream, needed feedMasks, sameExclusions bool) bool {
	return stream.Inventory == f.stream.Inventory && stream.Lookups == f.stream.Lookups &&
		(!stream.Inventory || (sameExclusions && f.inventory.Covers(needed.inventory))) &&
		(!stream.Lookups || f.lookups.Covers(needed.lookups))
}

func newReferenceFeeds(l *ledger.Ledger) *referenceFeeds {
	return &referenceFeeds{ledger: l, followed: map[object.Kind]*followedFeed{}}
}

// follow sets the feeds to follow. A feed is loaded again if other fields or namespaces of it are now needed.
func (f *referenceFeeds) follow(
	incarnation string, streams map[object.Kind]*pool.Stream, masks map[object.Kind]feedMasks, excluded match.Globs,
) {
	for kind, followed := range f.followed {
		if stream := streams[kind]; stream == nil || !followed.serves(stream, masks[kind], slices.Equal(excluded, f.excluded)) {
			f.unload(followed)
			delete(f.followed, kind)
		}
	}
	f.excluded = excluded
	for kind, stream := range streams {
		if f.followed[kind] == nil {
			f.followed[kind] = &followedFeed{Follower: feed.NewFollower(f.ledger), feedMasks: masks[kind]}
		}
		f.followed[kind].stream = stream
		f.followed[kind].feed = ledger.Feed{Incarnation: incarnation, Stream: stream.ID(), Token: stream.Feed}
	}
}

// poll applies the changes in the feeds, and returns them. holdsChanged means that a feed has been loaded or unloaded.
func (f *referenceFeeds) poll(ctx context.Context, stamps map[string]string) (changed []audit.Invalidation, holdsChanged bool, err error) {
	for _, followed := range f.followed {
		if followed.stream.FeedState != pool.FeedSynced {
			continue
		}
		wasLoaded := followed.Has(followed.feed)
		changes, pollErr := followed.Poll(ctx, followed.feed, stamps[followed.feed.Stream])
		applyErr := f.apply(followed, changes)
		if applyErr != nil {
			f.unload(followed)
		}
		holdsChanged = holdsChanged || wasLoaded != followed.Has(followed.feed)
		err = errors.Join(err, pollErr, applyErr)
	}
	changed, f.invalidations = f.invalidations, nil
	return changed, holdsChanged, err
}

// unload removes a feed's objects from the data. Deletions are not decoded, so this cannot fail.
func (f *referenceFeeds) unload(followed *followedFeed) { _ = f.apply(followed, followed.Reset()) }

func (f *referenceFeeds) apply(followed *followedFeed, changes []object.Raw) (err error) {
	if len(changes) == 0 {
		return nil
	}
	stream := followed.stream
	if stream.Kind == object.NamespaceKind() {
		for _, raw := range changes {
			f.invalidations = append(f.invalidations, audit.Invalidation{Resource: stream.Resource, Key: raw.Key})
		}
		f.data, err = f.data.WithNamespaces(changes)
	}
	if stream.Inventory && err == nil {
		var invalidations []audit.Invalidation
		f.data, invalidations, err = f.data.WithInventory(stream.Resource, followed.inventory, changes, f.excluded)
		f.invalidations = append(f.invalidations, invalidations...)
	}
	if stream.Lookups && err == nil {
		var invalidations []audit.Invalidation
		f.data, invalidations, err = f.data.WithLookups(stream.Resource, followed.lookups, changes)
		f.invalidations = append(f.invalidations, invalidations...)
	}
	return err
}

// hold says whether constraints that read a kind can be evaluated.
func (f *referenceFeeds) hold(kind object.Kind) tracker.Hold {
	switch followed := f.followed[kind]; {
	case followed == nil:
		return tracker.Waiting
	case followed.Has(followed.feed):
		return tracker.NotHeld
	case followed.stream.FeedState == pool.FeedGap:
		return tracker.Blocked
	default:
		return tracker.Waiting
	}
}

// positions returns the position of each loaded feed, by token.
func (f *referenceFeeds) positions() map[string]int64 {
	positions := map[string]int64{}
	for _, followed := range f.followed {
		if followed.Has(followed.feed) {
			positions[followed.feed.Token] = followed.Position()
		}
	}
	return positions
}
