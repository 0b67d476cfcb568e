package cli

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"text/tabwriter"
	"time"
	"unicode/utf8"

	"github.com/shardkeeper/shardkeeper/internal/api/format"
	"github.com/shardkeeper/shardkeeper/internal/model/finding"
)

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

func findingColumns() []string {
	return []string{"ACTION", "CONSTRAINT", "KIND", "NAMESPACE", "NAME", "MESSAGE"}
}

func findingRow(found finding.Finding) []string {
	return []string{
		found.Action(), found.Constraint.String(), found.Object.Kind,
		cmp.Or(found.Object.Namespace, "-"), cmp.Or(found.Object.Name, "-"), markedMessage(found),
	}
}

func markedMessage(found finding.Finding) string {
	message := found.Message
	if found.Error {
		message = "[error] " + message
	}
	if found.Exempt() {
		message = "[exempt by " + found.Exemption.Name + "] " + message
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
	addColumn(rows, "OWNER", len(rows[0])-1, func(i int) string { return findings[i].Owner })
	addColumn(rows, "SEVERITY", 0, func(i int) string { return string(findings[i].Severity) })
	addColumn(rows, "CHANGE", 0, func(i int) string { return string(findings[i].Change) })
	addColumn(rows, "FILE", len(rows[0])-1, func(i int) string {
		if source := findings[i].Source; findings[i].Change != "" && source.File != "" {
			return fmt.Sprintf("%s:%d", source.File, source.Line)
		}
		return ""
	})
	printTable(out, rows)
	printRemediations(out, findings)
}

// addColumn inserts a column into a table with a header, unless it would be empty.
func addColumn(rows [][]string, header string, position int, cell func(row int) string) {
	cells, filled := []string{header}, false
	for i := range rows[1:] {
		cells, filled = append(cells, cmp.Or(cell(i), "-")), filled || cell(i) != ""
	}
	for i := 0; filled && i < len(rows); i++ {
		rows[i] = slices.Insert(rows[i], position, cells[i])
	}
}

// printRemediations prints that of each constraint once, since it is too long for a column.
func printRemediations(out io.Writer, findings []finding.Finding) {
	rows, seen := [][]string{{"CONSTRAINT", "REMEDIATION"}}, map[finding.Constraint]bool{}
	for _, found := range findings {
		if found.Remediation != "" && cmp.Or(found.Change, finding.Added) == finding.Added && !seen[found.Constraint] {
			seen[found.Constraint] = true
			rows = append(rows, []string{found.Constraint.String(), strings.Join(strings.Fields(found.Remediation), " ")})
		}
	}
	if len(rows) > 1 {
		fmt.Fprintln(out)
		printTable(out, rows)
	}
}

// groupTable prints groups, which it must get in one Write.
type groupTable struct {
	out io.Writer
	by  string
}

func (t groupTable) Write(groups []format.Group) error {
	if len(groups) == 0 {
		return nil
	}
	header := []string{strings.ToUpper(t.by)}
	if t.by == format.ByWorkload {
		header = []string{"CONSTRAINT", "NAMESPACE", "WORKLOAD"}
	}
	rows := [][]string{append(header, "ACTION", "OBJECTS", "FINDINGS", "EXAMPLE")}
	for _, g := range groups {
		g.Example.Stale = g.Stale
		rows = append(rows, append(t.key(g), g.Action(), strconv.Itoa(g.Objects), strconv.Itoa(g.Findings), markedMessage(g.Example)))
	}
	if t.by == format.ByWorkload {
		addColumn(rows, "OWNER", len(header), func(i int) string { return groups[i].Example.Owner })
	}
	if t.by == format.ByWorkload || t.by == format.ByConstraint {
		addColumn(rows, "SEVERITY", 0, func(i int) string { return string(groups[i].Example.Severity) })
	}
	addColumn(rows, "CHANGE", 0, func(i int) string { return string(groups[i].Change) })
	printTable(t.out, rows)
	return nil
}

func (t groupTable) key(g format.Group) []string {
	switch t.by {
	case format.ByWorkload:
		return []string{g.Constraint.String(), cmp.Or(g.Namespace, "-"), g.Workload.String()}
	case format.ByConstraint:
		return []string{g.Constraint.String()}
	}
	// Only the field that the findings are grouped by is set.
	return []string{cmp.Or(g.Namespace, string(g.Severity), g.Category, g.Owner, "-")}
}

func (groupTable) Close(format.Summary) error { return nil }

// eventTable prints events as they arrive. It cannot know the widths of later rows, so its columns widen over time.
type eventTable struct {
	out    io.Writer
	widths []int
}

func (t *eventTable) Write(events []finding.Event) error {
	var rows [][]string
	if t.widths == nil && len(events) > 0 {
		rows = [][]string{append([]string{"TIME", "EVENT"}, findingColumns()...)}
		t.widths = make([]int, len(rows[0]))
	}
	for _, event := range events {
		cells := []string{"-", "-", cmp.Or(event.Kind, "-"), "-", "-", event.Reason}
		if event.Finding != nil {
			cells = findingRow(*event.Finding)
		}
		rows = append(rows, append([]string{event.Time.Format(time.RFC3339), string(event.Type)}, cells...))
	}
	for _, row := range rows {
		for i := range row {
			row[i] = printable(row[i])
			t.widths[i] = max(t.widths[i], utf8.RuneCountInString(row[i]))
		}
	}
	for _, row := range rows {
		for i := range row[:len(row)-1] {
			row[i] = fmt.Sprintf("%-*s", t.widths[i], row[i])
		}
		fmt.Fprintln(t.out, strings.Join(row, "  "))
	}
	return nil
}

func (*eventTable) Close(format.Summary) error { return nil }
