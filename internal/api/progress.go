package api

import (
	"time"

	"github.com/shardkeeper/shardkeeper/internal/model/finding"
)

// Priorities is the response of PrioritiesPath.
type Priorities struct {
	finding.Coverage
	// Workloads has those to fix first. It may be cut short, and WorkloadCount is its full length.
	Workloads     []WorkloadFindings `json:"workloads"`
	WorkloadCount int                `json:"workloadCount"`
}

// WorkloadFindings summarises the findings on one workload, or on one object that has no workload.
type WorkloadFindings struct {
	Namespace string           `json:"namespace"`
	Workload  finding.Workload `json:"workload"`
	// Severity is the highest, and Owner is that of a finding which has it.
	Severity finding.Severity `json:"severity,omitempty"`
	Owner    string           `json:"owner,omitempty"`
	Findings int              `json:"findings"`
	// FirstSeen is that of the oldest finding.
	FirstSeen time.Time `json:"firstSeen"`
	// Constraints has the highest severity first.
	Constraints []ConstraintFindings `json:"constraints"`
}

// ConstraintFindings counts one constraint's findings on a workload.
type ConstraintFindings struct {
	Findings int             `json:"findings"`
	Example  finding.Finding `json:"example"`
}

// TrendGroups lists what the totals of a trend can be grouped by, with the default first.
func TrendGroups() []string {
	return []string{"severity", "constraint", "category", "owner", "namespace"}
}

// Trend is the response of TrendPath.
type Trend struct {
	// Coverage is that of now. Each point has its own.
	finding.Coverage
	// Points has the oldest first.
	Points []TrendPoint `json:"points"`
	// Fixes is keyed by severity, and covers the same time as Points.
	Fixes map[string]Fixes `json:"fixes"`
}

// TrendPoint has the totals from Time until the next point.
type TrendPoint struct {
	Time     time.Time `json:"time"`
	Complete bool      `json:"complete"`
	// Actions counts exempt findings too. It is nil if the ledger had no finished audit.
	Actions map[string]int `json:"actions"`
	Exempt  int            `json:"exempt"`
	// Groups counts the findings that are not exempt, by what the query groups them by.
	Groups map[string]int `json:"groups"`
}

// Fixes counts violations that a workload has ceased to have.
type Fixes struct {
	Count int `json:"count"`
	// MeanSeconds is the mean time from when each was first seen.
	MeanSeconds float64 `json:"meanSeconds"`
}
