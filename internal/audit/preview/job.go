package preview

import (
	"github.com/shardkeeper/shardkeeper/internal/manifest"
	"github.com/shardkeeper/shardkeeper/internal/model/finding"
	"github.com/shardkeeper/shardkeeper/internal/model/object"
	"github.com/shardkeeper/shardkeeper/internal/policy"
	"github.com/shardkeeper/shardkeeper/shard"
)

// job is what a Dispatcher stores in the ledger for the workers.
type job struct {
	Options policy.Options `json:"options"`
	Before  side           `json:"before"`
	After   side           `json:"after"`
	// Stored holds, by key, the constraints that cannot be evaluated before the change. Their findings in the ledger are used instead.
	Stored map[string]finding.Constraint `json:"stored"`
	// Guidance holds that of each Stored constraint, by key.
	Guidance map[string]finding.Guidance `json:"guidance,omitempty"`
	// Tasks is keyed by worker.
	Tasks map[string][]task `json:"tasks"`
	// Partitioned holds the streams that are read from the ledger, and not listed, by ID.
	Partitioned map[string]partitions `json:"partitioned,omitempty"`
	// Own holds the pool's own objects, which are not audited.
	Own []finding.Object `json:"own"`
	// Limit and Bytes bound the findings that each worker lists, by number and by size.
	Limit int `json:"limit"`
	Bytes int `json:"bytes"`
}

// side holds the affected constraints before or after the change, and what they read.
type side struct {
	Documents []manifest.Document      `json:"documents"`
	Audited   []object.Resource        `json:"audited"`
	Inventory []object.Resource        `json:"inventory"`
	Lookups   []object.Resource        `json:"lookups,omitempty"`
	Inputs    map[string]policy.Inputs `json:"inputs"`
	Trials    policy.Trials            `json:"trials,omitempty"`
}

// task is one worker's share of one kind.
type task struct {
	Resource object.Resource `json:"resource"`
	// Partitions is nil for the whole kind.
	Partitions []shard.ID `json:"partitions,omitempty"`
}

// partitions names those of one stream.
type partitions struct {
	Epoch string `json:"epoch"`
	Count int    `json:"count"`
}

// workerResult is one worker's part of a Result.
type workerResult struct {
	Objects    int               `json:"objects"`
	Namespaces map[string]Counts `json:"namespaces"`
	Severities map[string]Counts `json:"severities"`
	Lists
	Problems []finding.Problem `json:"problems"`
}
