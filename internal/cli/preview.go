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
	Client client.Client
	Files  []string
	// Delete holds the policies to delete as KIND/NAME, and DeleteFiles the files that have more of them.
	Delete, DeleteFiles []string
	Format              string
	Gate                Gate
	// Limit is zero for the format's default.
	Limit   uint
	Timeout time.Duration
}

// Run fails on a gap, or if a finding that fails the Gate would be added.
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
	if err := conclude(streams.Err, previewSummary(result), result.Problems); err != nil || !p.fails(result) {
		return err
	}
	return errFailed
}

func (p *Preview) readProposal(stdin io.Reader) (proposal preview.Proposal, notes []finding.Problem, err error) {
	if len(p.Files)+len(p.Delete)+len(p.DeleteFiles) == 0 {
		return proposal, nil, errors.New("name the policies to preview with -f, or those to delete with --delete or --delete-from")
	} else if slices.Contains(p.Files, manifest.Stdin) && slices.Contains(p.DeleteFiles, manifest.Stdin) {
		return proposal, nil, errors.New("standard input can be read only once")
	}
	if proposal.Delete, notes, err = p.readDeletions(stdin); err != nil {
		return proposal, nil, err
	}
	documents, problems := readPolicies(p.Files, stdin)
	proposal.Documents, notes = documents, append(notes, problems...)
	for _, problem := range notes {
		if problem.IsGap() {
			err = errors.Join(err, fmt.Errorf("%s: %s", problem.Subject, problem.Message))
		}
	}
	return proposal, notes, cmp.Or(err, proposal.Validate())
}

// readPolicies leaves out objects that are neither policies nor their parameters, since they may be Secrets. It keeps those
// that look like a policy with a misspelt kind, so that they are rejected.
func readPolicies(paths []string, stdin io.Reader) (documents []manifest.Document, problems []finding.Problem) {
	content := manifest.ReadPaths(paths, stdin)
	problems = append(source.ReadProblems(content, paths), source.ForeignPolicies(content.Documents)...)
	misspelt := policy.Misspelled(content.Documents)
	isParameter := policy.ParameterFilter(content.Documents)
	for _, d := range content.Documents {
		spec, _ := d.Object.Object["spec"].(map[string]any)
		isMisspelt := slices.ContainsFunc(misspelt, func(other manifest.Document) bool { return other.Object == d.Object })
		if policy.IsPolicy(d) || isParameter(d) || isMisspelt || spec["match"] != nil || spec["enforcementAction"] != nil {
			documents = append(documents, policy.SpecOnly(d))
		} else {
			problems = append(problems,
				finding.Note(finding.PolicyIgnored, finding.File(d.Location()), "passed over: %s is no policy kind", d.Object.GetKind()))
		}
	}
	return documents, problems
}

// readDeletions reads only the kinds and names in DeleteFiles.
func (p *Preview) readDeletions(stdin io.Reader) (references []preview.Reference, problems []finding.Problem, err error) {
	for _, text := range p.Delete {
		reference, err := preview.ParseReference(text)
		if err != nil {
			return nil, nil, fmt.Errorf("--delete: %w", err)
		}
		references = append(references, reference)
	}
	documents, problems := readPolicies(p.DeleteFiles, stdin)
	isParameter := policy.ParameterFilter(documents)
	for _, d := range documents {
		// A parameter object is more likely in the cluster than among the pool's policies.
		if !isParameter(d) {
			references = append(references, preview.ReferenceTo(d))
		}
	}
	return references, problems, nil
}

// fails uses the counts, since the lists may be truncated.
func (p *Preview) fails(result preview.Result) bool {
	gate, bySeverity := p.Gate.parsed(), result.Severities
	if len(bySeverity) == 0 {
		bySeverity = map[string]preview.Counts{finding.None: result.Totals}
	}
	for name, counts := range bySeverity {
		var worst finding.Finding
		if worst.Severity, _ = finding.ParseSeverity(name); counts.AddedDeny > 0 {
			worst.EnforcementAction = finding.Deny
		}
		if counts.Added > 0 && gate.Fails(worst) {
			return true
		}
	}
	return false
}

func previewSummary(result preview.Result) string {
	totals := result.Totals
	return fmt.Sprintf("would add %s (%d deny%s) and remove %d%s, in %s under %s",
		counted(totals.Added, "violation"), totals.AddedDeny, failedEvaluations("; ", totals.AddedErrors), totals.Removed,
		exemptChanges(totals.Exempted, totals.Exempt), counted(result.Objects, "object"), counted(len(result.Constraints),
			"affected constraint"))
}

// exemptChanges is like ", and exempt 2, besides 1 exempt change", or empty.
func exemptChanges(exempted, exempt int) (text string) {
	if exempted > 0 {
		text = fmt.Sprintf(", and exempt %d", exempted)
	}
	if exempt > 0 {
		text += fmt.Sprintf(", besides %s", counted(exempt, "exempt change"))
	}
	return text
}

func printPreview(out io.Writer, result preview.Result) {
	namespaces := [][]string{{"NAMESPACE", "ADDED", "OF THOSE DENY", "OF THOSE FAILED", "REMOVED"}}
	shown := slices.DeleteFunc(slices.Clone(result.Namespaces), func(n preview.Namespace) bool { return n.Added+n.Removed+n.Exempted == 0 })
	if len(shown) == 0 {
		return
	}
	for _, n := range shown {
		namespaces = append(namespaces, []string{
			cmp.Or(n.Name, "-"), strconv.Itoa(n.Added), strconv.Itoa(n.AddedDeny), strconv.Itoa(n.AddedErrors), strconv.Itoa(n.Removed),
		})
	}
	if result.Totals.Exempted > 0 {
		addColumn(namespaces, "EXEMPTED", len(namespaces[0]), func(i int) string { return strconv.Itoa(shown[i].Exempted) })
	}
	printTable(out, namespaces)
	fmt.Fprintln(out)
	var changes []finding.Finding
	for i, list := range [][]finding.Finding{result.Added, result.Removed, result.Exempted} {
		for _, found := range list {
			// A finding that goes with its policy is not fixed.
			found.Change = []finding.Change{finding.Added, "removed", finding.Exempted}[i]
			changes = append(changes, found)
		}
	}
	printFindings(out, changes)
}
