package cli

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/shardkeeper/shardkeeper/internal/api/format"
	"github.com/shardkeeper/shardkeeper/internal/audit/gator"
	"github.com/shardkeeper/shardkeeper/internal/model/finding"
)

// Verify runs gator test suites, and prints their results as go test would.
type Verify struct {
	Runner gator.Runner
	// Selector chooses tests and cases, as gator's --run does.
	Selector string
	Format   string

	passed, failed, skipped int
}

// Run fails if a case fails, or if a suite cannot be found or read.
func (v *Verify) Run(ctx context.Context, streams Streams, paths []string) (err error) {
	if v.Runner.Selector, err = gator.ParseSelector(v.Selector); err != nil {
		return fmt.Errorf("--run: %w", err)
	}
	suites, unreadable := gator.Find(paths)
	out := streams.Out
	if v.Format != Table {
		out = streams.Err
	}
	cases := []format.TestCase{}
	for _, s := range suites {
		for _, ignored := range s.Ignored {
			fmt.Fprintln(streams.Err, printable(fmt.Sprintf("note: %s: ignored: %v", s.Path, ignored)))
		}
		start := time.Now()
		results := v.Runner.Run(ctx, s)
		if err := ctx.Err(); err != nil {
			return err
		}
		for _, result := range results {
			next := format.TestCase{Suite: s.Path, Name: result.Name(), Skipped: result.Skipped}
			if result.Err != nil {
				next.Failure = result.Err.Error()
			}
			cases = append(cases, next)
		}
		if len(results) > 0 {
			verdict := v.report(out, results)
			fmt.Fprintf(out, "%s\t%s\t%.3fs\n", verdict, printable(s.Path), time.Since(start).Seconds())
		}
	}
	printProblems(streams.Err, finding.SortProblems(v.Runner.Notes))
	if v.passed+v.failed+v.skipped == 0 && unreadable == nil {
		return errors.New("--run matches no test")
	}
	if unreadable != nil {
		cases = append(cases, format.TestCase{Suite: "suites", Name: "all can be read", Error: unreadable.Error()})
	}
	if err := v.write(streams.Out, cases); err != nil {
		return err
	}
	verdict := "PASS"
	if v.failed > 0 || unreadable != nil {
		verdict = "FAIL"
	}
	fmt.Fprintf(out, "%s: %d passed, %d failed, %d skipped\n", verdict, v.passed, v.failed, v.skipped)
	if unreadable == nil && v.failed > 0 {
		return errFailed
	}
	return unreadable
}

// write writes the cases in a format for programs. It does nothing for a table, which report has printed.
func (v *Verify) write(out io.Writer, cases []format.TestCase) error {
	encoder := json.NewEncoder(out)
	switch v.Format {
	case format.JUnit:
		return format.WriteTestsAsJUnit(out, cases)
	case format.JSON:
		return encoder.Encode(cases)
	case format.JSONL:
		for _, test := range cases {
			if err := encoder.Encode(test); err != nil {
				return err
			}
		}
	}
	return nil
}

// report prints and counts the results of one suite, and returns its verdict.
func (v *Verify) report(out io.Writer, results []gator.CaseResult) string {
	verdict := "ok"
	for _, result := range results {
		label := "PASS"
		switch {
		case result.Err != nil:
			label, verdict = "FAIL", "FAIL"
			v.failed++
		case result.Skipped:
			label = "SKIP"
			v.skipped++
		default:
			v.passed++
		}
		if v.Runner.Verbose || result.Err != nil {
			fmt.Fprintf(out, "--- %s: %s\n", label, printable(result.Name()))
		}
		if result.Err != nil {
			for line := range strings.SplitSeq(result.Err.Error(), "\n") {
				fmt.Fprintln(out, "   ", printable(line))
			}
		}
		for _, line := range result.Output {
			fmt.Fprintln(out, "   ", printable(line))
		}
	}
	return verdict
}
