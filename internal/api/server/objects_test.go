package server

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/shardkeeper/shardkeeper/internal/api"
	"github.com/shardkeeper/shardkeeper/internal/model/object"
	"github.com/shardkeeper/shardkeeper/internal/pool"
)

// podsView has one stream of Pods, which is split if the reports are keyed by namespaces.
func podsView(sealed bool, reports map[string]pool.SliceReport) pool.View {
	stream := pool.Stream{Resource: object.GuessResource(object.Kind{Version: "v1", Kind: "Pod"})}
	for namespace := range reports {
		if stream.Split = namespace != ""; stream.Split {
			stream.Namespaces = append(stream.Namespaces, namespace)
		}
	}
	plan := &pool.Plan{EverSealed: sealed, Shards: []pool.Shard{{Owner: "w"}}, Streams: []pool.Stream{stream}}
	if reports == nil {
		plan.Streams = nil
	}
	view := pool.View{Plan: plan, Slices: plan.Slices(), Reports: map[string]pool.Report{"w": {Slices: map[string]pool.SliceReport{}}}}
	for _, slice := range view.Slices {
		view.Reports["w"].Slices[slice.ID] = reports[slice.Namespace]
	}
	return view
}

func TestTheCountOfObjectsFallsOnlyWhenObjectsHaveGone(t *testing.T) {
	type reports = map[string]pool.SliceReport
	listed := func(n int) pool.SliceReport { return pool.SliceReport{Objects: n, Listed: true} }
	var counts objectCounts
	for _, step := range []struct {
		name string
		view pool.View
		want int
	}{
		{"a first list", podsView(false, reports{"": {Objects: 4}}), 4},
		{"its end", podsView(true, reports{"": listed(10)}), 10},
		{"a handover", podsView(true, reports{"": {}}), 10},
		{"a split", podsView(true, reports{"a": listed(6), "b": {Objects: 1}}), 10},
		{"its end", podsView(true, reports{"a": listed(6), "b": listed(4)}), 10},
		{"deletions beside a handover", podsView(true, reports{"a": listed(2), "b": {Objects: 1}}), 6},
		{"a rebuild with an empty plan", podsView(false, nil), 6},
		{"its lists", podsView(false, reports{"a": {}, "b": {}}), 6},
		{"a new namespace that is refused", podsView(true, reports{"a": listed(1), "b": listed(4), "c": {Refused: true}}), 5},
		{"a deleted namespace", podsView(true, reports{"a": listed(1)}), 1},
	} {
		counts = counts.next(step.view)
		require.Equal(t, step.want, counts.byStream["v1/Pod"], step.name)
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
