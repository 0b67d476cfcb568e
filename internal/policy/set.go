package policy

import (
	"fmt"
	"slices"

	"github.com/shardkeeper/shardkeeper/internal/manifest"
	"github.com/shardkeeper/shardkeeper/internal/model/finding"
	"github.com/shardkeeper/shardkeeper/internal/policy/expansion"
	"github.com/shardkeeper/shardkeeper/internal/policy/match"
	"github.com/shardkeeper/shardkeeper/internal/policy/mutation"
	"github.com/shardkeeper/shardkeeper/internal/policy/triage"
)

// Set is the compiled form of a group of policy objects.
type Set struct {
	// Constraints are sorted by kind and name, and include the broken ones.
	Constraints []*Constraint
	// Synced holds the kinds that the Config and SyncSets name.
	Synced []SyncEntry
	// SyncIncomplete means that Synced may lack kinds, because a Config or SyncSet could not be used.
	SyncIncomplete bool
	// AuditExcluded and SyncExcluded hold the Config's excluded namespaces.
	AuditExcluded, SyncExcluded match.Globs
	Triage                      triage.Rules
	Problems                    []finding.Problem
	// Trials lets another process compile the same documents without trying them in a child process again.
	Trials Trials

	templates     []writtenTemplate
	access        providerAccess
	pendingTrials [][]byte
	expansions    expansion.Templates
	mutators      mutation.Pipeline
	expansionGaps []expansionGap
}

// Usable returns the constraints that have no error.
func (s *Set) Usable() []*Constraint { return slices.DeleteFunc(slices.Clone(s.Constraints), isBroken) }

func isBroken(c *Constraint) bool { return c.Err != nil }

// gap adds a gap about a policy object, and returns it.
func (s *Set) gap(code finding.Code, document manifest.Document, format string, args ...any) finding.Problem {
	gap := finding.Gap(code, SubjectOf(document), "%s%s", locationPrefix(document), fmt.Sprintf(format, args...))
	s.Problems = append(s.Problems, gap)
	return gap
}

// note adds a note about a policy object.
func (s *Set) note(code finding.Code, document manifest.Document, format string, args ...any) {
	s.Problems = append(s.Problems, finding.Note(code, SubjectOf(document), "%s%s", locationPrefix(document), fmt.Sprintf(format, args...)))
}

// locationPrefix is empty for an object from the cluster, since its name is enough to find it.
func locationPrefix(document manifest.Document) string {
	if document.Line == 0 {
		return ""
	}
	return document.Location() + ": "
}
