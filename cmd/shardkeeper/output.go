package main

import (
	"bufio"
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"text/tabwriter"
	"unicode"

	"github.com/spf13/pflag"

	"github.com/shardkeeper/shardkeeper/internal/finding"
)

// Output formats.
const (
	formatTable = "table"
	formatJSONL = "jsonl"
	formatJSON  = "json"
)

func addOutputFlag(flags *pflag.FlagSet, format *string, more ...string) {
	addChoice(flags, format, "output", "o", "the output format", append([]string{formatTable, formatJSONL}, more...)...)
}

// printer writes findings. JSON Lines are written as they come; a table is sorted first.
type printer struct {
	out    *bufio.Writer
	format string
	held   []finding.Finding

	byAction      map[string]int
	total, failed int
	denied        bool
}

func newPrinter(out io.Writer, format string) *printer {
	return &printer{out: bufio.NewWriter(out), format: format, byAction: map[string]int{}}
}

func (p *printer) streams() bool { return p.format == formatJSONL }

func (p *printer) print(findings []finding.Finding) error {
	for _, found := range findings {
		p.total++
		p.byAction[found.EnforcementAction]++
		if p.denied = p.denied || found.Denies(); found.Error {
			p.failed++
		}
	}
	if !p.streams() {
		p.held = append(p.held, findings...)
		return nil
	}
	encoder := json.NewEncoder(p.out)
	encoder.SetEscapeHTML(false)
	for _, found := range findings {
		if err := encoder.Encode(found); err != nil {
			return err
		}
	}
	return p.out.Flush()
}

func (p *printer) flush() error {
	if len(p.held) == 0 {
		return nil
	}
	slices.SortFunc(p.held, finding.Compare)
	rows := [][]string{{"ACTION", "CONSTRAINT", "KIND", "NAMESPACE", "NAME", "MESSAGE"}}
	for _, found := range p.held {
		action, message := found.EnforcementAction, found.Message
		if len(found.EnforcementActions) > 0 {
			action = strings.Join(found.EnforcementActions, ",")
		}
		if found.Error {
			message = "[error] " + message
		}
		if found.Stale {
			message = "[stale] " + message
		}
		rows = append(rows, []string{
			action, found.Constraint.String(), found.Object.Kind, cmp.Or(found.Object.Namespace, "-"), cmp.Or(found.Object.Name, "-"), message,
		})
	}
	printTable(p.out, rows)
	return p.out.Flush()
}

// summary is like "3 violations (2 deny, 1 warn)".
func (p *printer) summary() string {
	var parts []string
	for _, action := range finding.Actions() {
		if n := p.byAction[action]; n > 0 {
			parts = append(parts, fmt.Sprintf("%d %s", n, action))
		}
	}
	if p.total == 0 {
		return counted(0, "violation")
	}
	return fmt.Sprintf("%s (%s%s)", counted(p.total, "violation"), strings.Join(parts, ", "), failures("; ", p.failed))
}

func failures(prefix string, n int) string {
	if n == 0 {
		return ""
	}
	return prefix + counted(n, "failed evaluation")
}

func printTable(out io.Writer, rows [][]string) {
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	for _, row := range rows {
		for i, cell := range row {
			row[i] = printable(cell)
		}
		fmt.Fprintln(table, strings.Join(row, "\t"))
	}
	_ = table.Flush()
}

func printProblems(out io.Writer, problems []finding.Problem) {
	for _, problem := range problems {
		fmt.Fprintln(out, printable(problem.String()))
	}
}

func completeness(problems []finding.Problem) string {
	gaps := len(slices.DeleteFunc(slices.Clone(problems), func(p finding.Problem) bool { return !p.IsGap() }))
	if gaps == 0 {
		return "complete"
	}
	return "INCOMPLETE: " + counted(gaps, "gap")
}

func counted(n int, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return strconv.Itoa(n) + " " + noun
}

// printable escapes what a terminal would obey rather than show. Messages and
// names are written by whoever can create an object.
func printable(text string) string {
	var safe strings.Builder
	for _, r := range text {
		if unicode.IsControl(r) || unicode.In(r, unicode.Bidi_Control, unicode.Zl, unicode.Zp) {
			safe.WriteString(strings.Trim(strconv.QuoteRuneToASCII(r), "'"))
		} else {
			safe.WriteRune(r)
		}
	}
	return safe.String()
}
