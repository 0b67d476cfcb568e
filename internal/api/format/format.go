// Package format writes findings for other programs, and groups them.
//
// Each format that has room for it says whether the audit was complete. Users' text is escaped
// for each format. Tables for a terminal are left to callers.
package format

import (
	"fmt"
	"io"

	"github.com/shardkeeper/shardkeeper/internal/model/finding"
)

// The formats.
const (
	JSON  = "json"
	JSONL = "jsonl"
	CSV   = "csv"
	SARIF = "sarif"
	JUnit = "junit"
)

// Summary is what is known once every finding has been written.
type Summary struct {
	Problems []finding.Problem
	// Constraints holds those that were audited, where that is known.
	Constraints []finding.Constraint
	// Baseline means that the findings were compared with one.
	Baseline bool
	Gate     Gate
	// Version is this program's.
	Version string
}

// FailOn names the actions that fail a Gate. The zero value is FailOnDeny.
type FailOn string

// The values of FailOn. Each of the first three includes those before it.
const (
	FailOnDeny    = finding.Deny
	FailOnWarn    = finding.Warn
	FailOnAny     = "any"
	FailOnNothing = "nothing"
)

// Gate says which findings fail an audit.
type Gate struct {
	FailOn FailOn
	// Severity, unless it is empty, decides for the findings that have one. FailOn decides for the others, so that a
	// policy that nobody has rated is not passed unseen. Either can select a failed evaluation.
	Severity finding.Severity
}

// Fails reports whether a finding fails the gate.
func (g Gate) Fails(found finding.Finding) bool {
	switch {
	case found.Baselined || found.Exempt() || found.Change == finding.Fixed:
		return false
	case g.Severity != "" && found.Severity.Rank() >= g.Severity.Rank():
		return true
	case g.Severity != "" && found.Severity != "" && !found.Error:
		return false
	case g.FailOn == FailOnNothing:
		return false
	case g.FailOn == FailOnWarn && found.HasAction(finding.Warn):
		return true
	}
	return g.FailOn == FailOnAny || found.Denies()
}

// Writer takes items as they come. Its output is valid only after Close.
type Writer[Item any] interface {
	Write(items []Item) error
	Close(Summary) error
}

// Findings returns a Writer in any of the formats.
func Findings(out io.Writer, name string) (Writer[finding.Finding], error) {
	switch name {
	case SARIF:
		return Sorted(finding.Compare, func(all []finding.Finding, o Summary) error { return writeSARIF(out, all, o) }), nil
	case JUnit:
		return Sorted(finding.Compare, func(all []finding.Finding, o Summary) error { return writeJUnit(out, all, o) }), nil
	}
	return records(out, name, "findings", findingColumns(), findingCells)
}

// Groups returns a Writer in JSON, JSON Lines or CSV.
func Groups(out io.Writer, name string) (Writer[Group], error) {
	return records(out, name, "groups", groupColumns(), groupCells)
}

// Events returns a Writer in JSON, JSON Lines or CSV.
func Events(out io.Writer, name string) (Writer[finding.Event], error) {
	return records(out, name, "a history", eventColumns(), eventCells)
}

func records[Item any](out io.Writer, name, subject string, columns []string, cells func(Item) []string) (Writer[Item], error) {
	switch name {
	case JSON:
		return &jsonWriter[Item]{out: out}, nil
	case JSONL:
		return linesWriter[Item]{out}, nil
	case CSV:
		return newCSVWriter(out, columns, cells), nil
	}
	return nil, fmt.Errorf("%s cannot be written as %s", subject, name)
}
