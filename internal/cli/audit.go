package cli

import (
	"context"
	"fmt"

	"github.com/shardkeeper/shardkeeper/internal/api/format"
	"github.com/shardkeeper/shardkeeper/internal/audit"
	"github.com/shardkeeper/shardkeeper/internal/model/finding"
)

// Audit audits files or a cluster once.
type Audit struct {
	Target
	Policies Policies

	Output           Output
	Baseline, FailOn string
	Stats            bool
}

// Run prints the findings. It fails on a gap, or on a finding that FailOn covers and that is not in the baseline.
func (a *Audit) Run(ctx context.Context, streams Streams) error {
	run, err := a.newRun(streams, a.Policies)
	if err != nil {
		return err
	}
	printer, err := a.Output.printer(streams.Out)
	if err != nil {
		return err
	}
	printer.failOn = format.FailOn(a.FailOn)
	if printer.baseline, err = readBaseline(a.Baseline); err != nil {
		return err
	}
	run.baseline = printer.baseline
	run.emit = func(findings []finding.Finding, soFar audit.Coverage) error {
		if a.Output.streams() && len(findings) > 0 {
			run.progress.clear()
		}
		err := printer.print(findings)
		run.progress.show(fmt.Sprintf("audited %d%s objects: %s", soFar.Objects, run.total, printer.summary()))
		return err
	}
	coverage, err := run.audit(ctx)
	problems := coverage.Problems
	audited := make([]finding.Constraint, len(run.constraints))
	for i, c := range run.constraints {
		audited[i] = c.Constraint
	}
	if err := printer.finish(format.Summary{Problems: problems, Constraints: audited}, err); err != nil {
		return err
	}
	if a.Stats {
		printStats(streams.Err, run.constraints)
	}
	if coverage.Matched == 0 && coverage.Objects > 0 && len(run.constraints) > 0 {
		problems = append(problems, finding.Note(finding.NoMatch, finding.Component("audit"), "no constraint matches any of the objects"))
	}
	summary := fmt.Sprintf("%s in %s under %s%s",
		printer.summary(), counted(coverage.Objects, "object"), counted(len(run.constraints), "constraint"), printer.baselineSummary())
	if err := conclude(streams.Err, summary, problems); err != nil || !printer.failed {
		return err
	}
	return errFailed
}
