package shard_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shardkeeper/shardkeeper/shard"
)

func names(n int) []string {
	workers := make([]string, n)
	for i := range workers {
		workers[i] = fmt.Sprintf("w%d", i)
	}
	return workers
}

// randomLoads are skewed, and a third of them are zero.
func randomLoads(random *rand.Rand) []int64 {
	loads := make([]int64, shard.DefaultCount)
	for i := range loads {
		if random.IntN(3) > 0 {
			loads[i] = int64(random.ExpFloat64()*1000) + 1
		}
	}
	return loads
}

func carried(assignment shard.Assignment, loads []int64) map[string]int64 {
	sums := map[string]int64{}
	for id, owner := range assignment {
		sums[owner] += loads[id]
	}
	return sums
}

func moved(before, after shard.Assignment) (ids []int) {
	for id := range before {
		if before[id] != after[id] {
			ids = append(ids, id)
		}
	}
	return ids
}

func settle(t *testing.T, assignment shard.Assignment, loads []int64, workers []string, maxMoves int) shard.Assignment {
	t.Helper()
	assignment = shard.Assign(assignment, loads, workers, 0)
	for range 1000 {
		next := shard.Assign(assignment, loads, workers, maxMoves)
		require.LessOrEqual(t, len(moved(assignment, next)), maxMoves)
		if slices.Equal(next, assignment) {
			return next
		}
		assignment = next
	}
	t.Fatal("shards keep moving")
	return nil
}

func TestAssignmentsSettleWithinTheBound(t *testing.T) {
	for seed := range uint64(200) {
		random := rand.New(rand.NewPCG(seed, 0))
		var assignment shard.Assignment
		for range 4 {
			loads, workers := randomLoads(random), names(1+random.IntN(12))
			assignment = settle(t, assignment, loads, workers, 1+random.IntN(8))
			fair, sums := shard.FairShare(loads, len(workers)), carried(assignment, loads)
			require.Len(t, sums, len(workers), "seed %d: shards go to all the workers, and to nobody else", seed)
			for _, worker := range workers {
				require.Positive(t, sums[worker], "seed %d: %s is idle", seed, worker)
				require.LessOrEqual(t, float64(sums[worker]), max(1.2*fair, 1.1*fair+float64(slices.Max(loads))), "seed %d", seed)
			}
		}
	}
}

func TestAFirstAssignmentOfSmallShardsIsEven(t *testing.T) {
	for seed := range uint64(50) {
		random := rand.New(rand.NewPCG(seed, 0))
		loads, workers := make([]int64, 256), make([]string, 2+random.IntN(7))
		for i := range loads {
			loads[i] = 500 + random.Int64N(500)
		}
		for i := range workers {
			workers[i] = fmt.Sprint("w", random.Uint32())
		}
		sums := carried(shard.Assign(nil, loads, workers, 0), loads)
		for _, worker := range workers {
			require.InEpsilon(t, shard.FairShare(loads, len(workers)), float64(sums[worker]), 0.05, "seed %d", seed)
		}
	}
}

func TestOnlyTheShardsOfAWorkerThatLeavesMustMove(t *testing.T) {
	for seed := range uint64(100) {
		loads, workers := randomLoads(rand.New(rand.NewPCG(seed, 1))), names(6)
		before := settle(t, nil, loads, workers, 8)
		for _, id := range moved(before, shard.Assign(before, loads, workers[1:], 0)) {
			require.Equal(t, workers[0], before[id], "seed %d", seed)
		}
	}
}

func TestAWorkerThatJoinsMovesLittleMoreThanItsShare(t *testing.T) {
	for seed := range uint64(100) {
		loads := randomLoads(rand.New(rand.NewPCG(seed, 2)))
		before := settle(t, nil, loads, names(7), 8)
		var load int64
		for _, id := range moved(before, settle(t, before, loads, names(8), 8)) {
			load += loads[id]
		}
		require.LessOrEqual(t, float64(load), 1.5*shard.FairShare(loads, 8), "seed %d", seed)
	}
}

func TestTheOrderOfWorkersDoesNotMatter(t *testing.T) {
	loads := randomLoads(rand.New(rand.NewPCG(1, 3)))
	require.Equal(t, shard.Assign(nil, loads, []string{"a", "b", "c"}, 8), shard.Assign(nil, loads, []string{"c", "a", "b"}, 8))
}

func TestWithNoWorkerNothingIsOwned(t *testing.T) {
	require.Equal(t, shard.Assignment{"", ""}, shard.Assign(shard.Assignment{"a", "b"}, []int64{1, 1}, nil, 8))
}

func TestWorkloadsSpreadOverPartitionsWithoutAllocating(t *testing.T) {
	counts := make([]int, shard.DefaultCount)
	for i := range 100 * shard.DefaultCount {
		counts[shard.Place("Pod", "shop", fmt.Sprintf("app%d-7d9f8b6c5d-x2kqz", i), shard.DefaultCount).Home]++
	}
	require.Greater(t, slices.Min(counts), 60)
	require.Less(t, slices.Max(counts), 140)
	require.Zero(t, testing.AllocsPerRun(100, func() { shard.Place("Pod", "shop", "web-0", shard.DefaultCount) }))
}

func TestThePodsOfAWorkloadShareTheirHome(t *testing.T) {
	const count = 1 << 20
	for _, c := range []struct {
		kind, a, b string
		same       bool
	}{
		{"Pod", "web-7d9f8b6c5d-x2kqz", "web-7d9f8b6c5d-4hv9m", true},
		{"Pod", "db-0", "db-17", true},
		{"Backup", "nightlyx2kqz", "nightly4hv9m", true},
		{"Pod", "web-7d9f8b6c5d-x2kqz", "api-7d9f8b6c5d-x2kqz", false},
		{"Pod", "web-alpha", "web-omega", false},
		{"Service", "db-0", "db-17", false},
	} {
		a, b := shard.Place(c.kind, "shop", c.a, count), shard.Place(c.kind, "shop", c.b, count)
		require.Equal(t, c.same, a.Home == b.Home, "%+v", c)
		require.NotEqual(t, a.Overflow, b.Overflow, "%+v", c)
	}
}

// Releases that run side by side must agree on where a kind is read, and where an object is evaluated.
func Example() {
	fmt.Println(shard.OfKind("apps", "v1", "Deployment", shard.DefaultCount), shard.Place("Pod", "shop", "web-x2kqz", shard.DefaultCount))
	// Output: 75 {84 46}
}
