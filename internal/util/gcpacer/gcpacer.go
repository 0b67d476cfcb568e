// Package gcpacer makes the garbage collector run less often while the heap is small.
//
// Every collection scans all compiled policies, and evaluating makes much short-lived garbage. At Go's default pace, a worker
// with few objects spends a fifth of its CPU on that. GOMEMLIMIT still applies.
package gcpacer

import (
	"context"
	"os"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
)

// The sizes to which a small heap may grow before it is collected.
const (
	// SmallGoal suits a process that runs every role, which users pick for its small size.
	SmallGoal = 80 << 20
	// WorkerGoal keeps a worker within the 256 MiB that the chart requests for it.
	WorkerGoal = 128 << 20
)

const (
	defaultPercent = 100
	// maxPercent bounds how far the heap can overshoot if it grows before the pace is next adjusted.
	maxPercent = 400
)

// Start adjusts the pace after each collection, until ctx ends. It does nothing if the user has set GOGC.
func Start(ctx context.Context, minGoal uint64) {
	if os.Getenv("GOGC") == "" {
		adjust(ctx, minGoal)
	}
}

func adjust(ctx context.Context, minGoal uint64) {
	if ctx.Err() != nil {
		debug.SetGCPercent(defaultPercent)
		return
	}
	samples := []metrics.Sample{{Name: "/gc/heap/live:bytes"}, {Name: "/gc/gogc:percent"}}
	metrics.Read(samples)
	// Setting the pace stops all goroutines for a moment.
	if next := percentFor(samples[0].Value.Uint64(), minGoal); next != samples[1].Value.Uint64() {
		debug.SetGCPercent(int(next))
	}
	// The next collection frees this object. It has a pointer, so that it is not allocated together with others.
	runtime.AddCleanup(new(*byte), func(goal uint64) { adjust(ctx, goal) }, minGoal)
}

func percentFor(live, minGoal uint64) uint64 {
	return min(max(100*minGoal/max(live, 1), 100+defaultPercent)-100, maxPercent)
}
