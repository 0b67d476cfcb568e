package triage

import (
	"time"

	"github.com/shardkeeper/shardkeeper/internal/model/finding"
)

// Snapshot is Rules with the Namespaces of one moment. It is immutable.
type Snapshot struct {
	Rules
	// Namespaces is nil if the Rules do not need them.
	Namespaces map[string]*Namespace
}

// Apply sets a finding's Triage.
func (s *Snapshot) Apply(found *finding.Finding, now time.Time) {
	s.Rules.Apply(found, s.Namespaces[found.Object.Namespace], now)
}
