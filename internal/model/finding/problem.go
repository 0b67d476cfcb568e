package finding

import (
	"cmp"
	"fmt"
	"slices"
)

// Severity says whether a problem makes an answer incomplete.
type Severity string

const (
	// SeverityGap marks something that should have been examined and was not.
	SeverityGap Severity = "gap"
	// SeverityNote marks something worth knowing that leaves the answer whole.
	SeverityNote Severity = "note"
)

// Problem is one statement about coverage.
type Problem struct {
	Severity Severity `json:"severity"`
	// Subject is the file, policy, resource or process concerned.
	Subject string `json:"subject"`
	Message string `json:"message"`
}

// Gap returns a problem that makes an answer incomplete.
func Gap(subject, format string, args ...any) Problem {
	return Problem{Severity: SeverityGap, Subject: subject, Message: fmt.Sprintf(format, args...)}
}

// Note returns a problem that leaves an answer whole.
func Note(subject, format string, args ...any) Problem {
	return Problem{Severity: SeverityNote, Subject: subject, Message: fmt.Sprintf(format, args...)}
}

// IsGap reports whether p makes an answer incomplete.
func (p Problem) IsGap() bool { return p.Severity == SeverityGap }

func (p Problem) String() string {
	return fmt.Sprintf("%s: %s: %s", p.Severity, p.Subject, p.Message)
}

// HasGap reports whether any of the problems is a gap.
func HasGap(problems []Problem) bool { return slices.ContainsFunc(problems, Problem.IsGap) }

// Tidy returns the problems without repeats, gaps first. It never returns nil.
func Tidy(problems []Problem) []Problem {
	sorted := append([]Problem{}, problems...)
	slices.SortFunc(sorted, func(a, b Problem) int {
		return cmp.Or(cmp.Compare(a.Severity, b.Severity), cmp.Compare(a.Subject, b.Subject), cmp.Compare(a.Message, b.Message))
	})
	return slices.Compact(sorted)
}
