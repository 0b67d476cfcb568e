package coordinator

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shardkeeper/shardkeeper/coordinator/planner"
	"github.com/shardkeeper/shardkeeper/internal/model/object"
	"github.com/shardkeeper/shardkeeper/internal/pool"
)

func TestACensusIsKeptForAPlanThatCanUseIt(t *testing.T) {
	pods := &pool.Stream{Resource: object.GuessResource(object.Kind{Version: "v1", Kind: "Pod"})}
	requests := planner.Requests{Censuses: []*pool.Stream{pods}}
	s := &surveyor{censuses: map[string]*census{pods.ID(): {Census: planner.Census{Counts: map[string]int{"deleted": 1}}}}}

	s.endRound(requests)
	require.False(t, s.survey().Censuses[pods.ID()].Applied, "the planner ignores censuses while Namespaces are not synced")

	s.namespaces.Synced = true
	s.endRound(requests)
	require.True(t, s.survey().Censuses[pods.ID()].Applied)
}
