package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/shardkeeper/shardkeeper/internal/api/client"
	"github.com/shardkeeper/shardkeeper/internal/audit"
	"github.com/shardkeeper/shardkeeper/internal/model/finding"
	"github.com/shardkeeper/shardkeeper/internal/policy/triage"
)

// Exemptions lists each Exemption with the findings that it covers.
type Exemptions struct {
	Client client.Client
	// Target is audited against Policies, instead of asking a pool, if Once is set or either names files.
	Target   Target
	Policies Policies
	Once     bool
	Format   string
	// States, unless it is empty, holds the triage.States to list, or unusedState.
	States []string
}

const unusedState = "unused"

// ExemptionStates lists the values of Exemptions.States.
func ExemptionStates() []string {
	return []string{string(triage.Active), string(triage.Expiring), string(triage.Expired), string(triage.Invalid), unusedState}
}

// Run fails if the answer is incomplete.
func (e *Exemptions) Run(ctx context.Context, streams Streams) error {
	for _, state := range e.States {
		if !slices.Contains(ExemptionStates(), state) {
			return fmt.Errorf("--state is %q, but must be one of %s", state, strings.Join(ExemptionStates(), ", "))
		}
	}
	report, err := e.report(ctx, streams)
	if err != nil {
		return err
	}
	counts := map[string]int{}
	report.Items = slices.DeleteFunc(report.Items, func(usage triage.Usage) bool {
		return len(e.States) > 0 &&
			!slices.ContainsFunc(statesOf(usage), func(state string) bool { return slices.Contains(e.States, state) })
	})
	for _, usage := range report.Items {
		for _, state := range statesOf(usage) {
			counts[state]++
		}
	}
	if e.Format == Table {
		printExemptions(streams.Out, report.Items)
	} else if err := encodeOutput(streams.Out, e.Format, report); err != nil {
		return err
	}
	summary := counted(len(report.Items), "exemption")
	for _, state := range ExemptionStates()[1:] {
		if counts[state] > 0 {
			summary += fmt.Sprintf(", %d %s", counts[state], state)
		}
	}
	return conclude(streams.Err, summary, withGapIfIncomplete(report.Complete, report.Problems))
}

func statesOf(usage triage.Usage) []string {
	if usage.Unused {
		return []string{string(usage.State), unusedState}
	}
	return []string{string(usage.State)}
}

func (e *Exemptions) report(ctx context.Context, streams Streams) (triage.Report, error) {
	if !e.Once && len(e.Target.Files)+len(e.Policies.Paths) == 0 {
		return e.Client.Exemptions(ctx)
	} else if e.Client.IsSet() {
		return triage.Report{}, errors.New("give either a pool, or --once, -f or --policies")
	}
	run, err := e.Target.newRun(streams, e.Policies)
	if err != nil {
		return triage.Report{}, err
	}
	var counter *triage.UsageCounter
	// The rules are known only once the audit has begun.
	count := func(findings []finding.Finding) {
		if counter == nil {
			counter = run.rules.NewUsageCounter(time.Now())
		}
		for _, found := range findings {
			for _, name := range found.MatchingExemptions {
				counter.Add(name, func() finding.Finding { return found })
			}
		}
	}
	run.emit = func(findings []finding.Finding, soFar audit.Coverage) error {
		count(findings)
		run.progress.show(fmt.Sprintf("audited %d%s objects", soFar.Objects, run.total))
		return nil
	}
	coverage, err := run.audit(ctx)
	count(nil)
	return counter.Report(finding.CoverageOf(coverage.Problems)), err
}

func printExemptions(out io.Writer, all []triage.Usage) {
	if len(all) == 0 {
		return
	}
	rows := [][]string{{"NAME", "STATE", "EXPIRES", "FINDINGS", "ON", "REASON"}}
	for _, usage := range all {
		expires := "-"
		if !usage.ExpiresAt.IsZero() {
			expires = usage.ExpiresAt.Format(time.RFC3339)
		}
		rows = append(rows, []string{
			usage.Name, strings.Join(statesOf(usage), ","), expires, strconv.Itoa(usage.Findings), describeExamples(usage),
			cmp.Or(usage.Error, usage.Reason),
		})
	}
	printTable(out, rows)
}

// describeExamples names the first workload, and says if there may be others.
func describeExamples(usage triage.Usage) string {
	if len(usage.Examples) == 0 {
		return "-"
	}
	nameOf := func(found finding.Finding) string {
		workload := found.WorkloadOrSelf()
		return workload.Kind + " " + finding.Object{Namespace: found.Object.Namespace, Name: workload.Name}.Path()
	}
	first := nameOf(usage.Examples[0])
	if usage.Findings > len(usage.Examples) ||
		slices.ContainsFunc(usage.Examples, func(f finding.Finding) bool { return nameOf(f) != first }) {
		return first + ", …"
	}
	return first
}
