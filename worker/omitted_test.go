package worker

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/shardkeeper/shardkeeper/internal/ledger"
	"github.com/shardkeeper/shardkeeper/internal/model/finding"
	"github.com/shardkeeper/shardkeeper/internal/model/object"
)

type ledgerWithRoom struct {
	sliceLedger
	room ledger.Room
}

func (l ledgerWithRoom) Room(context.Context, ledger.Claim, string) (ledger.Room, error) {
	return l.room, nil
}

func TestOnlyAFullRedisKeepsASliceFromBeingEvaluated(t *testing.T) {
	key, o := object.Key{Name: "a"}, omissions{}
	writes := []ledger.Write{{Key: key, Records: []finding.Record{{Constraint: "rule"}}}}
	omit := func() { o.update(writes, []ledger.Omission{{Key: key, Constraint: "rule", Bytes: 100}}) }
	fitting := func(room ledger.Room) []string {
		o["rule"].checkAt = time.Time{}
		constraints, err := o.fitting(t.Context(), committer{ledger: ledgerWithRoom{room: room}})
		require.NoError(t, err)
		return constraints
	}

	omit()
	require.Empty(t, fitting(ledger.Room{RedisFull: true}))
	require.True(t, o.awaitRedis())
	require.Empty(t, fitting(ledger.Room{Bytes: 99}))
	require.False(t, o.awaitRedis(), "the constraint is too large")

	require.Empty(t, fitting(ledger.Room{RedisFull: true}))
	require.Equal(t, []string{"rule"}, fitting(ledger.Room{Bytes: 100}))
	require.True(t, o.awaitRedis(), "the findings are not stored yet")
	omit()
	require.False(t, o.awaitRedis(), "the room was less than it seemed")

	o.update(writes, nil)
	require.Empty(t, o.constraints())
}
