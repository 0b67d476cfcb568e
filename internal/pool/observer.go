package pool

import (
	"context"
	"encoding/json"
	"fmt"
	"sync"

	"github.com/shardkeeper/shardkeeper/internal/ledger"
)

// Observer reads Views from the ledger, and decodes only what has changed. It is safe for concurrent use.
type Observer struct {
	ledger  *ledger.Ledger
	options ledger.ReadOptions

	mu   sync.Mutex
	last View
}

// NewObserver returns an Observer of the parts of a ledger that the options select.
func NewObserver(l *ledger.Ledger, options ledger.ReadOptions) *Observer {
	return &Observer{ledger: l, options: options}
}

// Read returns the current View.
func (o *Observer) Read(ctx context.Context) (View, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	last := o.last
	state, err := o.ledger.Read(ctx, last.State, o.options)
	if err != nil {
		return View{}, err
	}
	view := last
	if state.Revision != last.Revision || state.Incarnation != last.Incarnation {
		if view, err = decodePlan(state); err != nil {
			return View{}, err
		}
	}
	view.State = state
	view.LeaderStatus = last.LeaderStatus
	if state.LeaderStatusID != last.LeaderStatusID {
		view.LeaderStatus = decodeOrZero[LeaderStatus](state.LeaderStatus)
	}
	view.Reports = make(map[string]Report, len(state.Members))
	for id, member := range state.Members {
		report, known := last.Reports[id]
		if !known || member.ReportDigest != last.Members[id].ReportDigest {
			report = decodeOrZero[Report](member.Report)
		}
		view.Reports[id] = report
	}
	o.last = view
	return view, nil
}

// decodeOrZero is for values that are safe to ignore: a zero Report seals no slice, and no finding depends on a LeaderStatus.
func decodeOrZero[T Report | LeaderStatus](encoded []byte) T {
	var value, zero T
	if json.Unmarshal(encoded, &value) != nil {
		return zero
	}
	return value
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
	return View{Plan: plan, StoredPlan: plan, Slices: plan.Slices(), InputsHash: plan.InputsHash(state.PoliciesDigest)}, nil
}
