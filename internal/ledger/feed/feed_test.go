package feed_test

import (
	"fmt"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shardkeeper/shardkeeper/internal/ledger"
	"github.com/shardkeeper/shardkeeper/internal/ledger/feed"
	"github.com/shardkeeper/shardkeeper/internal/model/object"
	"github.com/shardkeeper/shardkeeper/test/testbed"
)

func TestAConsumerGetsExactlyTheDifferencesBetweenCompleteStates(t *testing.T) {
	ctx, kind := t.Context(), object.Kind{Version: "v1", Kind: "Thing"}
	server, err := testbed.For(t).StartRedis(ctx)
	require.NoError(t, err)
	store, err := ledger.Open(ledger.Options{URL: server.URL(), Pool: ledger.DefaultPool})
	require.NoError(t, err)
	defer store.Close()
	state, err := store.Read(ctx, ledger.State{}, ledger.ReadOptions{})
	require.NoError(t, err)
	term, err := store.BeginTerm(ctx, state, "leader")
	require.NoError(t, err)
	session, err := store.Join(ctx, state.Incarnation, "worker", 0)
	require.NoError(t, err)
	source := ledger.Feed{Incarnation: state.Incarnation, Stream: kind.String(), Token: "first"}
	publish := func(synced bool) {
		state, err := store.Read(ctx, ledger.State{}, ledger.ReadOptions{})
		require.NoError(t, err)
		require.NoError(t, term.Publish(ctx, ledger.Publication{
			Replaces: state.Revision, Epochs: []string{"e"},
			Streams: []ledger.Stream{{Kind: kind, Epoch: "l", Feed: source.Token, FeedSynced: synced}},
		}))
	}
	publish(true)

	random, follower := rand.New(rand.NewPCG(1, 0)), feed.NewFollower(store)
	truth, consumer := map[object.Key]string{}, map[object.Key]string{}
	apply := func(to map[object.Key]string, raw object.Raw) {
		to[raw.Key] = string(raw.Body)
		if raw.Deleted() {
			delete(to, raw.Key)
		}
	}
	for round := range 100 {
		count := random.IntN(6)
		if round%40 == 39 {
			count = 15000 // more than the log holds
		}
		writes := make([]ledger.Write, count)
		for i := range writes {
			raw := object.Raw{Key: object.Key{Name: fmt.Sprint(random.IntN(8))}}
			if random.IntN(4) > 0 {
				raw = object.NewRaw(raw.Key, fmt.Append(nil, random.IntN(3)))
			}
			writes[i] = ledger.Write{Key: raw.Key, Feed: &raw}
			apply(truth, raw)
		}
		require.NoError(t, session.Commit(ctx, ledger.Claim{Kind: kind, ShardEpoch: "e", StreamEpoch: "l"}, writes))
		if random.IntN(10) == 0 {
			source.Token = ledger.NewToken()
			publish(false)
			_, err := follower.Poll(ctx, source, "")
			require.ErrorIs(t, err, ledger.ErrFenced)
			require.False(t, follower.Has(source))
			publish(true)
		}

		state, err := store.Read(ctx, ledger.State{}, ledger.ReadOptions{})
		require.NoError(t, err)
		changes, err := follower.Poll(ctx, source, state.Feeds[source.Stream])
		require.NoError(t, err)
		for _, raw := range changes {
			require.NotEqual(t, consumer[raw.Key], string(raw.Body), "round %d: a change must change something", round)
			apply(consumer, raw)
		}
		require.Equal(t, truth, consumer, "round %d", round)
	}
	require.Len(t, follower.Reset(), len(truth))
	require.False(t, follower.Has(source))
}
