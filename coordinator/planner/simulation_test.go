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
	view   pool.View
	// partitions holds how many objects each of a kind's partitions would get, by stream ID.
	partitions map[string][]int64
}

// simulate spreads objects by Zipf's law: the namespace of rank r has 1/r^skew of the largest. So it does for the Pods of a
// namespace and its workloads, which gives the largest namespace some huge ones.
func simulate(seed uint64, objects, namespaces, shards int, skew float64) *simulation {
	random := rand.New(rand.NewPCG(seed, 0))
	s := &simulation{
		config: Config{Shards: shards, WorkerTimeout: time.Minute, NewToken: ledger.NewToken},
		state:  State{sizes: sizes{}}, partitions: map[string][]int64{},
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
			Audited:  true, Weight: 1 + kind.weight/2 + random.IntN(kind.weight),
		}
		counts, size := make([]int64, shards), 0
		for namespace, count := range zipf(random, objects*kind.perMille/1000, namespaces, skew) {
			workloads := []int{count}
			if kind.name == "Pod" {
				workloads = zipf(random, count, 1+count/4, skew)
			}
			for workload, replicas := range workloads {
				for range replicas {
					place := shard.Placement{Home: shard.ID(random.IntN(shards)), Overflow: shard.ID(random.IntN(shards))}
					if kind.name == "Pod" {
						place.Home = shard.Place(kind.name, fmt.Sprint(namespace), fmt.Sprint(workload, "-x2kqz"), shards).Home
					}
					// This is the ledger's rule.
					if float64(counts[place.Home]) >= 64+1.5*float64(size)/float64(shards) {
						place.Home = place.Overflow
					}
					counts[place.Home]++
					size++
				}
			}
		}
		s.partitions[stream.ID()], s.state.sizes[stream.ID()] = counts, size
		plan.Streams = append(plan.Streams, stream)
	}
	s.publish(plan)
	return s
}

// zipf divides about total among parts, with some noise and in random order.
func zipf(random *rand.Rand, total, parts int, skew float64) []int {
	weights, sum := make([]float64, parts), 0.0
	for i := range weights {
		weights[i] = math.Pow(float64(i+1), -skew) * (0.5 + random.Float64())
		sum += weights[i]
	}
	counts := make([]int, parts)
	for i, rank := range random.Perm(parts) {
		counts[i] = int(float64(total)*weights[rank]/sum + random.Float64())
	}
	return counts
}

func (s *simulation) objects(slice pool.Slice) int64 {
	if slice.Partition {
		return s.partitions[slice.Stream.ID()][slice.Shard]
	}
	return s.state.sizes.objects(slice.Stream)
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
		s.view.Reports[owner].Slices[slice.ID] = pool.SliceReport{
			Claim: pool.ClaimID(plan.Claim(slice)), Objects: int(s.objects(slice)), Listed: true, Evaluated: true,
		}
	}
}

func (s *simulation) next(t testing.TB, workers int) *pool.Plan {
	s.view.Members = map[string]ledger.Member{}
	for i := range workers {
		s.view.Members[fmt.Sprint("w", i)] = ledger.Member{}
	}
	out, err := Plan(s.config, s.state, Input{View: s.view})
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

// carried returns the load of each worker that has any in the selected slices, in fair shares of all load.
func (s *simulation) carried(workers int, selects func(pool.Slice) bool) map[string]float64 {
	loads, fair := map[string]float64{}, shard.FairShare(s.state.sizes.shardLoads(s.view.Plan), workers)
	for _, slice := range s.view.Slices {
		if selects(slice) {
			loads[s.view.Plan.Shards[slice.Shard].Owner] += float64(s.objects(slice)*int64(slice.Weight())) / fair
		}
	}
	return loads
}

func anySlice(pool.Slice) bool { return true }

// movedSince is the load that must be read or evaluated again, in fair shares.
func (s *simulation) movedSince(earlier *pool.Plan, workers int) (moved float64) {
	claims := map[string]ledger.Claim{}
	for _, slice := range earlier.Slices() {
		claims[slice.ID] = earlier.Claim(slice)
	}
	for _, load := range s.carried(workers, func(slice pool.Slice) bool { return claims[slice.ID] != s.view.Plan.Claim(slice) }) {
		moved += load
	}
	return moved
}

func heavyKinds(plan *pool.Plan) (names []string) {
	for _, stream := range plan.Streams {
		if stream.Partitioned() {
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
		t.Skip("it places five million objects")
	}
	for _, skew := range []float64{0.5, 1} {
		t.Run(fmt.Sprint("skew ", skew), func(t *testing.T) {
			s := simulate(1, hugeObjects, hugeNamespaces, hugeShards, skew)
			s.settle(t, hugeWorkers)
			require.Empty(t, s.view.Plan.Problems)
			require.NotContains(t, heavyKinds(s.view.Plan), "CronJob", "a light kind is evaluated where it is read")

			all := s.carried(hugeWorkers, anySlice)
			require.Len(t, all, hugeWorkers, "no worker is idle")
			evaluating := slices.Sorted(maps.Values(s.carried(hugeWorkers, pool.Slice.Evaluates)))
			require.LessOrEqual(t, slices.Max(evaluating), 1.3)
			for worker, reading := range s.carried(hugeWorkers, pool.Slice.OnlyReads) {
				require.LessOrEqual(t, all[worker], max(reading+0.2, 1.3), "%s reads a large kind, and must do little else", worker)
			}
			t.Logf("%d slices; in fair shares, the median worker evaluates %.2f and the busiest %.2f; the busiest reader carries %.2f",
				len(s.view.Slices), evaluating[hugeWorkers/2], slices.Max(evaluating), slices.Max(slices.Collect(maps.Values(all))))

			before := s.view.Plan
			s.settle(t, hugeWorkers+1)
			moved := s.movedSince(before, hugeWorkers+1)
			require.LessOrEqual(t, moved, 1.5)
			t.Logf("a worker that joins moves %.2f", moved)
		})
	}
}

func TestTooFewShardsAreNamedAndPartitionNoLightKind(t *testing.T) {
	s := simulate(1, hugeObjects/50, hugeNamespaces/10, shard.DefaultCount, 0.5)
	s.settle(t, hugeWorkers)
	require.Len(t, s.carried(hugeWorkers, anySlice), shard.DefaultCount)
	require.NotContains(t, heavyKinds(s.view.Plan), "CronJob")
	require.Len(t, s.view.Plan.Problems, 1)
	require.Contains(t, s.view.Plan.Problems[0].Message, "raise --shards to at least 800")
}

// A join can also make a kind heavy, and then that whole kind moves.
func TestAWorkerThatJoinsSevenMovesLittleMoreThanItsShare(t *testing.T) {
	const seeds = 100
	var turned int
	var most, mostWhenTurned float64
	for seed := range uint64(seeds) {
		s := simulate(seed, 20_000, 50, shard.DefaultCount, 0.8)
		s.settle(t, 7)
		before := s.view.Plan
		s.settle(t, 8)
		require.Len(t, s.carried(8, anySlice), 8, "seed %d: the new worker is idle", seed)
		moved := s.movedSince(before, 8)
		if slices.Equal(heavyKinds(before), heavyKinds(s.view.Plan)) {
			require.LessOrEqual(t, moved, 1.5, "seed %d", seed)
			most = max(most, moved)
		} else {
			turned, mostWhenTurned = turned+1, max(mostWhenTurned, moved)
		}
	}
	require.Less(t, turned, seeds/10)
	t.Logf("at most %.2f fair shares move, or %.2f in the %d of %d joins that make a kind heavy", most, mostWhenTurned, turned, seeds)
}

// BenchmarkPlanning is one round in which nothing changes.
func BenchmarkPlanning(b *testing.B) {
	s := simulate(1, hugeObjects, hugeNamespaces, hugeShards, 1)
	s.settle(b, hugeWorkers)
	for b.Loop() {
		s.next(b, hugeWorkers)
	}
}
