package chaos

import (
	"fmt"
	"maps"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// settling is the age at which a change must be in a complete answer. The pool believes
// a worker for 2.5 s, which may be 1.5 s behind, and a change can pass through two.
const settling = 8 * time.Second

// The ways in which an answer can be wrong.
const (
	lost      = "a finding or an object is lost"
	revived   = "an old version is back"
	invented  = "it was never written"
	missed    = "complete, without a settled change"
	doubled   = "a total is wrong"
	diverged  = "the pool has not recovered"
	undecided = "a decision is undefined, or lacks rules"
)

// breach is a broken promise.
type breach struct{ rule, detail string }

func (b *breach) Error() string { return b.rule + ": " + b.detail }

// version is one state of a register. Its number is its place in the history.
type version struct {
	shown bool
	// written is zero until the API server has acknowledged it.
	begun, written time.Time
}

// history holds what should have been seen under each key, in order.
type history struct {
	mu       sync.Mutex
	versions map[string][]version
}

func newHistory() *history { return &history{versions: map[string][]version{}} }

func (h *history) begin(key string, shown bool, now time.Time) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.versions[key] = append(h.versions[key], version{shown: shown, begun: now})
}

func (h *history) finish(key string, now time.Time) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.versions[key][len(h.versions[key])-1].written = now
}

// latest is what a reader sees once everything has arrived.
func (h *history) latest() map[string]int {
	h.mu.Lock()
	defer h.mu.Unlock()
	numbers := map[string]int{}
	for key, versions := range h.versions {
		if last := len(versions) - 1; versions[last].shown {
			numbers[key] = last
		}
	}
	return numbers
}

// reading is one answer: the number of the version that it shows under each key.
type reading struct {
	began, ended time.Time
	numbers      map[string]int
	complete     bool
	// excused keys may be missing or old.
	excused func(key string) bool
}

// floors holds, for each key, the earliest version that can explain all readings so far.
type floors map[string]int

// explain returns the floors after a reading, or why no order of versions allows it.
func (h *history) explain(before floors, r reading) (floors, error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for key, number := range r.numbers {
		if versions := h.versions[key]; number >= len(versions) || !versions[number].shown || versions[number].begun.After(r.ended) {
			return nil, &breach{invented, fmt.Sprintf("%s shows version %d", key, number)}
		}
	}
	after := floors{}
	for _, key := range slices.Sorted(maps.Keys(h.versions)) {
		if r.excused != nil && r.excused(key) {
			continue
		}
		versions, floor := h.versions[key], before[key]
		fits := func(from int) int {
			for i := from; i < len(versions) && !versions[i].begun.After(r.ended); i++ {
				if number, shown := r.numbers[key]; shown == versions[i].shown && (!shown || number == i) {
					return i
				}
			}
			return -1
		}
		number, shown := r.numbers[key]
		switch after[key] = fits(floor); {
		case after[key] < 0 && shown:
			return nil, &breach{revived, fmt.Sprintf("%s shows version %d after version %d", key, number, floor)}
		case after[key] < 0:
			return nil, &breach{lost, fmt.Sprintf("%s is missing, though it has been there since version %d", key, floor)}
		case r.complete:
			settled := lastBefore(versions, r.began.Add(-settling))
			if after[key] = fits(max(floor, settled)); after[key] < 0 {
				return nil, &breach{missed, fmt.Sprintf("%s lacks version %d, written %s before", key, settled, r.began.Sub(versions[settled].written))}
			}
		}
	}
	return after, nil
}

func lastBefore(versions []version, moment time.Time) int {
	for i, v := range slices.Backward(versions) {
		if !v.written.IsZero() && v.written.Before(moment) {
			return i
		}
	}
	return 0
}

// witness checks readings that must never go back. Several goroutines may share one.
type witness struct {
	history *history

	mu     sync.Mutex
	floors floors
	checks int
}

func newWitness(h *history) *witness { return &witness{history: h, floors: floors{}} }

// check holds a reading against those that had ended when it began. read returns nil
// when there is no answer.
func (w *witness) check(read func() *reading) error {
	w.mu.Lock()
	before := maps.Clone(w.floors)
	w.mu.Unlock()
	began := time.Now()
	r := read()
	if r == nil {
		return nil
	}
	r.began, r.ended = began, time.Now()
	after, err := w.history.explain(before, *r)
	w.mu.Lock()
	defer w.mu.Unlock()
	w.checks++
	for key, floor := range after {
		w.floors[key] = max(w.floors[key], floor)
	}
	return err
}

func (w *witness) forget() {
	w.mu.Lock()
	defer w.mu.Unlock()
	clear(w.floors)
}

func (w *witness) count() int {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.checks
}

func TestTheModelAllowsLagAndNothingElse(t *testing.T) {
	start := time.Now()
	h := newHistory()
	for minute, shown := range []bool{true, false, true, true} {
		at := start.Add(time.Duration(minute) * time.Minute)
		h.begin("a", shown, at)
		h.finish("a", at)
	}
	const absent = -1
	for name, c := range map[string]struct {
		floor, number int
		at            time.Duration
		complete      bool
		rule          string
	}{
		"lag":                       {number: 0, at: time.Hour},
		"lag of a deletion":         {number: absent, at: time.Hour},
		"complete with fresh lag":   {number: 2, at: 3*time.Minute + settling/2, complete: true},
		"complete with old lag":     {number: 2, at: time.Hour, complete: true, rule: missed},
		"complete and falsely gone": {number: absent, at: time.Hour, complete: true, rule: missed},
		"gone before its deletion":  {number: absent, at: time.Second, rule: lost},
		"gone after its return":     {floor: 2, number: absent, at: time.Hour, rule: lost},
		"going back":                {floor: 3, number: 2, at: time.Hour, rule: revived},
		"from the future":           {number: 3, at: time.Minute, rule: invented},
		"never shown":               {number: 1, at: time.Hour, rule: invented},
	} {
		r := reading{began: start.Add(c.at), ended: start.Add(c.at), numbers: map[string]int{}, complete: c.complete}
		if c.number != absent {
			r.numbers["a"] = c.number
		}
		if _, err := h.explain(floors{"a": c.floor}, r); c.rule == "" {
			require.NoError(t, err, name)
		} else {
			require.ErrorContains(t, err, c.rule, name)
		}
	}
}
