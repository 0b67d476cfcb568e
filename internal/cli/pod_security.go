package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"strings"

	"github.com/shardkeeper/shardkeeper/internal/api/client"
	"github.com/shardkeeper/shardkeeper/internal/audit"
	"github.com/shardkeeper/shardkeeper/internal/model/finding"
	"github.com/shardkeeper/shardkeeper/internal/policy"
	"github.com/shardkeeper/shardkeeper/internal/policy/podsecurity"
	"github.com/shardkeeper/shardkeeper/internal/policy/source"
)

// PodSecurity prints the strictest level that each namespace could enforce, and the workloads that block the next.
type PodSecurity struct {
	// Target is audited, unless Client is set.
	Target Target
	Client client.Client
	Format string
}

// Run fails if the answer is incomplete.
func (p *PodSecurity) Run(ctx context.Context, streams Streams) error {
	readiness, err := p.readiness(ctx, streams)
	if err != nil {
		return err
	}
	if p.Format == Table {
		printReadiness(streams.Out, readiness)
	} else if err := encodeOutput(streams.Out, p.Format, readiness); err != nil {
		return err
	}
	levels := map[string]int{}
	for _, n := range readiness.Namespaces {
		levels[n.Level]++
	}
	summary := fmt.Sprintf("of %s, %d could enforce restricted, %d baseline, and %d neither",
		counted(len(readiness.Namespaces), "namespace"),
		levels[podsecurity.Restricted], levels[podsecurity.Baseline], levels[podsecurity.Privileged])
	return conclude(streams.Err, summary, withGapIfIncomplete(readiness.Complete, readiness.Problems))
}

func (p *PodSecurity) readiness(ctx context.Context, streams Streams) (podsecurity.Readiness, error) {
	if p.Client.IsSet() && len(p.Target.Files) > 0 {
		return podsecurity.Readiness{}, errors.New("give either -f, or a pool with --server or --service")
	} else if p.Client.IsSet() {
		return p.Client.PodSecurity(ctx)
	}
	var survey podsecurity.Survey
	run, err := p.Target.newRun(streams, Policies{Options: policy.DefaultOptions()})
	if err != nil {
		return podsecurity.Readiness{}, err
	}
	run.given = &source.Snapshot{Documents: policy.PodSecurityDocuments(podsecurity.Restricted)}
	run.onNamespace = survey.AddNamespace
	run.emit = func(findings []finding.Finding, soFar audit.Coverage) error {
		for _, found := range findings {
			survey.Add(found)
		}
		run.progress.show(fmt.Sprintf("audited %d%s objects", soFar.Objects, run.total))
		return nil
	}
	coverage, err := run.audit(ctx)
	complete := !finding.HasGap(coverage.Problems)
	return podsecurity.Readiness{
		Coverage: finding.Coverage{Complete: complete, Problems: append([]finding.Problem{}, coverage.Problems...)},
		Stale:    !complete, Namespaces: survey.Namespaces(math.MaxInt),
	}, err
}

func printReadiness(out io.Writer, readiness podsecurity.Readiness) {
	levels := [][]string{{"NAMESPACE", "ENFORCES", "COULD ENFORCE", "NEXT", "BLOCKED BY"}}
	blockers := [][]string{{"NAMESPACE", "BLOCKS", "WORKLOAD", "FAILED CHECKS"}}
	for _, n := range readiness.Namespaces {
		level, blocked := n.Level, "-"
		if readiness.Stale && level != podsecurity.Privileged {
			level = "at most " + level
		}
		if n.BlockerCount > 0 {
			blocked = counted(n.BlockerCount, "workload")
		}
		levels = append(levels, []string{n.Name, cmp.Or(n.Enforced, "-"), level, cmp.Or(n.Next, "-"), blocked})
		for _, b := range n.Blockers {
			blockers = append(blockers, []string{n.Name, n.Next, b.String(), strings.Join(b.Checks, ", ")})
		}
		if more := n.BlockerCount - len(n.Blockers); more > 0 {
			blockers = append(blockers, []string{n.Name, n.Next, fmt.Sprintf("and %d more", more), ""})
		}
	}
	if len(levels) > 1 {
		printTable(out, levels)
	}
	if len(blockers) > 1 {
		fmt.Fprintln(out)
		printTable(out, blockers)
	}
}
