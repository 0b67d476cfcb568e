package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"
	"time"

	"github.com/shardkeeper/shardkeeper/internal/api/client"
	"github.com/shardkeeper/shardkeeper/internal/api/format"
	"github.com/shardkeeper/shardkeeper/internal/audit/preview"
	"github.com/shardkeeper/shardkeeper/internal/manifest"
	"github.com/shardkeeper/shardkeeper/internal/model/finding"
	"github.com/shardkeeper/shardkeeper/internal/policy"
	"github.com/shardkeeper/shardkeeper/internal/policy/source"
)

// PreviewTableLimit is how many added findings a table lists by default, and how many removed ones.
const PreviewTableLimit = 20

// Preview asks a running pool which findings a change of policies would add and remove.
type Preview struct {
	Client         client.Client
	Files          []string
	Format, FailOn string
	// Limit is zero for the format's default.
	Limit   uint
	Timeout time.Duration
}

// Run fails on a gap, or if a finding that FailOn covers would be added.
func (p *Preview) Run(ctx context.Context, streams Streams) error {
	proposal, notes, err := p.readProposal(streams.In)
	if err != nil {
		return err
	}
	limit := cmp.Or(p.Limit, preview.MaxLimit)
	if p.Format == Table {
		limit = cmp.Or(p.Limit, PreviewTableLimit)
	}
	result, err := p.Client.Preview(ctx, proposal, limit, p.Timeout)
	if err != nil {
		return err
	}
	if result.Truncated {
		notes = append(notes,
			limitNote("the counts are whole, but only %d added and %d removed findings are listed", len(result.Added), len(result.Removed)))
	}
	result.Problems = finding.SortProblems(append(withGapIfIncomplete(result.Complete, result.Problems), notes...))
	if p.Format == Table {
		printPreview(streams.Out, result)
	} else if err := encodeOutput(streams.Out, p.Format, result); err != nil {
		return err
	}
	totals := result.Totals
	summary := fmt.Sprintf("would add %s (%d deny%s) and remove %d, in %s under %s",
		counted(totals.Added, "violation"), totals.AddedDeny, failedEvaluations("; ", totals.AddedErrors), totals.Removed,
		counted(result.Objects, "object"), counted(len(result.Constraints), "affected constraint"))
	if err := conclude(streams.Err, summary, result.Problems); err != nil {
		return err
	}
	if (p.FailOn == finding.Deny && totals.AddedDeny > 0) || (p.FailOn == format.FailOnAny && totals.Added > 0) {
		return errFailed
	}
	return nil
}

// readProposal leaves out objects that are neither policies nor their parameters, since they may be Secrets. It keeps those
// that look like a policy with a misspelt kind, so that Validate rejects them.
func (p *Preview) readProposal(stdin io.Reader) (proposal preview.Proposal, notes []finding.Problem, err error) {
	if len(p.Files) == 0 {
		return proposal, nil, errors.New("name the policies to preview with -f")
	}
	content := manifest.ReadPaths(p.Files, stdin)
	var errs []error
	for _, problem := range append(source.ReadProblems(content, p.Files), source.ForeignPolicies(content.Documents)...) {
		notes = append(notes, problem)
		if problem.IsGap() {
			errs = append(errs, fmt.Errorf("%s: %s", problem.Subject, problem.Message))
		}
	}
	misspelt := policy.Misspelled(content.Documents)
	isParameter := policy.ParameterFilter(content.Documents)
	for _, d := range content.Documents {
		spec, _ := d.Object.Object["spec"].(map[string]any)
		likePolicy := slices.Contains(misspelt, d) || spec["match"] != nil || spec["enforcementAction"] != nil
		if policy.IsPolicy(d) || isParameter(d) || likePolicy {
			proposal.Documents = append(proposal.Documents, policy.SpecOnly(d))
		} else {
			notes = append(notes,
				finding.Note(finding.PolicyIgnored, finding.File(d.Location()), "passed over: %s is no policy kind", d.Object.GetKind()))
		}
	}
	return proposal, notes, cmp.Or(errors.Join(errs...), proposal.Validate())
}

func printPreview(out io.Writer, result preview.Result) {
	if len(result.Namespaces) == 0 {
		return
	}
	namespaces := [][]string{{"NAMESPACE", "ADDED", "OF THOSE DENY", "OF THOSE FAILED", "REMOVED"}}
	for _, n := range result.Namespaces {
		namespaces = append(namespaces, []string{
			cmp.Or(n.Name, "-"), strconv.Itoa(n.Added), strconv.Itoa(n.AddedDeny), strconv.Itoa(n.AddedErrors), strconv.Itoa(n.Removed),
		})
	}
	printTable(out, namespaces)
	changes := [][]string{append([]string{"CHANGE"}, findingColumns()...)}
	for _, found := range result.Added {
		changes = append(changes, append([]string{"added"}, findingRow(found)...))
	}
	for _, found := range result.Removed {
		changes = append(changes, append([]string{"removed"}, findingRow(found)...))
	}
	fmt.Fprintln(out)
	printTable(out, changes)
}
