package cli

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/shardkeeper/shardkeeper/internal/audit"
	"github.com/shardkeeper/shardkeeper/internal/model/fieldmask"
	"github.com/shardkeeper/shardkeeper/internal/model/finding"
	"github.com/shardkeeper/shardkeeper/internal/policy"
)

// A table shows this many values of one evaluation, and this many characters of each. JSON has more.
const (
	maxTableValues     = 40
	maxTableValueRunes = 160
)

// printExplanation gives a section to each constraint that has run or should have, and a row to each of the others.
func printExplanation(out io.Writer, e audit.Explanation) {
	title := e.Object.Kind + " " + e.Object.Path()
	if e.Source.File != "" {
		title += fmt.Sprintf(" at %s:%d", e.Source.File, e.Source.Line)
	}
	fmt.Fprintln(out, printable(title))
	unmatched := [][]string{{"NO MATCH", "WHY"}}
	for _, explained := range e.Constraints {
		if explained.Verdict == audit.NoMatch && !slices.ContainsFunc(explained.Traces, hasRun) {
			unmatched = append(unmatched, mismatchRows(explained)...)
			continue
		}
		fmt.Fprintf(out, "\n%s  %s\n", strings.ToUpper(verdictText(explained.Verdict)), printable(explained.Constraint.String()))
		var s section
		s.addFindings(explained.Findings)
		for _, problem := range e.Problems {
			// A constraint whose template is broken has its own gap too.
			if problem.IsGap() && problem.Subject == explained.Constraint.Subject() {
				s.add("gap", problem.Message)
			}
		}
		for _, trace := range explained.Traces {
			s.addTrace(trace, len(explained.Traces) > 1)
		}
		s.print(out)
	}
	if len(unmatched) > 1 {
		fmt.Fprintln(out)
		printTable(out, unmatched)
	}
}

func hasRun(trace policy.Trace) bool { return len(trace.Values)+len(trace.Errors) > 0 }

func verdictText(verdict audit.Verdict) string {
	if verdict == audit.NoMatch {
		return "no match"
	}
	return string(verdict)
}

func mismatchRows(explained audit.Explained) (rows [][]string) {
	name := explained.Constraint.String()
	for _, trace := range explained.Traces {
		for _, reason := range trace.Mismatches {
			if trace.Generated.Kind != "" {
				reason = fmt.Sprintf("for its %s, %s", trace.Generated.Kind, reason)
			}
			rows, name = append(rows, []string{name, reason}), ""
		}
	}
	return rows
}

// section holds rows of a label and a text.
type section [][2]string

// add writes the label only beside the first of the texts, and leaves out those that are empty.
func (s *section) add(label string, texts ...string) {
	for _, text := range texts {
		for line := range strings.Lines(strings.TrimSpace(text)) {
			*s, label = append(*s, [2]string{label, strings.TrimSuffix(line, "\n")}), ""
		}
	}
}

func (s section) print(out io.Writer) {
	for _, row := range s {
		fmt.Fprintf(out, "  %-12s %s\n", row[0], printable(row[1]))
	}
}

func (s *section) addFindings(findings []finding.Finding) {
	for _, found := range findings {
		message := printable(cmp.Or(found.Message, `""`))
		if found.Error {
			message = "[error] " + message
		}
		s.add(found.Action(), message)
		if e := found.Exemption; e != nil {
			s.add("exemption", fmt.Sprintf("%s, until %s: %s", e.Name, e.ExpiresAt.Format(time.RFC3339), e.Reason))
		}
	}
	if len(findings) > 0 {
		first := findings[0]
		s.add("severity", string(first.Severity))
		s.add("category", first.Category)
		s.add("owner", first.Owner)
		s.add("remediation", first.Remediation)
	}
}

// addTrace names the object that the trace is about, if the constraint has several.
func (s *section) addTrace(trace policy.Trace, named bool) {
	if trace.Generated.Kind != "" {
		s.add("on", fmt.Sprintf("the %s that %s generates", trace.Generated.Kind, trace.Generated.By))
	} else if named {
		s.add("on", "the object itself")
	}
	s.add("no match", trace.Mismatches...)
	var values, absent []string
	for _, value := range trace.Values {
		if value.Absent {
			absent = append(absent, value.Path+" is absent")
		} else {
			values = appendValue(values, value)
		}
	}
	values = append(values, absent...)
	if more := max(len(values)-maxTableValues, 0) + trace.Omitted; more > 0 {
		values = append(values[:min(len(values), maxTableValues)], fmt.Sprintf("… and %d more; see -o json", more))
	}
	s.add("reads", values...)
	s.add("print", trace.Output...)
	s.add("error", trace.Errors...)
	s.add("note", trace.Notes...)
}

// appendValue gives a line to each member of a value that is too long for one.
func appendValue(lines []string, value fieldmask.Value) []string {
	switch {
	case value.Present:
		return append(lines, value.Path+" is present")
	case value.Value == policy.Hidden:
		return append(lines, value.Path+" = "+policy.Hidden)
	}
	var encoded strings.Builder
	encoder := json.NewEncoder(&encoded)
	encoder.SetEscapeHTML(false)
	// The value came from JSON.
	_ = encoder.Encode(value.Value)
	text := []rune(strings.TrimSpace(encoded.String()))
	if len(text) <= maxTableValueRunes {
		return append(lines, value.Path+" = "+string(text))
	}
	if _, isText := value.Value.(string); isText || len(lines) >= maxTableValues || strings.HasSuffix(value.Path, ".managedFields") {
		return append(lines, value.Path+" = "+string(text[:maxTableValueRunes])+"…")
	}
	for member := range (&fieldmask.Mask{Items: fieldmask.Everything()}).Values(value.Path, value.Value) {
		lines = appendValue(lines, member)
	}
	return lines
}
