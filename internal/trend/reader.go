package trend

import (
	"context"
	"encoding/json"
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/shardkeeper/shardkeeper/internal/ledger"
)

// Reader reads the trend on any replica, and decodes each point once. It is safe for concurrent use.
type Reader struct {
	Ledger *ledger.Ledger

	mu   sync.Mutex
	last History
}

// Read returns the ledger's History. With an error, or while the ledger has none after a flush, it returns the last known one.
func (r *Reader) Read(ctx context.Context, incarnation string) (History, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	known := make(map[string]point, len(r.last.points))
	for _, p := range r.last.points {
		known[p.field] = p
	}
	stored, err := r.Ledger.Load(ctx, incarnation, ledger.TrendStore, slices.AppendSeq([]string{startsField}, maps.Keys(known))...)
	if err == nil && len(stored) > 0 {
		points, state := decodeStore(stored, known)
		r.last = History{points: points, Handovers: state.Handovers}
	}
	return r.last, err
}

// Last returns what Read has returned last.
func (r *Reader) Last() History {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.last
}

// decodeStore returns no points if one is missing or damaged, because each later total would be wrong.
func decodeStore(stored map[string]string, known map[string]point) (_ series, state recorderState) {
	var points []point
	for field, value := range stored {
		if p, found := known[field]; found {
			points = append(points, p)
		} else if !strings.HasPrefix(field, pointPrefix) {
			continue
		} else if p, err := decodePoint(field, value); err == nil {
			points = append(points, p)
		}
	}
	if json.Unmarshal([]byte(stored[stateField]), &state) != nil || state.Points != len(points) {
		return nil, recorderState{}
	}
	return sortedByTime(points), state
}
