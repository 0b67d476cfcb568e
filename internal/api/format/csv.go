package format

import (
	"cmp"
	"encoding/csv"
	"io"
	"regexp"
	"slices"
	"strconv"
	"time"

	"github.com/shardkeeper/shardkeeper/internal/model/finding"
)

type csvWriter[Item any] struct {
	out *csv.Writer
	// header is nil once it has been written.
	header []string
	cells  func(Item) []string
	// notText matches what a spreadsheet would take for a formula, a number, a date or a boolean.
	notText *regexp.Regexp
	// generated marks the columns that never hold users' text, and so need no escaping.
	generated []bool
}

func newCSVWriter[Item any](out io.Writer, columns []string, cells func(Item) []string) *csvWriter[Item] {
	w := &csvWriter[Item]{
		// The wrapper keeps a caller's bufio.Writer from being adopted, and flushed with each Write.
		out: csv.NewWriter(struct{ io.Writer }{out}), header: columns, cells: cells,
		notText: regexp.MustCompile(`^(?:[\t\r\n']|[\s\pZ\pC]*[=+\-@＝＋－＠]|\s*(?:[.$]?\d[\d\s.,:/eE+%-]*|(?i:true|false))\s*$)`),
	}
	generated := []string{"error", "stale", "baselined", "line", "first_seen", "time", "objects", "findings", "exempt_until"}
	for _, column := range columns {
		w.generated = append(w.generated, slices.Contains(generated, column))
	}
	return w
}

func (w *csvWriter[Item]) Write(items []Item) error {
	if w.header != nil {
		_ = w.out.Write(w.header)
		w.header = nil
	}
	for _, item := range items {
		row := w.cells(item)
		for i, cell := range row {
			if !w.generated[i] && w.notText.MatchString(cell) {
				row[i] = "'" + cell
			}
		}
		// An error stays until Flush.
		_ = w.out.Write(row)
	}
	w.out.Flush()
	return w.out.Error()
}

func (w *csvWriter[Item]) Close(Summary) error { return w.Write(nil) }

func findingColumns() []string {
	return []string{
		"constraint_kind", "constraint_name", "action", "group", "version", "kind", "namespace", "name", "workload",
		"message", "details", "error", "stale", "first_seen", "file", "line", "baselined",
		"severity", "category", "remediation", "owner", "exemption", "exempt_until", "change",
	}
}

func findingCells(f finding.Finding) []string {
	line := ""
	if f.Source.Line > 0 {
		line = strconv.Itoa(f.Source.Line)
	}
	exemption := cmp.Or(f.Exemption, &finding.Exemption{})
	return []string{
		f.Constraint.Kind, f.Constraint.Name, f.Action(),
		f.Object.Group, f.Object.Version, f.Object.Kind, f.Object.Namespace, f.Object.Name, nameOf(f.Workload),
		f.Message, string(f.Details), strconv.FormatBool(f.Error), strconv.FormatBool(f.Stale), timeCell(f.FirstSeen),
		f.Source.File, line, strconv.FormatBool(f.Baselined),
		string(f.Severity), f.Category, f.Remediation, f.Owner, exemption.Name, timeCell(exemption.ExpiresAt), string(f.Change),
	}
}

func groupColumns() []string {
	return []string{
		"constraint_kind", "constraint_name", "namespace", "workload", "action", "objects", "findings", "stale", "example",
		"severity", "category", "owner", "change",
	}
}

func groupCells(g Group) []string {
	return []string{
		g.Constraint.Kind, g.Constraint.Name, g.Namespace, nameOf(g.Workload), g.Action(),
		strconv.Itoa(g.Objects), strconv.Itoa(g.Findings), strconv.FormatBool(g.Stale), g.Example.Message,
		string(g.Severity), g.Category, g.Owner, string(g.Change),
	}
}

func eventColumns() []string { return append([]string{"time", "event", "reason"}, findingColumns()...) }

func eventCells(e finding.Event) []string {
	cells := make([]string, len(findingColumns()))
	if e.Finding != nil {
		cells = findingCells(*e.Finding)
	}
	return append([]string{timeCell(e.Time), string(e.Type), e.Reason}, cells...)
}

func nameOf(workload finding.Workload) string {
	if workload == (finding.Workload{}) {
		return ""
	}
	return workload.String()
}

func timeCell(t time.Time) string {
	if t.IsZero() {
		return ""
	}
	return t.Format(time.RFC3339Nano)
}
