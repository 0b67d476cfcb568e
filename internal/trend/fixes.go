package trend

import (
	"encoding/json"
	"maps"
	"time"
	"unique"

	"github.com/klauspost/compress/s2"

	"github.com/shardkeeper/shardkeeper/internal/api/search"
)

const (
	startsField = "starts"
	// maxStarts bounds the leader's memory. Any further workload is timed from its oldest remaining finding.
	maxStarts = 100_000
)

// starts says when each workload began to violate a constraint, once the finding of that time has gone and others remain.
// Without it, the time to fix would start again with each rollout.
type starts map[search.Violator]time.Time

type storedStart struct {
	search.Violator
	Seconds int64 `json:"t"`
}

// addFixes counts a fix for each workload that has no finding of a constraint left.
func (s starts) addFixes(losses map[search.Violator]search.Loss, violating map[search.Violator]bool, changes entries, now time.Time) {
	for violator, loss := range losses {
		start, known := s[violator]
		if !known && loss.Key.Error {
			continue
		} else if !known || (!loss.Key.Error && loss.FirstSeen.Before(start)) {
			start = loss.FirstSeen
		}
		if !violating[violator] {
			delete(s, violator)
			loss.Key.Error, loss.Key.Exempt = false, false
			changes.add(unique.Make(loss.Key), entry{Fixes: 1, FixSeconds: int64(max(now.Sub(start), 0).Seconds())})
		} else if known || len(s) < maxStarts {
			s[violator] = start
		}
	}
}

// prune forgets the workloads whose findings have gone without a journal entry, as with their constraint.
func (s starts) prune(findings *search.Findings) {
	violating := findings.StillViolating(maps.Keys(s))
	maps.DeleteFunc(s, func(violator search.Violator, _ time.Time) bool { return !violating[violator] })
}

func (s starts) encode() string {
	stored := make([]storedStart, 0, len(s))
	for violator, start := range s {
		stored = append(stored, storedStart{violator, start.Unix()})
	}
	encoded, _ := json.Marshal(stored)
	return string(s2.Encode(nil, encoded))
}

// decodeStarts returns none for a field that is missing or damaged.
func decodeStarts(field string) starts {
	var stored []storedStart
	decoded, _ := s2.Decode(nil, []byte(field))
	s := starts{}
	if json.Unmarshal(decoded, &stored) == nil {
		for _, start := range stored {
			s[start.Violator] = time.Unix(start.Seconds, 0)
		}
	}
	return s
}
