package notify

import (
	"time"

	"github.com/shardkeeper/shardkeeper/internal/model/finding"
)

// Type is the type of a Notification.
type Type string

// The types.
const (
	Opened   Type = "findings.opened"
	Resolved Type = "findings.resolved"
	// Summary stands in for more changes than are worth sending one by one, or for changes that are not known.
	Summary    Type = "audit.summary"
	Incomplete Type = "audit.incomplete"
	// Complete follows Incomplete.
	Complete Type = "audit.complete"
)

// Notification is the body of a webhook. Its JSON is public, and is stored in the ledger.
type Notification struct {
	// ID stays the same when it is sent again.
	ID        string    `json:"id"`
	Type      Type      `json:"type"`
	Timestamp time.Time `json:"timestamp"`
	Data      Data      `json:"data"`
}

// Data has the fields of a Notification's type.
type Data struct {
	Cluster string `json:"cluster,omitempty"`
	// URL leads to the web page.
	URL string `json:"url,omitempty"`
	// Complete says whether the audit was complete at the time.
	Complete bool `json:"complete"`

	// These are for Opened and Resolved. Omitted counts the violations beyond the limit.
	Namespace  string           `json:"namespace,omitempty"`
	Workload   finding.Workload `json:"workload,omitzero"`
	Owner      string           `json:"owner,omitempty"`
	Violations []Violation      `json:"violations,omitempty"`
	Omitted    int              `json:"omitted,omitempty"`

	// These are for Summary. Open counts the target's findings that are not exempt, by severity.
	Reasons []string       `json:"reasons,omitempty"`
	Open    map[string]int `json:"open,omitzero"`

	// Since is for Incomplete and Complete, and Gaps for Incomplete.
	Since time.Time         `json:"since,omitzero"`
	Gaps  []finding.Problem `json:"gaps,omitempty"`
}

// Violation is one way in which a workload violates a constraint.
type Violation struct {
	// Finding is the oldest of those that have it, without its details. Objects is how many have it.
	Finding finding.Finding `json:"finding"`
	Objects int             `json:"objects"`
	// ExemptionEnded means that it is not new, but is no longer exempt.
	ExemptionEnded bool `json:"exemptionEnded,omitempty"`
	// OthersRemain means that it is resolved, but that the workload still violates the constraint with another message.
	OthersRemain bool `json:"othersRemain,omitempty"`
}
