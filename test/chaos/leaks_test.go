package chaos

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
)

// How much more an idle pool may use than it did before the first fault.
const (
	// goroutinesPerReader is subtracted for each kind that a worker reads: its reader, two writers or a writer and an evaluator,
	// its watch's request, and the wait for a relist. A partition has one.
	goroutinesPerReader = 5
	spareGoroutines     = 15
	spareHeapBytes      = 12 << 20
)

// resourceUse is what an idle pool uses: the maximum over the processes of each role, and the keys in Redis.
type resourceUse struct {
	goroutines, heapBytes map[string]float64
	// keys leaves out the index of each constraint. Those are only counted, in indexes.
	keys    []string
	indexes int
}

func (e *environment) measureResources(ctx context.Context) (use resourceUse, err error) {
	use.goroutines = map[string]float64{}
	use.heapBytes = map[string]float64{}
	for _, m := range e.members() {
		if m.id() == "" {
			continue
		}
		sum := func(name string) (total float64) {
			series, seriesErr := m.url().Series(name)
			err = errors.Join(err, seriesErr)
			for _, value := range series {
				total += value
			}
			return total
		}
		role := m.args[0]
		partitions := sum("shardkeeper_shard_partitions")
		readers := sum("shardkeeper_shard_slices") - partitions
		use.goroutines[role] = max(use.goroutines[role], sum("go_goroutines")-goroutinesPerReader*readers-partitions)
		live, heapErr := m.url().LiveHeap()
		use.heapBytes[role], err = max(use.heapBytes[role], live), errors.Join(err, heapErr)
	}
	keys, keysErr := e.redis.master.Do(ctx, "KEYS", "*").StringSlice()
	use.keys = slices.DeleteFunc(slices.Clone(keys), func(key string) bool { return strings.Contains(key, ":rule:") })
	use.indexes = len(keys) - len(use.keys)
	return use, errors.Join(err, keysErr)
}

func (e *environment) awaitNoLeaks(ctx context.Context, first resourceUse) error {
	return await(ctx, func() error {
		now, err := e.measureResources(ctx)
		errs := []error{err}
		for role := range first.goroutines {
			if now.goroutines[role] > first.goroutines[role]+spareGoroutines {
				errs = append(errs, fmt.Errorf("a %s has %.0f goroutines besides those of its slices, and had %.0f",
					role, now.goroutines[role], first.goroutines[role]))
			}
			if now.heapBytes[role] > first.heapBytes[role]+spareHeapBytes {
				errs = append(errs,
					fmt.Errorf("a %s has a heap of %.0f bytes, and had %.0f", role, now.heapBytes[role], first.heapBytes[role]))
			}
		}
		added := slices.DeleteFunc(now.keys, func(key string) bool { return slices.Contains(first.keys, key) })
		// A kind may have turned heavy with more workers, and stays so for a while.
		added = slices.DeleteFunc(added, func(key string) bool { return strings.HasSuffix(key, "#") })
		if len(added) > 0 || now.indexes > first.indexes {
			errs = append(errs,
				fmt.Errorf("the ledger has the new keys %v, and %d indexes where it had %d", added, now.indexes, first.indexes))
		}
		return errors.Join(errs...)
	})
}
