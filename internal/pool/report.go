package pool

import (
	"github.com/shardkeeper/shardkeeper/internal/ledger"
	"github.com/shardkeeper/shardkeeper/internal/model/finding"
	"github.com/shardkeeper/shardkeeper/shard"
)

// Report is what a worker sends with each heartbeat.
type Report struct {
	// InputsHash is the View.InputsHash under which the slices were evaluated.
	InputsHash string `json:"basis"`
	// Slices is keyed by slice ID.
	Slices map[string]SliceReport `json:"slices"`
	// FeedPositions says how far all current slices have evaluated each feed that the worker follows, by feed token,
	// and each stream of which it has partitions, by the stream's epoch.
	FeedPositions map[string]int64 `json:"feedPositions,omitempty"`
	// Problems keep all of the worker's slices from being current.
	Problems []finding.Problem `json:"problems,omitempty"`
	// Demand is how many workers this one's load and backlog need.
	Demand float64 `json:"demand,omitempty"`
}

// SliceReport is the state of one slice.
type SliceReport struct {
	// Claim is the ClaimID under which the slice is read.
	Claim   string `json:"claim"`
	Objects int    `json:"objects,omitempty"`
	// Listed means that a complete list has been committed.
	Listed bool `json:"listed,omitempty"`
	// Evaluated means that every object has been evaluated under Report.InputsHash.
	Evaluated bool `json:"settled,omitempty"`
	// Current means that the watch works, and that no change has waited longer than MaxBacklogAge.
	Current bool `json:"current,omitempty"`
	// FeedCaughtUpAt is the feed's position when it last caught up, after a list or a delay. The changes up to there may be
	// old, so the findings are complete only once every follower has evaluated them.
	FeedCaughtUpAt int64 `json:"feedCaughtUpAt,omitempty"`
	// PartitionsCaughtUpAt is the same for a reader's partitions, and their evaluators.
	PartitionsCaughtUpAt int64 `json:"partitionsCaughtUpAt,omitempty"`
	// Overflowed holds a reader's partitions that have passed objects on to others. See shard.Placement.
	Overflowed []shard.ID `json:"overflowed,omitempty"`
	// Omitted holds the keys of the constraints of which some findings do not fit in the ledger.
	Omitted []string `json:"omitted,omitempty"`
	// ProviderGaps has a gap for each constraint that lacks a provider's answer for some object, by constraint key.
	ProviderGaps map[string]finding.Problem `json:"providerGaps,omitempty"`
	// NoRoom means that a reader has failed with ledger.ErrNoRoom.
	NoRoom bool `json:"noRoom,omitempty"`
	// Refused means that the API server will not serve the slice.
	Refused bool   `json:"refused,omitempty"`
	Problem string `json:"problem,omitempty"`
}

// Sealed reports whether the slice has all the findings that it is going to get.
func (r SliceReport) Sealed() bool { return r.Evaluated || r.Refused }

// ClaimID tells successive claims on one slice apart.
func ClaimID(claim ledger.Claim) string { return claim.ShardEpoch + claim.StreamEpoch }
