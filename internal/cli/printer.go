package cli

import (
	"bufio"
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"

	"github.com/shardkeeper/shardkeeper/internal/api/format"
	"github.com/shardkeeper/shardkeeper/internal/manifest"
	"github.com/shardkeeper/shardkeeper/internal/model/finding"
)

// Ungrouped is the value of Output.GroupBy that lists each finding.
const Ungrouped = "none"

// Output says how to write findings.
type Output struct {
	Format, GroupBy, SortBy string
	// ShowExempt keeps exempt findings in a table.
	ShowExempt bool
	// Version is Shardkeeper's version, for the formats that name their tool.
	Version string
}

// streams reports whether findings are written as they arrive.
func (o Output) streams() bool {
	return o.GroupBy == Ungrouped && !o.sorts() && slices.Contains([]string{format.JSONL, format.JSON, format.CSV}, o.Format)
}

func (o Output) sorts() bool { return o.SortBy != "" && o.SortBy != string(finding.ByConstraint) }

// hides reports whether a finding is left out of the output.
func (o Output) hides(found finding.Finding) bool {
	return o.Format == Table && (found.Baselined || (found.Exempt() && !o.ShowExempt && found.Change != finding.Exempted))
}

// printer writes findings, and counts them.
type printer struct {
	out     *bufio.Writer
	writer  format.Writer[finding.Finding]
	version string
	// These are optional, and are set before the first print.
	baseline  *format.Baseline
	gate      format.Gate
	maxGroups uint

	// byAction, total, errors and baselined count neither exempt nor fixed findings.
	byAction                         map[string]int
	total, errors, baselined, exempt int
	fixed, exempted                  int
	// failed is true once a finding has failed the gate.
	failed bool
	// notes says what the output leaves out.
	notes []finding.Problem
}

func (o Output) printer(out io.Writer) (p *printer, err error) {
	p = &printer{out: bufio.NewWriter(out), version: o.Version, byAction: map[string]int{}}
	order := finding.Order(o.SortBy)
	switch {
	case o.GroupBy == Ungrouped && o.Format == Table:
		p.writer = format.Sorted(order.Compare, func(all []finding.Finding, _ format.Summary) error {
			printFindings(p.out, slices.DeleteFunc(all, o.hides))
			return nil
		})
	case o.GroupBy == Ungrouped:
		var writer format.Writer[finding.Finding]
		writer, err = format.Findings(p.out, o.Format)
		if p.writer = writer; o.sorts() {
			p.writer = format.Sorted(order.Compare, func(all []finding.Finding, summary format.Summary) error {
				return cmp.Or(writer.Write(all), writer.Close(summary))
			})
		}
	case o.Format == Table:
		p.writer = format.GroupBy(o.GroupBy, order, largestGroups{groupTable{out: p.out, by: o.GroupBy}, p})
	default:
		groups, err := format.Groups(p.out, o.Format)
		if err != nil {
			return nil, fmt.Errorf("--group-by: %w", err)
		}
		p.writer = format.GroupBy(o.GroupBy, order, largestGroups{groups, p})
	}
	return p, err
}

func (p *printer) print(findings []finding.Finding) error {
	if len(findings) == 0 {
		return nil
	}
	if p.baseline != nil {
		p.baseline.Mark(findings)
	}
	for _, found := range findings {
		p.count(found)
	}
	return errors.Join(p.writer.Write(findings), p.out.Flush())
}

func (p *printer) count(found finding.Finding) {
	switch {
	case found.Change == finding.Exempted:
		p.exempted++
	case found.Exempt():
		p.exempt++
	case found.Change == finding.Fixed:
		p.fixed++
	default:
		p.total++
		p.byAction[found.EnforcementAction]++
		if found.Error {
			p.errors++
		}
		if found.Baselined {
			p.baselined++
		}
		p.failed = p.failed || p.gate.Fails(found)
	}
}

// finish ends the output. A failure after the first finding is written as a gap, so that a partial report never looks complete.
func (p *printer) finish(summary format.Summary, failure error) error {
	if failure != nil && p.total+p.exempt+p.fixed+p.exempted == 0 {
		return failure
	} else if failure != nil {
		summary.Problems = append(summary.Problems,
			finding.Gap(finding.Interrupted, finding.Component("audit"), "it was cut short: %s", withoutPasswords(failure.Error())))
	}
	summary.Version = p.version
	summary.Baseline = p.baseline != nil
	summary.Gate = p.gate
	return cmp.Or(failure, p.writer.Close(summary), p.out.Flush())
}

// summary is like "3 violations (2 deny, 1 warn) and 4 exempt".
func (p *printer) summary() string {
	if p.exempt > 0 {
		return fmt.Sprintf("%s and %d exempt", p.violations(), p.exempt)
	}
	return p.violations()
}

// changeSummary is like "would add 3 violations (2 deny, 1 warn) and fix 1".
func (p *printer) changeSummary() string {
	return fmt.Sprintf("would add %s and fix %d%s", p.violations(), p.fixed, exemptChanges(p.exempted, p.exempt))
}

func (p *printer) violations() string {
	var parts []string
	for _, action := range finding.Actions() {
		if n := p.byAction[action]; n > 0 {
			parts = append(parts, fmt.Sprintf("%d %s", n, action))
		}
	}
	summary := counted(p.total, "violation")
	if p.total > 0 {
		summary += fmt.Sprintf(" (%s%s)", strings.Join(parts, ", "), failedEvaluations("; ", p.errors))
	}
	return summary
}

// baselineSummary is like "; 1 new, 3 in the baseline, 2 gone from it".
func (p *printer) baselineSummary() string {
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
		return nil, fmt.Errorf(
			"--baseline: %s: %w; a baseline is what audit writes with -o json or -o jsonl, and no --group-by", path, err)
	}
	return baseline, nil
}

// largestGroups applies printer.maxGroups. format.GroupBy gives it all groups in one Write, in order.
type largestGroups struct {
	format.Writer[format.Group]
	printer *printer
}

func (l largestGroups) Write(groups []format.Group) error {
	if limit := l.printer.maxGroups; limit > 0 && uint(len(groups)) > limit {
		l.printer.notes = append(l.printer.notes, limitNote("these are the first %d of %d groups", limit, len(groups)))
		groups = groups[:limit]
	}
	return l.Writer.Write(groups)
}

func (l largestGroups) Close(summary format.Summary) error {
	summary.Problems = slices.Concat(summary.Problems, l.printer.notes)
	return l.Writer.Close(summary)
}

// limitNote says what --limit has left out.
func limitNote(message string, args ...any) finding.Problem {
	return finding.Note(finding.Truncated, finding.Argument("--limit"), message, args...)
}
