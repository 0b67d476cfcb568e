package main

import (
	"encoding/json"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"text/tabwriter"
	"unicode"

	"github.com/spf13/pflag"

	"github.com/shardkeeper/shardkeeper/internal/api"
	"github.com/shardkeeper/shardkeeper/internal/api/format"
	"github.com/shardkeeper/shardkeeper/internal/audit/preview"
	"github.com/shardkeeper/shardkeeper/internal/model/finding"
)

// Output formats.
const (
	formatTable = "table"
	formatJSONL = format.JSONL
	formatJSON  = format.JSON
)

func addOutputFlag(flags *pflag.FlagSet, chosen *string, more ...string) {
	addChoice(flags, chosen, "output", "o", "the output format", append([]string{formatTable, formatJSONL}, more...)...)
}

// encodeOutput writes an answer on one line, or indented for formatJSON.
func encodeOutput[Body api.Status | preview.Result](out io.Writer, chosen string, body Body) error {
	encoder := json.NewEncoder(out)
	if chosen == formatJSON {
		encoder.SetIndent("", "  ")
	}
	return encoder.Encode(body)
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

// problemsOf makes sure that an answer which is not complete has a gap.
func problemsOf(complete bool, problems []finding.Problem) []finding.Problem {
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
		return errUnknown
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

func addFailOn(flags *pflag.FlagSet, chosen *string, usage string, more ...string) {
	addChoice(flags, chosen, "fail-on", "", usage, slices.Concat([]string{format.FailOnDeny}, more, []string{format.FailOnAny, format.FailOnNothing})...)
}
