package pool

import "github.com/shardkeeper/shardkeeper/internal/model/finding"

// LeaderStatus is what the leader learns from writing to the cluster. It is stored so that every replica can show it.
type LeaderStatus struct {
	Problems []finding.Problem `json:"problems,omitempty"`
	// Statuses is keyed by KIND/NAME. It has the constraints whose status holds a total.
	Statuses map[string]ConstraintStatus `json:"statuses,omitempty"`
}

// ConstraintStatus is the audit result in a constraint's status in the cluster, whoever wrote it.
type ConstraintStatus struct {
	TotalViolations int    `json:"totalViolations"`
	AuditTimestamp  string `json:"auditTimestamp,omitempty"`
	// Manager is the field manager that wrote it last.
	Manager string `json:"manager,omitempty"`
}
