package main

import (
	"bufio"
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/pflag"

	"github.com/shardkeeper/shardkeeper/internal/api/format"
	"github.com/shardkeeper/shardkeeper/internal/manifest"
	"github.com/shardkeeper/shardkeeper/internal/model/finding"
)

const ungrouped = "none"

// outputFlags say how to write findings.
type outputFlags struct {
	format, groupBy string
	// maxGroups is zero for all.
	maxGroups uint
}

func (f *outputFlags) register(flags *pflag.FlagSet) {
	addOutputFlag(flags, &f.format, format.JSON, format.CSV, format.SARIF, format.JUnit)
	addChoice(flags, &f.groupBy, "group-by", "", "fold findings that have this in common", ungrouped, format.ByConstraint, format.ByNamespace, format.ByWorkload)
}

// streams reports whether findings are written as they come.
func (f outputFlags) streams() bool {
	return f.groupBy == ungrouped && slices.Contains([]string{format.JSONL, format.JSON, format.CSV}, f.format)
}

func (f outputFlags) printer(out io.Writer) (p *printer, err error) {
	p = &printer{out: bufio.NewWriter(out)}
	switch {
	case f.groupBy == ungrouped && f.format == formatTable:
		p.writer = format.Sorted(finding.Compare, func(all []finding.Finding, _ format.Summary) error {
			printFindings(p.out, slices.DeleteFunc(all, func(f finding.Finding) bool { return f.Baselined }))
			return nil
		})
	case f.groupBy == ungrouped:
		p.writer, err = format.Findings(p.out, f.format)
	case f.format == formatTable:
		p.writer = format.GroupBy(f.groupBy, p.largest(f.maxGroups, groupTable{out: p.out, by: f.groupBy}))
	default:
		groups, err := format.Groups(p.out, f.format)
		if err != nil {
			return nil, fmt.Errorf("--group-by: %w", err)
		}
		p.writer = format.GroupBy(f.groupBy, p.largest(f.maxGroups, groups))
	}
	return p, err
}

// actionTally counts findings.
type actionTally struct {
	byAction      map[string]int
	total, failed int
}

func (t *actionTally) add(found finding.Finding) {
	if t.byAction == nil {
		t.byAction = map[string]int{}
	}
	t.total++
	if t.byAction[found.EnforcementAction]++; found.Error {
		t.failed++
	}
}

// summary is like "3 violations (2 deny, 1 warn)".
func (t *actionTally) summary() string {
	var parts []string
	for _, action := range finding.Actions() {
		if n := t.byAction[action]; n > 0 {
			parts = append(parts, fmt.Sprintf("%d %s", n, action))
		}
	}
	if t.total == 0 {
		return counted(0, "violation")
	}
	return fmt.Sprintf("%s (%s%s)", counted(t.total, "violation"), strings.Join(parts, ", "), failures("; ", t.failed))
}

// printer writes findings, and counts them.
type printer struct {
	out    *bufio.Writer
	writer format.Writer[finding.Finding]
	// baseline may be nil.
	baseline *format.Baseline

	actionTally
	baselined int
	failOn    format.FailOn
	// denied is true once failOn covers a finding.
	denied bool
	// notes says what the output leaves out.
	notes []finding.Problem
}

func (p *printer) print(findings []finding.Finding) error {
	if p.baseline != nil {
		p.baseline.Mark(findings)
	}
	for _, found := range findings {
		if p.add(found); found.Baselined {
			p.baselined++
		} else if p.failOn.Covers(found) {
			p.denied = true
		}
	}
	if len(findings) == 0 {
		return nil
	}
	return errors.Join(p.writer.Write(findings), p.out.Flush())
}

// finish ends the output. A failure is a gap in it, so that a report that was cut short never reads as whole.
func (p *printer) finish(outcome format.Summary, failure error) error {
	if failure != nil && p.total == 0 {
		return failure
	} else if failure != nil {
		outcome.Problems = append(outcome.Problems, finding.Gap(finding.Interrupted, finding.Component("audit"), "it was cut short: %s", withoutPasswords(failure.Error())))
	}
	outcome.Version, outcome.Baseline, outcome.FailOn = version(), p.baseline != nil, p.failOn
	return cmp.Or(failure, p.writer.Close(outcome), p.out.Flush())
}

// sinceBaseline is like "; 1 new, 3 in the baseline, 2 gone from it".
func (p *printer) sinceBaseline() string {
	if p.baseline == nil {
		return ""
	}
	return fmt.Sprintf("; %d new, %d in the baseline, %d gone from it", p.total-p.baselined, p.baselined, p.baseline.Unused())
}

func readBaseline(path string) (*format.Baseline, error) {
	if path == "" {
		return nil, nil
	}
	file, err := os.Open(path)
	if err != nil {
		return nil, fmt.Errorf("--baseline: %w", err)
	}
	defer file.Close()
	baseline, err := format.ReadBaseline(manifest.NewTextReader(file))
	if err != nil {
		return nil, fmt.Errorf("--baseline: %s: %w; a baseline is what audit writes with -o json or -o jsonl, and no --group-by", path, err)
	}
	return baseline, nil
}

func findingColumns() []string {
	return []string{"ACTION", "CONSTRAINT", "KIND", "NAMESPACE", "NAME", "MESSAGE"}
}

func findingRow(found finding.Finding) []string {
	return []string{
		found.Action(), found.Constraint.String(), found.Object.Kind, cmp.Or(found.Object.Namespace, "-"), cmp.Or(found.Object.Name, "-"), markedMessage(found),
	}
}

func markedMessage(found finding.Finding) string {
	message := found.Message
	if found.Error {
		message = "[error] " + message
	}
	if found.Stale {
		message = "[stale] " + message
	}
	return message
}

func printFindings(out io.Writer, findings []finding.Finding) {
	if len(findings) == 0 {
		return
	}
	rows := [][]string{findingColumns()}
	for _, found := range findings {
		rows = append(rows, findingRow(found))
	}
	printTable(out, rows)
}

// largestGroups passes on the first groups of one Write, which has them all.
type largestGroups struct {
	format.Writer[format.Group]
	limit   uint
	printer *printer
}

func (p *printer) largest(limit uint, next format.Writer[format.Group]) largestGroups {
	return largestGroups{Writer: next, limit: limit, printer: p}
}

func (l largestGroups) Write(groups []format.Group) error {
	if l.limit > 0 && uint(len(groups)) > l.limit {
		l.printer.notes = append(l.printer.notes, finding.Note(finding.Truncated, finding.Argument("--limit"), "these are the largest %d of %d groups", l.limit, len(groups)))
		groups = groups[:l.limit]
	}
	return l.Writer.Write(groups)
}

func (l largestGroups) Close(outcome format.Summary) error {
	outcome.Problems = slices.Concat(outcome.Problems, l.printer.notes)
	return l.Writer.Close(outcome)
}

// groupTable takes all groups in one Write.
type groupTable struct {
	out io.Writer
	by  string
}

func (t groupTable) Write(groups []format.Group) error {
	if len(groups) == 0 {
		return nil
	}
	rows := [][]string{t.row("CONSTRAINT", "NAMESPACE", "WORKLOAD", "ACTION", "OBJECTS", "FINDINGS", "EXAMPLE")}
	for _, g := range groups {
		g.Example.Stale = g.Stale
		rows = append(rows, t.row(g.Constraint.String(), cmp.Or(g.Namespace, "-"), g.Workload.String(),
			g.Action(), strconv.Itoa(g.Objects), strconv.Itoa(g.Findings), markedMessage(g.Example)))
	}
	printTable(t.out, rows)
	return nil
}

func (t groupTable) row(constraint, namespace, workload string, rest ...string) []string {
	key := []string{constraint, namespace, workload}
	switch t.by {
	case format.ByConstraint:
		key = []string{constraint}
	case format.ByNamespace:
		key = []string{namespace}
	}
	return append(key, rest...)
}

func (groupTable) Close(format.Summary) error { return nil }
