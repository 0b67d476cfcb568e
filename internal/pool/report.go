package pool

import (
	"strings"

	"github.com/shardkeeper/shardkeeper/internal/ledger"
	"github.com/shardkeeper/shardkeeper/internal/model/finding"
)

// Report is what a worker says of itself with each heartbeat.
type Report struct {
	// InputsHash is the View.Basis that Settled refers to.
	InputsHash string `json:"basis"`
	// Slices is keyed by slice ID.
	Slices   map[string]SliceReport `json:"slices"`
	Problems []finding.Problem      `json:"problems,omitempty"`
	// Demand is how many workers this one's share calls for.
	Demand float64 `json:"demand,omitempty"`
}

// cause names the first problem that keeps all of a worker's slices from being current, without the detail
// that the problem's own gap has. It is empty if there is none.
func (r Report) cause(worker string) string {
	if len(r.Problems) == 0 {
		return ""
	}
	first := r.Problems[0]
	summary, _, _ := strings.Cut(first.Message, ": ")
	if first.Subject == finding.Worker(worker) {
		return summary
	}
	return first.Subject.String() + ": " + summary
}

// SliceReport is the state of one slice.
type SliceReport struct {
	// Claim is the ClaimID under which the slice is read.
	Claim   string `json:"claim"`
	Objects int    `json:"objects,omitempty"`
	// Listed means that a whole list has been committed.
	Listed bool `json:"listed,omitempty"`
	// Evaluated means that every object has been put before the basis's constraints.
	Evaluated bool `json:"settled,omitempty"`
	// Current means that changes arrive, and that none has waited for long.
	Current bool `json:"current,omitempty"`
	// Refused means that the API server will not serve the slice.
	Refused bool   `json:"refused,omitempty"`
	Problem string `json:"problem,omitempty"`
}

// Sealed reports whether the slice has all the findings that it is going to get.
func (r SliceReport) Sealed() bool { return r.Evaluated || r.Refused }

// ClaimID tells the claims on one slice apart.
func ClaimID(claim ledger.Claim) string { return claim.ShardEpoch + claim.StreamEpoch }
