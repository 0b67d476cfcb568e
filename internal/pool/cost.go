package pool

import "time"

// CostsDelay is the longest that the posted costs of a worker whose slices are current can lag behind its work.
// It posts them at the first poll after two seconds.
const CostsDelay = 2*time.Second + HeartbeatInterval + MaxBacklogAge

// Costs is what a worker has done for each constraint, by its key.
type Costs map[string]Cost

// Cost counts from the start of a worker.
type Cost struct {
	// Matched is how many of the objects that it holds now the constraint matches.
	Matched int `json:"matched"`
	// Passing and Failing divide Matched. A worker of an earlier release posts neither.
	Passing int `json:"passing"`
	Failing int `json:"failing"`
	// Evaluations counts the times that code ran, and Remembered those that it was spared.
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
