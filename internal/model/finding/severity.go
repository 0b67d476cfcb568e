package finding

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
)

// Severity says how much a finding matters. It is empty when its policy does not say.
type Severity string

// The severities.
const (
	Critical Severity = "critical"
	High     Severity = "high"
	Medium   Severity = "medium"
	Low      Severity = "low"
	Info     Severity = "info"
)

// None stands for an absent severity, category or owner in filters, counts and metrics.
const None = "none"

// OrNone returns a value, or None if that is empty.
func OrNone[Text ~string](value Text) string { return cmp.Or(string(value), None) }

// Severities lists them with the highest first.
func Severities() []string {
	return []string{string(Critical), string(High), string(Medium), string(Low), string(Info)}
}

// ParseSeverity ignores case and surrounding space.
func ParseSeverity(text string) (Severity, error) {
	name := strings.ToLower(strings.TrimSpace(text))
	if !slices.Contains(Severities(), name) {
		return "", fmt.Errorf("%q is not one of %s", text, strings.Join(Severities(), ", "))
	}
	return Severity(name), nil
}

// Rank is 5 for Critical, 1 for Info, and 0 for no severity.
func (s Severity) Rank() int {
	return slices.Index([]Severity{Info, Low, Medium, High, Critical}, s) + 1
}
