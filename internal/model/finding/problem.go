package finding

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
)

// ProblemSeverity says whether a problem makes an answer incomplete.
type ProblemSeverity string

const (
	// SeverityGap marks something that should have been examined and was not.
	SeverityGap ProblemSeverity = "gap"
	// SeverityNote marks something worth knowing that leaves the answer complete.
	SeverityNote ProblemSeverity = "note"
)

// Problem says that something was not examined, or needs attention.
type Problem struct {
	Severity ProblemSeverity
	Code     Code
	Subject  Subject
	Message  string
}

// Gap returns a problem that makes an answer incomplete.
func Gap(code Code, subject Subject, format string, args ...any) Problem {
	return Problem{Severity: SeverityGap, Code: code, Subject: subject, Message: fmt.Sprintf(format, args...)}
}

// Note returns a problem that leaves an answer complete.
func Note(code Code, subject Subject, format string, args ...any) Problem {
	return Problem{Severity: SeverityNote, Code: code, Subject: subject, Message: fmt.Sprintf(format, args...)}
}

// problemJSON has the subject twice: as text for people, and as fields for programs.
type problemJSON struct {
	Severity ProblemSeverity `json:"severity"`
	Code     Code            `json:"code,omitempty"`
	Subject  string          `json:"subject"`
	About    Subject         `json:"about,omitzero"`
	Message  string          `json:"message"`
}

// MarshalJSON implements json.Marshaler.
func (p Problem) MarshalJSON() ([]byte, error) {
	encoded := problemJSON{Severity: p.Severity, Code: p.Code, Subject: p.Subject.String(), Message: p.Message}
	if p.Subject.Type != "" {
		encoded.About = p.Subject
	}
	// The caller's encoder decides whether HTML is escaped.
	var out bytes.Buffer
	encoder := json.NewEncoder(&out)
	encoder.SetEscapeHTML(false)
	err := encoder.Encode(encoded)
	return out.Bytes(), err
}

// UnmarshalJSON gives a stored problem that has only text a subject without a type.
func (p *Problem) UnmarshalJSON(data []byte) error {
	var decoded problemJSON
	err := json.Unmarshal(data, &decoded)
	subject := cmp.Or(decoded.About, Subject{Name: decoded.Subject})
	*p = Problem{Severity: decoded.Severity, Code: decoded.Code, Subject: subject, Message: decoded.Message}
	return err
}

// IsGap reports whether p makes an answer incomplete.
func (p Problem) IsGap() bool { return p.Severity == SeverityGap }

func (p Problem) String() string {
	return fmt.Sprintf("%s: %s: %s", p.Severity, p.Subject, p.Message)
}

// HasGap reports whether any of the problems is a gap.
func HasGap(problems []Problem) bool { return slices.ContainsFunc(problems, Problem.IsGap) }

// SortProblems returns the problems without repeats, gaps first. It never returns nil.
func SortProblems(problems []Problem) []Problem {
	sorted := append([]Problem{}, problems...)
	slices.SortFunc(sorted, func(a, b Problem) int {
		return cmp.Or(
			cmp.Compare(a.Severity, b.Severity),
			cmp.Compare(a.Subject.String(), b.Subject.String()),
			cmp.Compare(a.Message, b.Message),
		)
	})
	return slices.Compact(sorted)
}
