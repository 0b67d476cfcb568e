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

// maxCompleteLag is the age at which a change must show in a complete answer. A worker's report is trusted for 2.5
// s, the worker may be 1.5 s behind, and a change can pass through two workers.
const maxCompleteLag = 8 * time.Second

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

// violation is a broken promise.
type violation struct{ rule, detail string }

func (v *violation) Error() string { return v.rule + ": " + v.detail }

// version is one state of a register. Its number is its index in the history.
type version struct {
	shown bool
	// written is zero until the API server has acknowledged it.
	begun, written time.Time
}

// history holds every version of each register, in order.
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

// latest returns the version numbers that a reader sees once all changes have arrived.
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

// observation is one answer of the pool or of an OPA: the version number that it shows under each key.
type observation struct {
	began, ended time.Time
	numbers      map[string]int
	complete     bool
	// exempt keys may be missing or old.
	exempt func(key string) bool
}

// minVersions holds, for each key, the earliest version that is consistent with all observations so far.
type minVersions map[string]int

// explain returns the minimum versions after an observation, or a violation if the history cannot explain it.
func (h *history) explain(before minVersions, r observation) (minVersions, error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for key, number := range r.numbers {
		if versions := h.versions[key]; number >= len(versions) || !versions[number].shown || versions[number].begun.After(r.ended) {
			return nil, &violation{invented, fmt.Sprintf("%s shows version %d", key, number)}
		}
	}
	after := minVersions{}
	for _, key := range slices.Sorted(maps.Keys(h.versions)) {
		if r.exempt != nil && r.exempt(key) {
			continue
		}
		versions := h.versions[key]
		floor := before[key]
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
			return nil, &violation{revived, fmt.Sprintf("%s shows version %d after version %d", key, number, floor)}
		case after[key] < 0:
			return nil, &violation{lost, fmt.Sprintf("%s is missing, though it has been there since version %d", key, floor)}
		case r.complete:
			settled := lastBefore(versions, r.began.Add(-maxCompleteLag))
			if after[key] = fits(max(floor, settled)); after[key] < 0 {
				return nil, &violation{
					missed, fmt.Sprintf("%s lacks version %d, written %s before", key, settled, r.began.Sub(versions[settled].written)),
				}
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

// checker checks that a series of observations never goes back to an older version. It is safe for concurrent use.
type checker struct {
	history *history

	mu          sync.Mutex
	minVersions minVersions
	checks      int
}

func newChecker(h *history) *checker { return &checker{history: h, minVersions: minVersions{}} }

// check compares an observation with those that had ended before it began. read returns nil if it gets no answer.
func (c *checker) check(read func() *observation) error {
	c.mu.Lock()
	before := maps.Clone(c.minVersions)
	c.mu.Unlock()
	began := time.Now()
	r := read()
	if r == nil {
		return nil
	}
	r.began = began
	r.ended = time.Now()
	after, err := c.history.explain(before, *r)
	c.mu.Lock()
	defer c.mu.Unlock()
	c.checks++
	for key, floor := range after {
		c.minVersions[key] = max(c.minVersions[key], floor)
	}
	return err
}

func (c *checker) reset() {
	c.mu.Lock()
	defer c.mu.Unlock()
	clear(c.minVersions)
}

func (c *checker) count() int {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.checks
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
		"complete with fresh lag":   {number: 2, at: 3*time.Minute + maxCompleteLag/2, complete: true},
		"complete with old lag":     {number: 2, at: time.Hour, complete: true, rule: missed},
		"complete and falsely gone": {number: absent, at: time.Hour, complete: true, rule: missed},
		"gone before its deletion":  {number: absent, at: time.Second, rule: lost},
		"gone after its return":     {floor: 2, number: absent, at: time.Hour, rule: lost},
		"going back":                {floor: 3, number: 2, at: time.Hour, rule: revived},
		"from the future":           {number: 3, at: time.Minute, rule: invented},
		"never shown":               {number: 1, at: time.Hour, rule: invented},
	} {
		r := observation{began: start.Add(c.at), ended: start.Add(c.at), numbers: map[string]int{}, complete: c.complete}
		if c.number != absent {
			r.numbers["a"] = c.number
		}
		_, err := h.explain(minVersions{"a": c.floor}, r)
		if c.rule == "" {
			require.NoError(t, err, name)
		} else {
			require.ErrorContains(t, err, c.rule, name)
		}
	}
}
