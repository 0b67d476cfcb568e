package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/shardkeeper/shardkeeper/internal/api"
	"github.com/shardkeeper/shardkeeper/internal/api/client"
	"github.com/shardkeeper/shardkeeper/internal/api/format"
	"github.com/shardkeeper/shardkeeper/internal/model/finding"
)

// Violations lists the findings of a running pool. With Since or Watch, it lists their history instead.
type Violations struct {
	Client client.Client
	Filter api.Filter
	// These add to Filter.
	ClusterScoped, OnlyErrors, OnlyExempt bool
	Output                                Output
	// Limit is the most findings, or groups of them, to list. Zero means all.
	Limit uint

	Since, Event string
	Watch        bool
}

// Run fails if the result is incomplete, or if the filter names something that does not exist.
func (v *Violations) Run(ctx context.Context, streams Streams) error {
	if v.ClusterScoped {
		v.Filter.Scope = api.ClusterScope
	}
	if v.OnlyErrors {
		v.Filter.Error = "true"
	}
	if v.OnlyExempt {
		v.Filter.Exempt = "true"
	}
	v.Output.ShowExempt = v.OnlyExempt || len(v.Filter.Exemptions) > 0
	if v.Output.ShowExempt && v.Output.GroupBy != Ungrouped {
		return errors.New("groups leave out exempt findings, so --group-by has no use with --exempt or --exemption")
	}
	for name, age := range map[string]string{"older-than": v.Filter.OlderThan, "newer-than": v.Filter.NewerThan} {
		if _, err := api.ParseAge(cmp.Or(age, "0")); err != nil {
			return fmt.Errorf("--%s: %w", name, err)
		}
	}
	if v.Since != "" || v.Watch {
		return v.history(ctx, streams)
	} else if v.Event != "" {
		return errors.New("--event needs --since or --watch")
	}
	out, err := v.Output.printer(streams.Out)
	if err != nil {
		return err
	}
	out.maxGroups = v.Limit
	problems, err := v.list(ctx, out)
	if err := out.finish(format.Summary{Problems: problems}, err); err != nil {
		return err
	}
	problems = append(problems, out.notes...)
	if out.total+out.exempt == 0 && len(v.Filter.Workloads) > 0 {
		problems = append(problems, finding.Note(finding.NotVerified, finding.Argument("--workload"),
			"the pool knows only the workloads that have findings, so check the kind and the name"))
	}
	if out.total+out.exempt == 0 && len(v.Filter.Owners) > 0 {
		problems = append(problems, finding.Note(finding.NotVerified, finding.Argument("--owner"),
			"the pool knows only the owners that have findings, so check the spelling"))
	}
	return concludeFiltered(streams.Err, out.summary(), problems)
}

// concludeFiltered is conclude, but also fails if a filter names something that does not exist.
func concludeFiltered(out io.Writer, summary string, problems []finding.Problem) error {
	if i := slices.IndexFunc(problems, func(p finding.Problem) bool { return p.Code == finding.NotFound }); i >= 0 {
		printProblems(out, problems)
		return fmt.Errorf("%s, but %s: %s", summary, problems[i].Message, problems[i].Subject)
	}
	return conclude(out, summary, problems)
}

// list prints page after page, and returns the problems of all pages.
func (v *Violations) list(ctx context.Context, out *printer) (problems []finding.Problem, err error) {
	listed := 0
	for continueToken := ""; ; {
		size := uint(api.MaxLimit)
		// Groups need every finding, so then the printer applies the limit.
		if v.Limit > 0 && v.Output.GroupBy == Ungrouped {
			size = min(size, v.Limit-uint(listed))
		}
		if size == 0 {
			return append(problems, limitNote("there are more findings than these %d", v.Limit)), nil
		}
		page, err := v.Client.Findings(ctx, v.Filter, finding.Order(v.Output.SortBy), size, continueToken)
		if err == nil {
			err = out.print(page.Items)
		}
		if err != nil {
			return problems, err
		}
		listed += len(slices.DeleteFunc(page.Items, v.Output.hides))
		// The problems are not sorted here, because the pool's order has causes before their effects.
		for _, problem := range withGapIfIncomplete(page.Complete, page.Problems) {
			if !slices.Contains(problems, problem) {
				problems = append(problems, problem)
			}
		}
		if continueToken = page.Continue; continueToken == "" {
			return problems, nil
		}
	}
}
