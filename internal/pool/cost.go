package pool

import "time"

// CostsDelay is how far the stored costs of a worker whose slices are current can lag behind its work.
// A worker stores them at its first poll after two seconds.
const CostsDelay = 2*time.Second + HeartbeatInterval + MaxBacklogAge

// Costs holds one worker's costs, by constraint key.
type Costs map[string]Cost

// Cost is the work done for one constraint since the worker started.
type Cost struct {
	// Matched counts the worker's current objects that the constraint matches. It is the sum of Passing and Failing.
	Matched int `json:"matched"`
	Passing int `json:"passing"`
	Failing int `json:"failing"`
	// Evaluations counts the times that policy code ran, and CacheHits the times that a cached verdict was used instead.
	Evaluations int64   `json:"evaluations"`
	CacheHits   int64   `json:"remembered"`
	Seconds     float64 `json:"seconds"`
}

// Add returns the sum.
func (c Cost) Add(other Cost) Cost {
	return Cost{
		Matched: c.Matched + other.Matched, Passing: c.Passing + other.Passing, Failing: c.Failing + other.Failing,
		Evaluations: c.Evaluations + other.Evaluations, CacheHits: c.CacheHits + other.CacheHits, Seconds: c.Seconds + other.Seconds,
	}
}
