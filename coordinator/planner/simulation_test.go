package planner

import (
	"fmt"
	"maps"
	"math"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/shardkeeper/shardkeeper/internal/ledger"
	"github.com/shardkeeper/shardkeeper/internal/model/object"
	"github.com/shardkeeper/shardkeeper/internal/pool"
	"github.com/shardkeeper/shardkeeper/shard"
)

// simulation plans for a cluster that exists only as numbers. Its workers seal each slice within a round.
type simulation struct {
	config Config
	state  State
	survey Survey
	view   pool.View
}

// simulate spreads objects by Zipf's law, with some noise: the namespace of rank r has 1/r^skew of the largest.
func simulate(seed uint64, objects, namespaces, shards int, skew float64) *simulation {
	random := rand.New(rand.NewPCG(seed, 0))
	s := &simulation{
		config: Config{Shards: shards, WorkerTimeout: time.Minute, NewToken: ledger.NewToken},
		state:  State{sizes: sizes{}},
		survey: Survey{Censuses: map[string]Census{}, NamespacesSynced: true, Namespaces: map[object.Key]object.Raw{}},
	}
	for i := range namespaces {
		s.survey.Namespaces[object.Key{Name: fmt.Sprint("team-", i)}] = object.Raw{}
	}
	plan := &pool.Plan{Shards: make([]pool.Shard, shards)}
	for _, kind := range []struct {
		name             string
		perMille, weight int
	}{
		{"Pod", 400, 30}, {"ReplicaSet", 180, 2}, {"ConfigMap", 100, 2}, {"ServiceAccount", 100, 2}, {"Service", 90, 7},
		{"Deployment", 80, 5}, {"Ingress", 30, 5}, {"RoleBinding", 14, 2}, {"StatefulSet", 5, 5}, {"CronJob", 1, 2},
	} {
		stream := pool.Stream{
			Resource: object.Resource{Kind: object.Kind{Group: fmt.Sprint("seed", seed), Version: "v1", Kind: kind.name}, Namespaced: true},
			Weight:   1 + random.IntN(2*kind.weight),
		}
		parts, total := make([]float64, namespaces), 0.0
		for i := range parts {
			parts[i] = math.Pow(float64(i+1), -skew) * (0.5 + random.Float64())
			total += parts[i]
		}
		counts, size := map[string]int{}, 0
		for i, part := range parts {
			count := int(float64(objects*kind.perMille/1000)*part/total + random.Float64())
			counts[fmt.Sprint("team-", i)] = count
			size += count
		}
		s.survey.Censuses[stream.ID()] = Census{Counts: counts, Applied: true}
		s.state.sizes[plan.SliceOf(&stream, "").ID] = size
		plan.Streams = append(plan.Streams, stream)
	}
	s.publish(plan)
	return s
}

func (s *simulation) publish(plan *pool.Plan) {
	s.view = pool.View{Plan: plan, StoredPlan: plan, Slices: plan.Slices(), Reports: map[string]pool.Report{}}
	// With published policies and no Desired, the planner keeps the streams as they are.
	s.view.PoliciesDigest = "policies"
	for _, slice := range s.view.Slices {
		owner := plan.Shards[slice.Shard].Owner
		if _, known := s.view.Reports[owner]; !known {
			s.view.Reports[owner] = pool.Report{Slices: map[string]pool.SliceReport{}}
		}
		s.view.Reports[owner].Slices[slice.ID] = pool.SliceReport{Claim: pool.ClaimID(plan.Claim(slice)), Evaluated: true}
	}
}

func (s *simulation) next(t testing.TB, workers int) *pool.Plan {
	s.view.Members = map[string]ledger.Member{}
	for i := range workers {
		s.view.Members[fmt.Sprint("w", i)] = ledger.Member{}
	}
	out, err := Plan(s.config, s.state, Input{View: s.view, Survey: s.survey})
	require.NoError(t, err)
	s.state = out.State
	return out.Plan
}

// settle plans until the plan stops changing.
func (s *simulation) settle(t testing.TB, workers int) {
	for range 100 {
		plan := s.next(t, workers)
		if slices.Equal(plan.Shards, s.view.Plan.Shards) && sameWork(plan, s.view.Plan) {
			return
		}
		s.publish(plan)
	}
	t.Fatal("the plan keeps changing")
}

// carried returns the load of each worker that has any.
func (s *simulation) carried() map[string]int64 {
	loads := map[string]int64{}
	for _, slice := range s.view.Slices {
		if load := s.state.sizes.load(slice); load > 0 {
			loads[s.view.Plan.Shards[slice.Shard].Owner] += load
		}
	}
	return loads
}

func (s *simulation) shardLoads() []int64 {
	return s.state.sizes.shardLoads(s.view.Slices, len(s.view.Plan.Shards))
}

// movedSince is the load that must be listed again, in fair shares.
func (s *simulation) movedSince(earlier *pool.Plan, workers int) float64 {
	claim := func(plan *pool.Plan, stream, namespace string) ledger.Claim {
		return plan.Claim(plan.SliceOf(plan.Stream(stream), namespace))
	}
	var moved int64
	for _, slice := range s.view.Slices {
		if claim(earlier, slice.Stream.ID(), slice.Namespace) != s.view.Plan.Claim(slice) {
			moved += s.state.sizes.load(slice)
		}
	}
	return float64(moved) / shard.FairShare(s.shardLoads(), workers)
}

func splitKinds(plan *pool.Plan) (names []string) {
	for _, stream := range plan.Streams {
		if stream.Split {
			names = append(names, stream.Kind.Kind)
		}
	}
	return names
}

const (
	hugeObjects    = 5_000_000
	hugeNamespaces = 10_000
	hugeWorkers    = 200
	hugeShards     = 2048
)

func TestTwoHundredWorkersShareFiveMillionObjects(t *testing.T) {
	if testing.Short() {
		t.Skip("it plans 70,000 slices")
	}
	for _, skew := range []float64{0.5, 1} {
		t.Run(fmt.Sprint("skew ", skew), func(t *testing.T) {
			s := simulate(1, hugeObjects, hugeNamespaces, hugeShards, skew)
			s.settle(t, hugeWorkers)
			require.Empty(t, s.view.Plan.Problems)
			require.NotContains(t, splitKinds(s.view.Plan), "CronJob", "a light kind stays one stream")

			loads, carried := s.shardLoads(), s.carried()
			fair, largestShard := shard.FairShare(loads, hugeWorkers), map[string]int64{}
			for id, owned := range s.view.Plan.Shards {
				largestShard[owned.Owner] = max(largestShard[owned.Owner], loads[id])
			}
			require.Len(t, carried, hugeWorkers, "no worker is idle")
			for worker, load := range carried {
				if float64(load) > heavyShare*fair {
					require.Equal(t, largestShard[worker], load, "%s is overloaded by more than one shard", worker)
				}
			}
			sorted := slices.Sorted(maps.Values(carried))
			t.Logf("%d slices; in fair shares, the lightest worker carries %.2f, the median %.2f and the busiest %.2f",
				len(s.view.Slices), float64(sorted[0])/fair, float64(sorted[hugeWorkers/2])/fair, float64(sorted[hugeWorkers-1])/fair)

			before := s.view.Plan
			s.settle(t, hugeWorkers+1)
			moved := s.movedSince(before, hugeWorkers+1)
			require.LessOrEqual(t, moved, 1.5)
			t.Logf("a worker that joins moves %.2f", moved)
		})
	}
}

func TestTooFewShardsAreNamedAndSplitNoLightKind(t *testing.T) {
	s := simulate(1, hugeObjects/10, hugeNamespaces/10, shard.DefaultCount, 0.5)
	s.settle(t, hugeWorkers)
	require.Len(t, s.carried(), shard.DefaultCount)
	require.NotContains(t, splitKinds(s.view.Plan), "CronJob")
	require.Len(t, s.view.Plan.Problems, 1)
	require.Contains(t, s.view.Plan.Problems[0].Message, "raise --shards to at least 800")
}

// A join can also make a kind too heavy for one worker, and then that whole kind moves.
func TestAWorkerThatJoinsSevenMovesLittleMoreThanItsShare(t *testing.T) {
	const seeds = 100
	var splits int
	var most, mostWithSplit float64
	for seed := range uint64(seeds) {
		s := simulate(seed, 100_000, 200, shard.DefaultCount, 0.8)
		s.settle(t, 7)
		before := s.view.Plan
		s.settle(t, 8)
		require.Len(t, s.carried(), 8, "seed %d: the new worker is idle", seed)
		moved := s.movedSince(before, 8)
		if slices.Equal(splitKinds(before), splitKinds(s.view.Plan)) {
			require.LessOrEqual(t, moved, 1.5, "seed %d", seed)
			most = max(most, moved)
		} else {
			splits, mostWithSplit = splits+1, max(mostWithSplit, moved)
		}
	}
	require.Less(t, splits, seeds/10)
	t.Logf("at most %.2f fair shares move, or %.2f in the %d of %d joins that split a kind", most, mostWithSplit, splits, seeds)
}

// BenchmarkPlanning is one round in which nothing changes.
func BenchmarkPlanning(b *testing.B) {
	s := simulate(1, hugeObjects, hugeNamespaces, hugeShards, 1)
	s.settle(b, hugeWorkers)
	for b.Loop() {
		s.next(b, hugeWorkers)
	}
}
