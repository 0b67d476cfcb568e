package planner

import (
	"slices"

	"github.com/shardkeeper/shardkeeper/internal/pool"
)

// advanceFeeds marks a feed, or a stream's partitions, as synced once the reader has listed it, and as a gap if that is refused.
func (b *builder) advanceFeeds() {
	for i := range b.Plan.Streams {
		stream := &b.Plan.Streams[i]
		published := b.View.Plan.Stream(stream.ID())
		if published == nil || published.Epoch != stream.Epoch {
			continue
		}
		read := b.View.SliceReport(b.View.Plan.Reader(published))
		for _, state := range []*pool.FeedState{&stream.FeedState, &stream.Partitions} {
			switch {
			case *state == "" || *state == pool.FeedSynced:
			case read.Listed:
				*state = pool.FeedSynced
			case read.Refused:
				*state = pool.FeedGap
			}
		}
	}
}

// seal ends the first audit. Reports describe the published plan, so it seals only if the next plan has the same slices.
func (b *builder) seal() {
	upToDate := b.Desired != nil && len(b.Outdated) == 0 && b.Desired.PoliciesDigest == b.View.PoliciesDigest
	b.Plan.EverSealed = b.Plan.EverSealed || (upToDate && b.View.Sealed() && sameWork(b.View.Plan, b.Plan))
}

func sameWork(published, next *pool.Plan) bool {
	return slices.EqualFunc(published.Streams, next.Streams, func(x, y pool.Stream) bool {
		return x.Epoch == y.Epoch && x.FeedState == y.FeedState && x.Partitions == y.Partitions
	})
}
