package gator

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"

	"github.com/shardkeeper/shardkeeper/internal/model/finding"
)

type assertion struct {
	// Violations is yes, no or a count. It means yes when empty.
	Violations scalar `json:"violations"`
	// Message is a regular expression that selects the violations to count.
	Message scalar `json:"message"`
}

func (a assertion) check(results []finding.Result) error {
	pattern, err := regexp.Compile(string(a.Message))
	if err != nil {
		return fmt.Errorf("message: %w", err)
	}
	got := 0
	var messages []string
	for _, result := range results {
		messages = append(messages, strconv.Quote(result.Message))
		if pattern.MatchString(result.Message) {
			got++
		}
	}
	want, holds := "", false
	switch count, err := strconv.Atoi(string(a.Violations)); {
	case a.Violations == "" || a.Violations == "yes" || a.Violations == "true":
		want, holds = "at least 1", got > 0
	case a.Violations == "no" || a.Violations == "false":
		want, holds = "none", got == 0
	case err == nil && count >= 0:
		want, holds = strconv.Itoa(count), got == count
	default:
		return fmt.Errorf("violations is %s, but must be yes, no or a count", a.Violations)
	}
	if holds {
		return nil
	}
	matching := ""
	if a.Message != "" {
		matching = fmt.Sprintf(" matching %q", a.Message)
	}
	return fmt.Errorf("got %d violations%s but want %s; all messages: [%s]", got, matching, want, strings.Join(messages, ", "))
}
