package finding

import (
	"encoding/json"
	"strings"
	"time"

	"github.com/tidwall/gjson"
)

// Guidance is what a policy's annotations say about all of its findings.
type Guidance struct {
	Severity    Severity `json:"severity,omitempty"`
	Category    string   `json:"category,omitempty"`
	Remediation string   `json:"remediation,omitempty"`
}

// Triage holds the fields of a Finding that are worked out when it is read. They are neither stored nor part of its identity.
type Triage struct {
	Guidance
	Owner string `json:"owner,omitempty"`
	// Exemption is nil unless one excuses the finding now.
	Exemption *Exemption `json:"exemption,omitempty"`
	// MatchingExemptions names all that match the finding, including those that have expired.
	MatchingExemptions []string `json:"-"`
}

// Exempt reports whether an Exemption excuses the finding.
func (t Triage) Exempt() bool { return t.Exemption != nil }

// Exemption says why a finding is accepted, and until when.
type Exemption struct {
	Name      string    `json:"name"`
	Reason    string    `json:"reason"`
	ExpiresAt time.Time `json:"expiresAt"`
}

// Truncate cuts text that is repeated in many findings or notifications.
func Truncate(text string, limit int) string {
	if len(text) <= limit {
		return text
	}
	return strings.ToValidUTF8(text[:limit-len("…")], "") + "…"
}

// Metadata is the JSON of an object's labels and its own owner. It is stored with the object's findings, so that an Exemption
// can be matched without the object. It is text so that the Pods of one workload can share it, and most readers never decode it.
type Metadata string

// NewMetadata returns the empty Metadata if there is nothing to keep.
func NewMetadata(labels map[string]string, owner string) Metadata {
	if len(labels) == 0 && owner == "" {
		return ""
	}
	encoded, _ := json.Marshal(struct {
		Owner  string            `json:"owner,omitempty"`
		Labels map[string]string `json:"labels,omitempty"`
	}{owner, labels})
	return Metadata(encoded)
}

// Owner is empty unless the object itself names one.
func (m Metadata) Owner() string { return gjson.Get(string(m), "owner").Str }

// Labels returns nil if the object has none.
func (m Metadata) Labels() (labels map[string]string) {
	for key, value := range gjson.Get(string(m), "labels").ForEach {
		if labels == nil {
			labels = map[string]string{}
		}
		labels[key.Str] = value.Str
	}
	return labels
}
