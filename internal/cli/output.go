package cli

import (
	"encoding/json"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"

	"github.com/shardkeeper/shardkeeper/internal/api"
	"github.com/shardkeeper/shardkeeper/internal/api/format"
	"github.com/shardkeeper/shardkeeper/internal/audit"
	"github.com/shardkeeper/shardkeeper/internal/audit/preview"
	"github.com/shardkeeper/shardkeeper/internal/model/finding"
	"github.com/shardkeeper/shardkeeper/internal/policy/podsecurity"
	"github.com/shardkeeper/shardkeeper/internal/policy/triage"
)

// Table is the output format for people. Package format has the formats for programs.
const Table = "table"

// encodeOutput writes a response as one line of JSON, or indented for format.JSON.
func encodeOutput[Body api.Status | api.Trend | triage.Report | preview.Result | podsecurity.Readiness | audit.Explanation](
	out io.Writer, chosen string, body Body,
) error {
	encoder := json.NewEncoder(out)
	if chosen == format.JSON {
		encoder.SetIndent("", "  ")
	}
	return encoder.Encode(body)
}

// failedEvaluations is like "; 2 failed evaluations", or empty for none.
func failedEvaluations(prefix string, n int) string {
	if n == 0 {
		return ""
	}
	return prefix + counted(n, "failed evaluation")
}

func printProblems(out io.Writer, problems []finding.Problem) {
	for _, problem := range problems {
		fmt.Fprintln(out, printable(problem.String()))
	}
}

// withGapIfIncomplete makes sure that an incomplete response has a gap, since gaps decide the exit code.
func withGapIfIncomplete(complete bool, problems []finding.Problem) []finding.Problem {
	if complete || finding.HasGap(problems) {
		return problems
	}
	return append(problems, finding.Gap(finding.Interrupted, finding.Component("pool"), "it says that its answer is not complete"))
}

// conclude prints the problems and a summary, and fails if there is a gap.
func conclude(out io.Writer, summary string, problems []finding.Problem) error {
	printProblems(out, problems)
	fmt.Fprintf(out, "%s; %s\n", summary, completeness(problems))
	if finding.HasGap(problems) {
		return errGapOrFailure
	}
	return nil
}

func completeness(problems []finding.Problem) string {
	gaps := len(slices.DeleteFunc(slices.Clone(problems), func(p finding.Problem) bool { return !p.IsGap() }))
	if gaps == 0 {
		return "complete"
	}
	return "INCOMPLETE: " + counted(gaps, "gap")
}

// counted is like "1 gap" or "2 gaps".
func counted(n int, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return strconv.Itoa(n) + " " + noun
}

// printable escapes control characters, since anyone who can create an object can put them in a name or a message.
func printable(text string) string {
	var safe strings.Builder
	for _, r := range text {
		if steersTerminal(r) {
			safe.WriteString(strings.Trim(strconv.QuoteRuneToASCII(r), "'"))
		} else {
			safe.WriteRune(r)
		}
	}
	return safe.String()
}
