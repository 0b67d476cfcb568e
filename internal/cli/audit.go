package cli

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/shardkeeper/shardkeeper/internal/api/format"
	"github.com/shardkeeper/shardkeeper/internal/audit"
	"github.com/shardkeeper/shardkeeper/internal/model/finding"
	"github.com/shardkeeper/shardkeeper/internal/policy/triage"
)

// Gate holds --fail-on and --fail-on-severity.
type Gate struct{ FailOn, Severity string }

func (g Gate) parsed() format.Gate {
	// The flag's one other value is finding.None.
	severity, _ := finding.ParseSeverity(g.Severity)
	return format.Gate{FailOn: format.FailOn(g.FailOn), Severity: severity}
}

// Audit audits files or a cluster once.
type Audit struct {
	Target
	Policies Policies
	// AgainstCluster lays the files over the cluster, and reports only the findings that they would change.
	AgainstCluster bool

	Output   Output
	Baseline string
	Gate     Gate
	Stats    bool
}

// Run prints the findings. It fails on a gap, or on a finding that fails the Gate.
func (a *Audit) Run(ctx context.Context, streams Streams) error {
	run, err := a.newRun(streams, a.Policies)
	if err := cmp.Or(err, a.checkAgainstCluster()); err != nil {
		return err
	}
	printer, err := a.Output.printer(streams.Out)
	if err != nil {
		return err
	}
	printer.gate = a.Gate.parsed()
	if printer.baseline, err = readBaseline(a.Baseline); err != nil {
		return err
	}
	run.baseline = printer.baseline
	expired := map[string]int{}
	run.emit = func(findings []finding.Finding, soFar audit.Coverage) error {
		for _, found := range findings {
			if !found.Exempt() && found.Change != finding.Fixed && len(found.MatchingExemptions) > 0 {
				expired[found.MatchingExemptions[0]]++
			}
		}
		if a.Output.streams() && len(findings) > 0 {
			run.progress.clear()
		}
		err := printer.print(findings)
		run.progress.show(fmt.Sprintf("audited %d%s objects: %s", soFar.Objects, run.total, printer.summary()))
		return err
	}
	perform := run.audit
	if a.AgainstCluster {
		perform = run.auditOverlay
	}
	coverage, err := perform(ctx)
	problems := slices.Concat(coverage.Problems, expiryNotes(run.rules.Exemptions(), expired))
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
	if coverage.Matched == 0 && !a.AgainstCluster && coverage.Objects > 0 && len(run.constraints) > 0 {
		problems = append(problems, finding.Note(finding.NoMatch, finding.Component("audit"), "no constraint matches any of the objects"))
	}
	summary := fmt.Sprintf("%s in %s under %s%s",
		printer.summary(), counted(coverage.Objects, "object"), counted(len(run.constraints), "constraint"), printer.baselineSummary())
	if a.AgainstCluster {
		summary = fmt.Sprintf("%s, in %s under %s",
			printer.changeSummary(), counted(coverage.Objects, "object"), counted(len(run.constraints), "affected constraint"))
	}
	if err := conclude(streams.Err, summary, problems); err != nil || !printer.failed {
		return err
	}
	return errFailed
}

// expiryNotes tells why findings that were exempt count again. findings counts them by the name of their Exemption.
func expiryNotes(exemptions []*triage.Exemption, findings map[string]int) (notes []finding.Problem) {
	for _, e := range exemptions {
		if n := findings[e.Name]; n > 0 {
			subject := finding.Subject{Type: finding.SubjectObject, Kind: triage.ExemptionKind, Name: e.Name}
			notes = append(notes, finding.Note(finding.PolicyIgnored, subject,
				"it expired at %s, and no longer excuses %s", e.ExpiresAt.Format(time.RFC3339), counted(n, "finding")))
		}
	}
	return notes
}
