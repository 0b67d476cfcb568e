package pool

import (
	"time"

	"github.com/shardkeeper/shardkeeper/internal/model/finding"
)

// LeaderStatus is what the leader learns from writing to the cluster, counting and notifying. It is stored so that every replica can
// show it.
type LeaderStatus struct {
	Problems []finding.Problem `json:"problems,omitempty"`
	// Statuses is keyed by KIND/NAME. It has the constraints whose status holds a total.
	Statuses map[string]ConstraintStatus `json:"statuses,omitempty"`
	// Totals is nil until the leader has counted the findings.
	Totals  *TriageTotals  `json:"totals,omitempty"`
	Targets []TargetStatus `json:"targets,omitempty"`
}

// TriageTotals counts findings by what only a scan of them can tell.
type TriageTotals struct {
	// Exempt is keyed by the constraint's KIND/NAME.
	Exempt map[string]int `json:"exempt,omitempty"`
	// Severities counts the findings that are not exempt. Those without a severity are under finding.None.
	Severities map[string]int `json:"severities"`
}

// TargetStatus is the state of one target of notifications.
type TargetStatus struct {
	Name   string `json:"name"`
	Type   string `json:"type"`
	Queued int    `json:"queued"`
	// LastDelivery is zero until this leader has delivered something.
	LastDelivery time.Time `json:"lastDelivery,omitzero"`
	// Error is that of the last attempt, if it has failed.
	Error string `json:"error,omitempty"`
}

// ConstraintStatus is the audit result in a constraint's status in the cluster, whoever wrote it.
type ConstraintStatus struct {
	TotalViolations int    `json:"totalViolations"`
	AuditTimestamp  string `json:"auditTimestamp,omitempty"`
	// Manager is the field manager that wrote it last.
	Manager string `json:"manager,omitempty"`
}
