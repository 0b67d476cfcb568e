package main

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/url"
	"slices"
	"strconv"
	"time"

	"github.com/spf13/cobra"

	"github.com/shardkeeper/shardkeeper/internal/api"
	"github.com/shardkeeper/shardkeeper/internal/api/format"
	"github.com/shardkeeper/shardkeeper/internal/audit/preview"
	"github.com/shardkeeper/shardkeeper/internal/manifest"
	"github.com/shardkeeper/shardkeeper/internal/model/finding"
	"github.com/shardkeeper/shardkeeper/internal/policy"
	"github.com/shardkeeper/shardkeeper/internal/policy/source"
)

// tableLimit is how many added findings a table lists unless asked, and how many removed ones.
const tableLimit = 20

// previewCommand asks a running pool what a change of policies would do.
type previewCommand struct {
	client         apiClient
	files          pathList
	format, failOn string
	limit          uint
	timeout        time.Duration
}

func newPreviewCommand() *cobra.Command {
	p := &previewCommand{}
	cmd := &cobra.Command{
		Use:   "preview -f PATH...",
		Short: "Show which findings a new or edited policy would add and remove",
		Long: "Asks a running pool which findings the policies in the files would add and remove. Nothing is applied.\n\n" +
			"Exits 2 when something could not be compared, else 1 if a deny violation would be added, else 0.",
		Example: "  shardkeeper preview -f new-policy.yaml\n  shardkeeper preview -f policies/ --fail-on any -o json",
		Args:    func(_ *cobra.Command, args []string) error { return p.files.last.finish(args) },
		RunE:    func(cmd *cobra.Command, _ []string) error { return p.run(cmd) },
	}
	flags := cmd.Flags()
	p.files = pathList{flags: flags, last: &pathCursor{}}
	flags.VarP(&p.files, "filename", "f", "a file, a folder or - with templates, constraints and other policy objects; repeat for several")
	p.client.register(flags)
	addOutputFlag(flags, &p.format, formatJSON)
	addFailOn(flags, &p.failOn, "which added findings give exit code 1")
	flags.UintVar(&p.limit, "limit", 0, fmt.Sprintf("the most findings to list as added, and as removed; counts are always whole (default %d in a table, else %d)", tableLimit, preview.MaxLimit))
	addPeriod(flags, &p.timeout, "timeout", preview.DefaultTimeout, "time limit for the preview, up to "+preview.MaxTimeout.String())
	return cmd
}

func (p *previewCommand) run(cmd *cobra.Command) error {
	proposal, notes, err := p.read(cmd.InOrStdin())
	if err != nil {
		return err
	}
	result, err := p.ask(cmd.Context(), proposal)
	if err != nil {
		return err
	}
	if result.Truncated {
		notes = append(notes, finding.Note(finding.Truncated, finding.Argument("--limit"), "the counts are whole, but only %d added and %d removed findings are listed", len(result.Added), len(result.Removed)))
	}
	result.Problems = finding.SortProblems(append(problemsOf(result.Complete, result.Problems), notes...))
	if p.format == formatTable {
		printPreview(cmd.OutOrStdout(), result)
	} else if err := encodeOutput(cmd.OutOrStdout(), p.format, result); err != nil {
		return err
	}
	totals := result.Totals
	summary := fmt.Sprintf("would add %s (%d deny%s) and remove %d, in %s under %s",
		counted(totals.Added, "violation"), totals.AddedDeny, failures("; ", totals.AddedErrors), totals.Removed,
		counted(result.Objects, "object"), counted(len(result.Constraints), "affected constraint"))
	if err := conclude(cmd.ErrOrStderr(), summary, result.Problems); err != nil {
		return err
	}
	if (p.failOn == finding.Deny && totals.AddedDeny > 0) || (p.failOn == format.FailOnAny && totals.Added > 0) {
		return errDenied
	}
	return nil
}

// read leaves other objects at home, since they may be Secrets, and refuses one that looks like a policy.
func (p *previewCommand) read(stdin io.Reader) (proposal preview.Proposal, notes []finding.Problem, err error) {
	if len(p.files.paths) == 0 {
		return proposal, nil, errors.New("name the policies to preview with -f")
	}
	content := manifest.ReadPaths(p.files.paths, stdin)
	var errs []error
	for _, problem := range append(source.ReadProblems(content, p.files.paths), source.ForeignPolicies(content.Documents)...) {
		if notes = append(notes, problem); problem.IsGap() {
			errs = append(errs, fmt.Errorf("%s: %s", problem.Subject, problem.Message))
		}
	}
	misspelt := policy.Misspelled(content.Documents)
	for _, d := range content.Documents {
		spec, _ := d.Object.Object["spec"].(map[string]any)
		if policy.IsPolicy(d) || slices.Contains(misspelt, d) || spec["match"] != nil || spec["enforcementAction"] != nil {
			proposal.Documents = append(proposal.Documents, policy.SpecOnly(d))
		} else {
			notes = append(notes, finding.Note(finding.PolicyIgnored, finding.File(d.Location()), "passed over: %s is no policy kind", d.Object.GetKind()))
		}
	}
	return proposal, notes, cmp.Or(errors.Join(errs...), proposal.Validate())
}

func (p *previewCommand) ask(ctx context.Context, proposal preview.Proposal) (preview.Result, error) {
	body, err := json.Marshal(proposal)
	if err != nil {
		return preview.Result{}, err
	} else if len(body) > preview.MaxRequestBytes {
		return preview.Result{}, fmt.Errorf("the policies are larger than the limit of %d MiB", preview.MaxRequestBytes>>20)
	}
	limit := cmp.Or(p.limit, preview.MaxLimit)
	if p.format == formatTable {
		limit = cmp.Or(p.limit, tableLimit)
	}
	ctx, cancel := context.WithTimeout(ctx, p.timeout+p.client.timeout)
	defer cancel()
	query := url.Values{"limit": {strconv.FormatUint(uint64(limit), 10)}, "timeout": {p.timeout.String()}}
	return exchange[preview.Result](ctx, &p.client, api.PreviewPath, query, body)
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
