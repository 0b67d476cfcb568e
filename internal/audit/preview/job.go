package preview

import (
	"github.com/shardkeeper/shardkeeper/internal/manifest"
	"github.com/shardkeeper/shardkeeper/internal/model/finding"
	"github.com/shardkeeper/shardkeeper/internal/model/object"
	"github.com/shardkeeper/shardkeeper/internal/policy"
)

// job is what an Asker leaves for the workers.
type job struct {
	Options policy.Options `json:"options"`
	Before  side           `json:"before"`
	After   side           `json:"after"`
	// Stored holds, by key, the constraints that cannot be evaluated as they are now. Their
	// findings in the ledger stand in for that.
	Stored map[string]finding.Constraint `json:"stored"`
	// Tasks is keyed by worker.
	Tasks map[string][]task `json:"tasks"`
	// Own holds the pool's own objects, which are passed over.
	Own []finding.Object `json:"own"`
	// Limit and Bytes bound the findings that each worker lists.
	Limit int `json:"limit"`
	Bytes int `json:"bytes"`
}

// side is the affected constraints, and what they need.
type side struct {
	Documents []manifest.Document      `json:"documents"`
	Audited   []object.Resource        `json:"audited"`
	Inventory []object.Resource        `json:"inventory"`
	Inputs    map[string]policy.Inputs `json:"inputs"`
	Trials    policy.Trials            `json:"trials,omitempty"`
}

// task is some objects of one kind.
type task struct {
	Resource object.Resource `json:"resource"`
	// Namespaces has one list each. The empty name stands for all.
	Namespaces []string `json:"namespaces"`
}

// workerResult is one worker's part of a Result.
type workerResult struct {
	Objects    int               `json:"objects"`
	Namespaces map[string]Counts `json:"namespaces"`
	Added      []finding.Finding `json:"added"`
	Removed    []finding.Finding `json:"removed"`
	Problems   []finding.Problem `json:"problems"`
}
