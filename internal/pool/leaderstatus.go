package pool

import "github.com/shardkeeper/shardkeeper/internal/model/finding"

// LeaderStatus is what only the leader knows, since it alone writes to the cluster, and
// what every replica shows.
type LeaderStatus struct {
	Problems []finding.Problem `json:"problems,omitempty"`
	// Statuses is keyed by KIND/NAME. It has the constraints whose status holds a total.
	Statuses map[string]ConstraintStatus `json:"statuses,omitempty"`
}

// ConstraintStatus is the audit result that a constraint holds in the cluster, whoever wrote it.
type ConstraintStatus struct {
	TotalViolations int    `json:"totalViolations"`
	AuditTimestamp  string `json:"auditTimestamp,omitempty"`
	// Manager is the field manager that has last written it.
	Manager string `json:"manager,omitempty"`
}
