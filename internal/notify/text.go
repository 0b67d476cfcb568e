package notify

import (
	"cmp"
	"fmt"
	"strings"
	"time"
	"unicode"

	"github.com/shardkeeper/shardkeeper/internal/model/finding"
)

// title is one line for people.
func (n Notification) title() string {
	d := n.Data
	subject := d.Workload.Kind + " " + finding.Object{Namespace: d.Namespace, Name: d.Workload.Name}.Path()
	if d.Owner != "" {
		subject += " (owner: " + d.Owner + ")"
	}
	var title string
	switch n.Type {
	case Opened:
		title = "New findings on " + subject
	case Resolved:
		title = "Resolved on " + subject
	case Summary:
		title = "Open findings: " + describeOpen(d.Open)
		if !d.Complete {
			title += "; the audit is INCOMPLETE"
		}
	case Incomplete:
		title = "The audit has been incomplete since " + d.Since.Format(time.RFC3339)
	case Complete:
		title = "The audit is complete again"
	}
	if d.Cluster != "" {
		title = "[" + d.Cluster + "] " + title
	}
	return oneLine(title)
}

func describeOpen(open map[string]int) string {
	var parts []string
	for _, severity := range append(finding.Severities(), finding.None) {
		if n := open[severity]; n > 0 {
			parts = append(parts, fmt.Sprint(n, " ", strings.Replace(severity, finding.None, "without a severity", 1)))
		}
	}
	if open == nil {
		return "not known"
	}
	return cmp.Or(strings.Join(parts, ", "), "none")
}

// details are the lines below the title.
func (n Notification) details() (lines []string) {
	add := func(format string, args ...any) { lines = append(lines, oneLine(fmt.Sprintf(format, args...))) }
	for _, v := range n.Data.Violations {
		found := v.Finding
		text := found.Constraint.String() + ": " + found.Message
		if found.Severity != "" {
			text = "[" + string(found.Severity) + "] " + text
		}
		if v.Objects > 1 {
			text += fmt.Sprintf(" (%d objects)", v.Objects)
		}
		if v.ExemptionEnded {
			text += " (no longer exempt)"
		}
		if v.OthersRemain {
			text += " (it still violates this constraint in another way)"
		}
		if add("• %s", text); n.Type == Opened && found.Remediation != "" {
			add("↳ To fix it: %s", found.Remediation)
		}
	}
	for _, reason := range n.Data.Reasons {
		add("• %s", reason)
	}
	for _, gap := range n.Data.Gaps {
		add("• %s: %s", gap.Subject, gap.Message)
	}
	if n.Data.Omitted > 0 {
		add("• and %d more", n.Data.Omitted)
	}
	return lines
}

// oneLine keeps text from an object from passing for another line of ours, or reordering this one.
func oneLine(text string) string {
	isBreak := func(r rune) bool {
		return unicode.IsSpace(r) || unicode.IsControl(r) || unicode.Is(unicode.Bidi_Control, r)
	}
	return strings.Join(strings.FieldsFunc(text, isBreak), " ")
}
