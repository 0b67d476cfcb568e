// Package export writes audit passes in the format of Gatekeeper's violation export, to the folder that a Connection names.
//
// It guarantees that a file is named *.log only once it holds a whole pass that its caller has found complete, and that no file is
// replaced, changed or deleted unless it is a pass. Reading findings and judging their coverage is left to callers.
package export

import "encoding/json"

// The messages that frame a pass. The first two are Gatekeeper's.
const (
	started    = "audit is started"
	completed  = "audit is completed"
	incomplete = "audit is incomplete"
)

// Message is one line of a pass, with Gatekeeper's fields in Gatekeeper's order.
type Message struct {
	// ID is the time of the pass. Pass.Write sets it.
	ID        string          `json:"id,omitempty"`
	Details   json.RawMessage `json:"details,omitempty"`
	EventType string          `json:"eventType,omitempty"`

	// Group, Version, Kind and Name are the constraint's.
	Group                 string            `json:"group,omitempty"`
	Version               string            `json:"version,omitempty"`
	Kind                  string            `json:"kind,omitempty"`
	Name                  string            `json:"name,omitempty"`
	Message               string            `json:"message,omitempty"`
	EnforcementAction     string            `json:"enforcementAction,omitempty"`
	EnforcementActions    []string          `json:"enforcementActions,omitempty"`
	ConstraintAnnotations map[string]string `json:"constraintAnnotations,omitempty"`

	ResourceGroup      string            `json:"resourceGroup,omitempty"`
	ResourceAPIVersion string            `json:"resourceAPIVersion,omitempty"`
	ResourceKind       string            `json:"resourceKind,omitempty"`
	ResourceNamespace  string            `json:"resourceNamespace,omitempty"`
	ResourceName       string            `json:"resourceName,omitempty"`
	ResourceLabels     map[string]string `json:"resourceLabels,omitempty"`

	// Stale and Gaps are not Gatekeeper's. Gaps is set only in the last line of an incomplete pass.
	Stale bool     `json:"stale,omitempty"`
	Gaps  []string `json:"gaps,omitempty"`
}
