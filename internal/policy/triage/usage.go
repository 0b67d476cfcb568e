package triage

import (
	"encoding/json"
	"slices"
	"time"

	"github.com/shardkeeper/shardkeeper/internal/model/finding"
)

// State says whether an Exemption is in force.
type State string

// The states.
const (
	Active State = "active"
	// Expiring is in force, for less than ExpiryWarning.
	Expiring State = "expiring"
	Expired  State = "expired"
	Invalid  State = "invalid"
)

// ExpiryWarning is how long before its end an Exemption counts as Expiring.
const ExpiryWarning = 14 * 24 * time.Hour

// maxExamples is how many findings a Usage lists.
const maxExamples = 5

// Usage is an Exemption with the findings that it matches. Its JSON is public.
type Usage struct {
	Name      string    `json:"name"`
	Reason    string    `json:"reason"`
	ExpiresAt time.Time `json:"expiresAt,omitzero"`
	State     State     `json:"state"`
	// Error says why it is Invalid.
	Error       string               `json:"error,omitempty"`
	Constraints []finding.Constraint `json:"constraints"`
	Match       json.RawMessage      `json:"match,omitempty"`
	// Findings counts those that it matches, also if it has expired or another Exemption matches them too.
	Findings int               `json:"findings"`
	Examples []finding.Finding `json:"examples"`
	// Unused means that it is valid and matches no finding of a complete audit.
	Unused bool `json:"unused"`
}

// Report lists every Exemption by name. Its JSON is public.
type Report struct {
	finding.Coverage
	Items []Usage `json:"items"`
}

// UsageCounter counts the findings of each Exemption.
type UsageCounter struct {
	items  []Usage
	byName map[string]*Usage
}

// NewUsageCounter starts with no findings.
func (r *Rules) NewUsageCounter(now time.Time) *UsageCounter {
	c := &UsageCounter{items: make([]Usage, len(r.exemptions)), byName: map[string]*Usage{}}
	for i, e := range r.exemptions {
		usage := Usage{
			Name: e.Name, Reason: e.Reason, ExpiresAt: e.ExpiresAt, State: Active,
			Constraints: append([]finding.Constraint{}, e.Constraints...), Examples: []finding.Finding{},
		}
		if match := matchOf(e.Source); match != true {
			usage.Match, _ = json.Marshal(match)
		}
		switch {
		case e.Err != nil:
			usage.State, usage.Error = Invalid, e.Err.Error()
		case !e.ActiveAt(now):
			usage.State = Expired
		case !e.ActiveAt(now.Add(ExpiryWarning)):
			usage.State = Expiring
		}
		c.items[i] = usage
		c.byName[e.Name] = &c.items[i]
	}
	return c
}

// Add counts a finding that an Exemption matches. It calls found only if it needs another example.
func (c *UsageCounter) Add(name string, found func() finding.Finding) {
	usage := c.byName[name]
	if usage.Findings++; len(usage.Examples) < maxExamples {
		usage.Examples = append(usage.Examples, found())
	}
}

// Report calls nothing unused while there is a gap, since the findings may be missing.
func (c *UsageCounter) Report(coverage finding.Coverage) Report {
	items := slices.Clone(c.items)
	for i := range items {
		items[i].Unused = coverage.Complete && items[i].State != Invalid && items[i].Findings == 0
	}
	return Report{Coverage: coverage, Items: items}
}
