package server

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/shardkeeper/shardkeeper/internal/api"
	"github.com/shardkeeper/shardkeeper/internal/model/object"
	"github.com/shardkeeper/shardkeeper/internal/pool"
)

// podsView has one stream of Pods with a reader's report, or no stream.
func podsView(sealed bool, partitions pool.FeedState, read *pool.SliceReport) pool.View {
	plan, reports := &pool.Plan{EverSealed: sealed, Shards: []pool.Shard{{Owner: "w"}}}, map[string]pool.SliceReport{}
	if read != nil {
		plan.Streams = []pool.Stream{{Resource: object.GuessResource(object.Kind{Version: "v1", Kind: "Pod"}), Partitions: partitions}}
		reports["v1/Pod"] = *read
	}
	return pool.View{Plan: plan, Slices: plan.Slices(), Reports: map[string]pool.Report{"w": {Slices: reports}}}
}

func TestTheCountOfObjectsFallsOnlyWhenObjectsHaveGone(t *testing.T) {
	listing := func(n int) *pool.SliceReport { return &pool.SliceReport{Objects: n} }
	listed := func(n int) *pool.SliceReport { return &pool.SliceReport{Objects: n, Listed: true} }
	var counts objectCounts
	for _, step := range []struct {
		name string
		view pool.View
		want int
	}{
		{"a first list", podsView(false, "", listing(4)), 4},
		{"its end", podsView(true, "", listed(10)), 10},
		{"a handover", podsView(true, "", listing(0)), 10},
		{"a list into partitions", podsView(true, pool.FeedPending, listing(7)), 10},
		{"its end", podsView(true, pool.FeedSynced, listed(10)), 10},
		{"deletions", podsView(true, pool.FeedSynced, listed(6)), 6},
		{"a rebuild with an empty plan", podsView(false, "", nil), 6},
		{"its list", podsView(false, pool.FeedPending, listing(1)), 6},
		{"a refusal", podsView(true, pool.FeedGap, &pool.SliceReport{Refused: true}), 6},
		{"a plan without the kind", podsView(true, "", nil), 0},
	} {
		counts = counts.next(step.view)
		require.Equal(t, step.want, counts["v1/Pod"], step.name)
	}
}

func TestPassingObjectsAreUnknownUntilTheCostsHaveCaughtUp(t *testing.T) {
	for name, change := range map[string]func(*snapshot){
		"a new plan":       func(s *snapshot) { s.view.Revision = "next" },
		"an edit":          func(s *snapshot) { s.view.InputsHash = "next" },
		"the end of a gap": func(s *snapshot) { s.status.Constraints[0].Stale = false },
	} {
		s := snapshot{view: pool.View{Plan: &pool.Plan{Constraints: []pool.Constraint{{Key: "key"}}}}}
		s.status.Constraints = []api.ConstraintTotal{{Stale: name == "the end of a gap"}}
		start := time.Now()
		changes := lastChanges{}.next(s, start.Add(-time.Hour))
		change(&s)
		changes = changes.next(s, start).next(s, start.Add(time.Second))
		require.False(t, changes.costsAreCurrent("key", start.Add(pool.CostsDelay)), name)
		require.True(t, changes.costsAreCurrent("key", start.Add(pool.CostsDelay+time.Millisecond)), name)
	}
}
