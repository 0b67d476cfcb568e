// Package pool defines what the leader and the workers exchange through the ledger, and what it means.
//
// The leader publishes a Plan, and each worker a Report. An Observer reads both into a View, and Assess works out from
// a View which findings are complete and which are stale. A report on a slice counts only if it comes from the slice's
// current owner, under the current epochs and policies.
//
// Making plans is left to package planner, and carrying them out to package worker.
package pool

import "time"

const (
	// HeartbeatInterval is the time between heartbeats, and between polls of the ledger.
	HeartbeatInterval = 500 * time.Millisecond
	// LivenessTimeout is how long a leader or worker counts as alive after its last heartbeat.
	LivenessTimeout = 2500 * time.Millisecond
	// MaxBacklogAge is how long a change may wait in a worker before its slice is no longer current.
	MaxBacklogAge = 1500 * time.Millisecond
)
