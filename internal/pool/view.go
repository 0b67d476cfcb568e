package pool

import (
	"context"
	"encoding/json"
	"fmt"
	"sync"

	"github.com/shardkeeper/shardkeeper/internal/ledger"
)

// View is the pool at one moment. It must not be changed.
type View struct {
	ledger.State
	// Plan is nil while there is none for this incarnation.
	Plan *Plan
	// StoredPlan is the last plan of any incarnation, or nil.
	StoredPlan *Plan
	Slices     []Slice
	// InputsHash changes when verdicts may have to: with the policies and the states of feeds.
	InputsHash string
	Reports    map[string]Report
	// LeaderStatus is empty until the leader has posted one.
	LeaderStatus LeaderStatus
}

// Observer reads Views, and decodes only what has changed. It is safe for concurrent use.
type Observer struct {
	ledger *ledger.Ledger
	parts  ledger.ReadOptions

	mu   sync.Mutex
	last View
}

// NewObserver returns an Observer of the chosen parts of a ledger.
func NewObserver(l *ledger.Ledger, parts ledger.ReadOptions) *Observer {
	return &Observer{ledger: l, parts: parts}
}

// Read returns the current View.
func (o *Observer) Read(ctx context.Context) (View, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	state, err := o.ledger.Read(ctx, o.last.State, o.parts)
	if err != nil {
		return View{}, err
	}
	view := o.last
	if state.Revision != view.Revision || state.Incarnation != view.Incarnation {
		if view, err = decodePlan(state); err != nil {
			return View{}, err
		}
	}
	view.State, view.Reports, view.LeaderStatus = state, map[string]Report{}, o.last.LeaderStatus
	if state.LeaderStatusID != o.last.LeaderStatusID {
		// A bulletin vouches for no finding, so one that cannot be read is passed over.
		view.LeaderStatus = LeaderStatus{}
		_ = json.Unmarshal(state.LeaderStatus, &view.LeaderStatus)
	}
	for id, member := range state.Members {
		report, known := o.last.Reports[id]
		if !known || member.ReportDigest != o.last.Members[id].ReportDigest {
			// A report that is absent or cannot be read vouches for nothing.
			if report = (Report{}); json.Unmarshal(member.Report, &report) != nil {
				report = Report{}
			}
		}
		view.Reports[id] = report
	}
	o.last = view
	return view, nil
}

func decodePlan(state ledger.State) (View, error) {
	if state.Revision == "" {
		return View{}, nil
	}
	plan := &Plan{}
	if err := json.Unmarshal(state.Plan, plan); err != nil {
		return View{}, fmt.Errorf("the ledger's plan cannot be read: %w", err)
	}
	if plan.Incarnation != state.Incarnation {
		return View{StoredPlan: plan}, nil
	}
	return View{Plan: plan, StoredPlan: plan, Slices: plan.Slices(), InputsHash: plan.inputsHash(state.PoliciesDigest)}, nil
}

// HasLeader reports whether a leader is at work.
func (v View) HasLeader() bool { return v.Leader != "" && v.LeaderHeartbeatAge < LivenessTimeout }

// Alive reports whether a worker is at work.
func (v View) Alive(worker string) bool {
	member, found := v.Members[worker]
	return found && member.Age < LivenessTimeout
}

// SliceReport returns what a slice's owner says of it under the current plan.
func (v View) SliceReport(slice Slice) SliceReport {
	owner := v.Plan.Shards[slice.Shard].Owner
	report := v.Reports[owner]
	progress := report.Slices[slice.ID]
	if progress.Claim != ClaimID(v.Plan.Claim(slice)) {
		return SliceReport{}
	}
	progress.Evaluated = progress.Evaluated && report.InputsHash == v.InputsHash
	progress.Current = progress.Current && v.Alive(owner)
	return progress
}

// Sealed reports whether the ledger holds all that can be found under the current plan.
func (v View) Sealed() bool {
	if v.Plan == nil {
		return false
	}
	for _, stream := range v.Plan.Streams {
		if stream.CensusPending || stream.FeedState == FeedPending {
			return false
		}
	}
	for _, slice := range v.Slices {
		if !v.SliceReport(slice).Sealed() {
			return false
		}
	}
	return true
}

// DecodePolicies returns the published policies, which the Observer must have asked for.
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

// JournalKey changes when findings change in a way that the journal does not record: the ledger is rebuilt, or the
// audited kinds change. A reader of the journal must then reload all findings. The View must have a plan.
func (v View) JournalKey() string {
	key := v.Incarnation
	for _, stream := range v.Plan.Streams {
		if stream.Audited {
			key += stream.Epoch
		}
	}
	return key
}
