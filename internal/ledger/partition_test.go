package ledger

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/shardkeeper/shardkeeper/internal/model/finding"
	"github.com/shardkeeper/shardkeeper/internal/model/object"
	"github.com/shardkeeper/shardkeeper/shard"
	"github.com/shardkeeper/shardkeeper/test/testbed"
)

const testPartitions = 4

// partition publishes the stream with synced partitions under an epoch, and opens them.
func (f *fixture) partition(epoch string) map[object.Key]object.Digest {
	f.publish(func(p *Publication) {
		p.Epochs, p.Owners = slices.Repeat([]string{"epoch"}, testPartitions), []string{"worker", "worker", "other", "other"}
		p.Streams = []Stream{{Kind: things(), Epoch: epoch, Audited: true, Partitioned: true, PartitionsSynced: true}}
	})
	f.claim.StreamEpoch, f.claim.Partitions = epoch, testPartitions
	return must(f.session.OpenPartitions(f.t.Context(), f.claim))(f.t)
}

func (f *fixture) claimOf(id shard.ID) Claim {
	claim := f.claim
	claim.Shard = id
	return claim
}

func (f *fixture) keysIn(id shard.ID) []object.Key {
	keys, _, err := f.session.Partition(f.claimOf(id)).Keys(f.t.Context())
	require.NoError(f.t, err)
	return keys
}

// modelEvaluator follows a partition as a worker does. Each object gets one finding, whose message is its body.
type modelEvaluator struct {
	*fixture
	id       shard.ID
	position int64
	deleted  []object.Key
	// stored holds the digest of each record that it knows of.
	stored map[object.Key]string
}

func (e *modelEvaluator) evaluate(objects []object.Raw) {
	var writes []Write
	for _, raw := range objects {
		next := record("rule", string(raw.Body))
		if raw.Deleted() {
			next, e.deleted = record("rule"), append(e.deleted, raw.Key)
		} else {
			require.Equal(e.t, object.Sum(raw.Body), raw.Digest)
		}
		if next.Digest != e.stored[raw.Key] {
			writes = append(writes, Write{Key: raw.Key, Records: []finding.Record{next}})
		}
		e.stored[raw.Key] = next.Digest
	}
	require.NoError(e.t, e.session.Commit(e.t.Context(), e.claimOf(e.id), writes))
}

// takeOver forgets everything, and reads the partition from its start.
func (e *modelEvaluator) takeOver() {
	partition := e.session.Partition(e.claimOf(e.id))
	keys, position, err := partition.Keys(e.t.Context())
	require.NoError(e.t, err)
	e.position, e.deleted, e.stored = position, nil, map[object.Key]string{}
	for len(keys) > 0 {
		objects := must(partition.Objects(e.t.Context(), keys, func(key object.Key, constraint, digest string) {
			require.Equal(e.t, "rule", constraint)
			e.stored[key] = digest
		}))(e.t)
		keys = keys[len(objects):]
		e.evaluate(objects)
	}
}

func (e *modelEvaluator) readPage() (more bool) {
	changes := must(e.session.Partition(e.claimOf(e.id)).Changes(e.t.Context(), e.position, e.deleted))(e.t)
	e.position, e.deleted = changes.Position, nil
	e.evaluate(changes.Objects)
	return changes.More || len(e.deleted) > 0
}

func partitionsAsAModelDoes(t *testing.T, f *fixture) {
	f.limits.pageSize, f.limits.partitionSlack = 3, 1
	random, bodies := rand.New(rand.NewPCG(2, 0)), map[object.Key]string{}
	require.Empty(t, f.partition("first"))
	evaluators := make([]*modelEvaluator, testPartitions)
	for id := range evaluators {
		evaluators[id] = &modelEvaluator{fixture: f, id: shard.ID(id)}
		evaluators[id].takeOver()
	}
	for round := range 60 {
		var objects []object.Raw
		for range random.IntN(12) {
			name := fmt.Sprintf([]string{"web-bcdf%c", "lone%c", "x y\n%c"}[random.IntN(3)], "bcdfghjklmnp"[random.IntN(12)])
			raw := object.Raw{Key: object.Key{Namespace: "shop", Name: name}}
			if delete(bodies, raw.Key); random.IntN(3) > 0 {
				bodies[raw.Key] = fmt.Sprint(name, round, strings.Repeat("ü", random.IntN(50)))
				raw = object.NewRaw(raw.Key, []byte(bodies[raw.Key]))
			}
			objects = append(objects, raw)
		}
		must(f.session.CommitPartitions(t.Context(), f.claim, objects))(t)
		for _, e := range evaluators {
			switch random.IntN(4) {
			case 0:
				e.takeOver()
			case 1, 2:
				e.readPage()
			}
		}
		if round%6 != 5 {
			continue
		}
		var logged []object.Key
		for _, e := range evaluators {
			for e.readPage() {
				continue
			}
			logged = append(logged, f.keysIn(e.id)...)
		}
		require.ElementsMatch(t, slices.Collect(maps.Values(bodies)), f.messages())
		require.ElementsMatch(t, slices.Collect(maps.Keys(bodies)), logged, "each object is in one log, and no deleted one is left")
		digests := must(f.session.OpenPartitions(t.Context(), f.claim))(t)
		require.Len(t, digests, len(bodies))
		for key, body := range bodies {
			require.Equal(t, object.Sum([]byte(body)), digests[key])
		}
	}
	state := must(f.session.CommitPartitions(t.Context(), f.claim, nil))(t)
	require.NotEmpty(t, state.Overflowed, "the test must reach both places of an object")
	head, heads, err := f.session.PartitionHeads(t.Context(), things().String(), "first", []shard.ID{0, 1, 2, 3})
	require.NoError(t, err)
	require.Equal(t, []int64{state.Head, state.Head}, []int64{head, slices.Max(heads)})
}

func podsOf(workload string, count int) (pods []object.Raw) {
	const alphabet = "bcdfghjklmnpqrstvwxz"
	for i := range count {
		name := fmt.Sprintf("%s-bb%c%c%c", workload, alphabet[i/400], alphabet[i/20%20], alphabet[i%20])
		pods = append(pods, object.NewRaw(object.Key{Namespace: "shop", Name: name}, []byte(name)))
	}
	return pods
}

func spreadsOnlyHugeWorkloads(t *testing.T, f *fixture) {
	sizes := func() (sizes []int) {
		for id := range shard.ID(testPartitions) {
			sizes = append(sizes, len(f.keysIn(id)))
		}
		return sizes
	}
	f.partition("small")
	require.Empty(t, must(f.session.CommitPartitions(t.Context(), f.claim, podsOf("web", 60)))(t).Overflowed)
	require.ElementsMatch(t, []int{60, 0, 0, 0}, sizes())

	require.Empty(t, f.partition("huge"), "a new epoch starts empty")
	f.limits.partitionSlack = 8
	state := must(f.session.CommitPartitions(t.Context(), f.claim, podsOf("web", 800)))(t)
	require.Equal(t, []shard.ID{shard.Place("Thing", "shop", "web-bbbbb", testPartitions).Home}, state.Overflowed)
	require.Less(t, slices.Max(sizes()), 400)
	require.Greater(t, slices.Min(sizes()), 100)
}

func fencesPartitions(t *testing.T, f *fixture) {
	ctx, pods, name := t.Context(), podsOf("web", 1), PartitionsID(things().String())
	f.partition("first")
	must(f.session.CommitPartitions(ctx, f.claim, pods))(t)
	home := shard.Place("Thing", "shop", pods[0].Name, testPartitions).Home
	unowned := f.Partition(f.feed.Incarnation, things(), "first", home)
	f.codecs.Clear()
	require.Equal(t, pods, must(unowned.Objects(ctx, []object.Key{pods[0].Key}, nil))(t))

	deposed := f.claimOf(home)
	deposed.ShardEpoch = "earlier"
	_, err := f.session.CommitPartitions(ctx, deposed, []object.Raw{{Key: pods[0].Key}})
	require.ErrorIs(t, err, ErrFenced, "a deposed reader")
	_, err = f.session.Partition(deposed).Changes(ctx, 0, nil)
	require.ErrorIs(t, err, ErrFenced, "a deposed evaluator")
	require.NoError(t, f.term.SweepFeed(ctx, name))
	require.Len(t, f.keysIn(home), 1, "planned partitions are not swept")

	f.publish(func(p *Publication) { p.Streams = []Stream{{Kind: things(), Epoch: "second", Partitioned: true}} })
	_, err = f.session.OpenPartitions(ctx, f.claim)
	require.ErrorIs(t, err, ErrFenced, "a reader of an earlier epoch")
	f.session.lastSent = f.session.lastAcked.Load() - 1
	_, err = f.session.OpenPartitions(ctx, f.claim)
	require.ErrorIs(t, err, ErrFenced, "a late repeat of its last call")
	for _, epoch := range []string{"first", "second"} {
		_, _, err = f.Partition(f.feed.Incarnation, things(), epoch, home).Keys(ctx)
		require.ErrorIs(t, err, ErrFenced, "only synced partitions are served")
	}

	f.publish(func(*Publication) {})
	require.Contains(t, f.state().Feeds, name)
	require.NoError(t, f.term.SweepFeed(ctx, name))
	require.NotContains(t, f.state().Feeds, name)
	require.Zero(t, must(must(f.client(ctx))(t).Del(ctx, f.keys.feed(name)...).Result())(t), "no key is left")

	f.partition("third")
	_, err = f.session.Partition(f.claim).Changes(ctx, 1, nil)
	require.ErrorIs(t, err, ErrNewIncarnation, "a position beyond the log shows that Redis has lost a write")
}

func TestAChangeWakesOnlyThePartitionsOwner(t *testing.T) {
	f := newFixture(t, opener(securedRedis(t, testbed.For(t)))(t, "pool"))
	f.partition("first")
	woken := make(chan string, 1000)
	var listening sync.WaitGroup
	t.Cleanup(listening.Wait)
	for _, worker := range []string{"worker", "other"} {
		listening.Go(func() {
			f.ListenForPartitions(t.Context(), worker, func(stream string, ids []shard.ID) {
				woken <- fmt.Sprint(worker, " ", stream, ids)
			})
		})
	}
	seen, want := map[string]bool{}, map[string]bool{}
	for id, owner := range []string{"worker", "worker", "other", "other"} {
		want[fmt.Sprintf("%s %s[%d]", owner, things(), id)] = true
	}
	// The first commits may come before the subscriptions.
	for i := 0; len(seen) < len(want); i++ {
		require.Less(t, i, 1000, "only these were woken: %v", seen)
		must(f.session.CommitPartitions(t.Context(), f.claim, podsOf(fmt.Sprint("app", i), 1)))(t)
		select {
		case message := <-woken:
			seen[message] = true
		case <-time.After(50 * time.Millisecond):
		}
	}
	require.Equal(t, want, seen)
}
