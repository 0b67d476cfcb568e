package planner

import (
	"slices"

	"github.com/shardkeeper/shardkeeper/internal/pool"
)

// advanceFeeds marks a feed synced once all its slices are listed, and a gap while the only unlisted ones are refused.
func (b *builder) advanceFeeds() {
	waiting, refused := map[string]bool{}, map[string]bool{}
	for _, slice := range b.View.Slices {
		switch sliceReport := b.View.SliceReport(slice); {
		case sliceReport.Listed:
		case sliceReport.Refused:
			refused[slice.Stream.ID()] = true
		default:
			waiting[slice.Stream.ID()] = true
		}
	}
	for i := range b.Plan.Streams {
		switch stream := &b.Plan.Streams[i]; {
		case stream.Feed == "" || stream.FeedState == pool.FeedSynced:
		case !sameSlices(b.View.Plan.Stream(stream.ID()), stream) || stream.CensusPending || waiting[stream.ID()]:
		case refused[stream.ID()]:
			stream.FeedState = pool.FeedGap
		default:
			stream.FeedState = pool.FeedSynced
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
		return sameSlices(&x, &y) && x.FeedState == y.FeedState
	})
}

// sameSlices reports whether reports on the published stream, which may be nil, also hold for the next.
func sameSlices(published, next *pool.Stream) bool {
	return published != nil && published.Epoch == next.Epoch &&
		published.CensusPending == next.CensusPending && slices.Equal(published.Namespaces, next.Namespaces)
}
