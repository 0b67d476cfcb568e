package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/shardkeeper/shardkeeper/internal/api/format"
	"github.com/shardkeeper/shardkeeper/internal/audit/gator"
)

// verifyCommand runs suites, and prints their outcomes as go test would.
type verifyCommand struct {
	runner   gator.Runner
	selector string
	verbose  bool
	format   string

	passed, failed, skipped int
}

func newVerifyCommand() *cobra.Command {
	v := &verifyCommand{}
	cmd := &cobra.Command{
		Use:     "verify PATH...",
		Short:   "Run gator test suites",
		Long:    "Runs the Suites in files and folders. DIR/... searches subfolders too.\n\nExits 2 when a Suite cannot be found or read, else 1 when a case fails, else 0.",
		Example: "  shardkeeper verify policies/...\n  shardkeeper verify suite.yaml --run 'owner//missing' -v",
		Args:    cobra.MinimumNArgs(1),
		RunE:    v.run,
	}
	addEngineFlags(cmd.Flags(), &v.runner.Options)
	cmd.Flags().StringVarP(&v.selector, "run", "r", "", "run only the tests or cases that match this `regexp`; TEST//CASE gives one for each")
	cmd.Flags().BoolVarP(&v.verbose, "verbose", "v", false, "print the cases that pass too")
	addOutputFlag(cmd.Flags(), &v.format, formatJSON, format.JUnit)
	return cmd
}

func (v *verifyCommand) run(cmd *cobra.Command, paths []string) (err error) {
	if v.runner.Selector, err = gator.ParseSelector(v.selector); err != nil {
		return fmt.Errorf("--run: %w", err)
	}
	suites, unreadable := gator.Find(paths)
	out := cmd.OutOrStdout()
	if v.format != formatTable {
		out = cmd.ErrOrStderr()
	}
	cases := []format.TestCase{}
	for _, s := range suites {
		for _, ignored := range s.Ignored {
			fmt.Fprintln(cmd.ErrOrStderr(), printable(fmt.Sprintf("note: %s: ignored: %v", s.Path, ignored)))
		}
		start := time.Now()
		outcomes := v.runner.Run(cmd.Context(), s)
		if err := cmd.Context().Err(); err != nil {
			return err
		}
		for _, outcome := range outcomes {
			next := format.TestCase{Suite: s.Path, Name: outcome.Name(), Skipped: outcome.Skipped}
			if outcome.Err != nil {
				next.Failure = outcome.Err.Error()
			}
			cases = append(cases, next)
		}
		if verdict := v.report(out, outcomes); len(outcomes) > 0 {
			fmt.Fprintf(out, "%s\t%s\t%.3fs\n", verdict, printable(s.Path), time.Since(start).Seconds())
		}
	}
	if v.passed+v.failed+v.skipped == 0 && unreadable == nil {
		return errors.New("--run matches no test")
	}
	if unreadable != nil {
		cases = append(cases, format.TestCase{Suite: "suites", Name: "all can be read", Error: unreadable.Error()})
	}
	if err := v.write(cmd.OutOrStdout(), cases); err != nil {
		return err
	}
	verdict := "PASS"
	if v.failed > 0 || unreadable != nil {
		verdict = "FAIL"
	}
	fmt.Fprintf(out, "%s: %d passed, %d failed, %d skipped\n", verdict, v.passed, v.failed, v.skipped)
	if unreadable == nil && v.failed > 0 {
		return errDenied
	}
	return unreadable
}

// write leaves a table to report.
func (v *verifyCommand) write(out io.Writer, cases []format.TestCase) error {
	encoder := json.NewEncoder(out)
	switch v.format {
	case format.JUnit:
		return format.WriteTestsAsJUnit(out, cases)
	case formatJSON:
		return encoder.Encode(cases)
	case formatJSONL:
		for _, test := range cases {
			if err := encoder.Encode(test); err != nil {
				return err
			}
		}
	}
	return nil
}

// report prints and counts the outcomes of one suite, and returns its verdict.
func (v *verifyCommand) report(out io.Writer, outcomes []gator.CaseResult) string {
	verdict := "ok"
	for _, outcome := range outcomes {
		label := "PASS"
		switch {
		case outcome.Err != nil:
			label, verdict = "FAIL", "FAIL"
			v.failed++
		case outcome.Skipped:
			label = "SKIP"
			v.skipped++
		default:
			v.passed++
		}
		if v.verbose || outcome.Err != nil {
			fmt.Fprintf(out, "--- %s: %s\n", label, printable(outcome.Name()))
		}
		if outcome.Err != nil {
			for line := range strings.SplitSeq(outcome.Err.Error(), "\n") {
				fmt.Fprintln(out, "   ", printable(line))
			}
		}
	}
	return verdict
}
