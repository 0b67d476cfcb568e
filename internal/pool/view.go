package pool

import (
	"encoding/json"
	"fmt"
	"slices"

	"github.com/shardkeeper/shardkeeper/internal/ledger"
	"github.com/shardkeeper/shardkeeper/shard"
)

// View is the pool at one moment. It must not be changed.
type View struct {
	ledger.State
	// Plan is nil while there is none for this incarnation.
	Plan *Plan
	// StoredPlan is the last plan of any incarnation, or nil.
	StoredPlan *Plan
	// Slices and InputsHash are those of Plan.
	Slices     []Slice
	InputsHash string
	// Reports is keyed by worker ID.
	Reports map[string]Report
	// LeaderStatus is zero until the leader has stored one.
	LeaderStatus LeaderStatus
}

// HasLeader reports whether a leader has sent a heartbeat recently.
func (v View) HasLeader() bool { return v.Leader != "" && v.LeaderHeartbeatAge < LivenessTimeout }

// Alive reports whether a worker has sent a heartbeat recently.
func (v View) Alive(worker string) bool {
	member, found := v.Members[worker]
	return found && member.Age < LivenessTimeout
}

// SliceReport returns what a slice's owner reports, less whatever refers to an earlier plan.
func (v View) SliceReport(slice Slice) SliceReport {
	owner := v.Plan.Shards[slice.Shard].Owner
	report := v.Reports[owner]
	sliceReport := report.Slices[slice.ID]
	if sliceReport.Claim != ClaimID(v.Plan.Claim(slice)) {
		return SliceReport{}
	}
	sliceReport.Evaluated = sliceReport.Evaluated && report.InputsHash == v.InputsHash
	sliceReport.Current = sliceReport.Current && v.Alive(owner)
	return sliceReport
}

// Sealed reports whether the ledger holds all the findings that the current plan can produce.
func (v View) Sealed() bool {
	return v.Plan != nil &&
		!slices.ContainsFunc(v.Plan.Streams, func(s Stream) bool { return !s.sealable() }) &&
		!slices.ContainsFunc(v.Slices, func(s Slice) bool { return !v.SliceReport(s).Sealed() })
}

// Owners returns the owner of each shard that has slices, or "" if that worker is not alive.
func (v View) Owners() map[shard.ID]string {
	owners := map[shard.ID]string{}
	for _, slice := range v.Slices {
		owners[slice.Shard] = ""
		if owner := v.Plan.Shards[slice.Shard].Owner; v.Alive(owner) {
			owners[slice.Shard] = owner
		}
	}
	return owners
}

// DesiredWorkers is the autoscaling signal. It includes workers that are not alive, since their load remains.
func (v View) DesiredWorkers() (workers float64) {
	for _, report := range v.Reports {
		workers += report.Demand
	}
	return workers
}

// DecodePolicies returns the published policies. The Observer must have been made with ReadOptions.Policies.
func (v View) DecodePolicies() (Policies, error) {
	var policies Policies
	if len(v.Policies) == 0 {
		return policies, nil
	}
	if err := json.Unmarshal(v.Policies, &policies); err != nil {
		return policies, fmt.Errorf("the ledger's policies cannot be read: %w", err)
	}
	return policies, nil
}

// JournalKey changes when findings change in a way that the journal does not record: the ledger is rebuilt or migrated, or the
// audited kinds change. A reader of the journal must then reload all findings. The View must have a plan.
func (v View) JournalKey() string {
	key := fmt.Sprint(v.Incarnation, v.MigratedRecords)
	for _, stream := range v.Plan.Streams {
		if stream.Audited {
			key += stream.Epoch
		}
	}
	return key
}
