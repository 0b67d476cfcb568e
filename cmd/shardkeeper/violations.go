package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/shardkeeper/shardkeeper/internal/api"
	"github.com/shardkeeper/shardkeeper/internal/api/format"
	"github.com/shardkeeper/shardkeeper/internal/model/finding"
)

// violationsCommand pages through a running pool's findings.
type violationsCommand struct {
	client apiClient
	filter api.Filter
	output outputFlags
	limit  uint
	since  string
	event  string
	watch  bool
	// clusterScoped and failed complete the filter.
	clusterScoped, failed bool
}

func newViolationsCommand() *cobra.Command {
	v := &violationsCommand{}
	cmd := &cobra.Command{
		Use:   "violations",
		Short: "List a running pool's findings",
		Long: "Lists a running pool's findings, or with --since or --watch those that were opened and resolved.\n\n" +
			"A filter that takes several values selects what any of them does.\n" +
			"Exits 2 unless the pool's audit is complete, its history has all that was asked for, and what the filters name exists.",
		Example: "  shardkeeper violations --namespace shop --action deny\n  shardkeeper violations --constraint owner --group-by workload\n  shardkeeper violations --since 10m --watch",
		Args:    cobra.NoArgs,
		RunE:    func(cmd *cobra.Command, _ []string) error { return v.run(cmd) },
	}
	flags := cmd.Flags()
	v.client.register(flags)
	v.registerFilters(flags)
	flags.StringVar(&v.since, "since", "", "list what was opened and resolved since this `time`: a duration such as 10m or 7d, or RFC 3339")
	flags.StringVar(&v.event, "event", "", "with --since or --watch, only findings that were opened, or only those resolved")
	flags.BoolVarP(&v.watch, "watch", "w", false, "go on listing what is opened and resolved, until interrupted")
	flags.UintVar(&v.limit, "limit", 0, "the most findings to list, or with --group-by the most groups (default: all)")
	v.output.register(flags)
	return cmd
}

func (v *violationsCommand) registerFilters(flags *pflag.FlagSet) {
	f := &v.filter
	flags.StringSliceVar(&f.Constraints, "constraint", nil, "only these constraints, by name, kind or KIND/NAME")
	flags.StringSliceVarP(&f.Namespaces, "namespace", "n", nil, "only these namespaces, and the objects in them")
	flags.StringVar(&f.NamespaceSelector, "namespace-selector", "", "only namespaces whose labels match this `selector`, and the objects in them")
	flags.BoolVar(&v.clusterScoped, "cluster-scoped", false, "only objects that are in no namespace")
	flags.StringSliceVar(&f.Kinds, "kind", nil, "only objects of these kinds")
	flags.StringSliceVar(&f.Workloads, "workload", nil, "only these workloads, as KIND/NAME")
	flags.StringSliceVar(&f.Actions, "action", nil, "only these enforcement actions: deny, dryrun, warn, scoped")
	flags.BoolVar(&v.failed, "errors", false, "only failed evaluations")
	flags.StringVar(&f.OlderThan, "older-than", "", "only findings first seen at least this `duration` ago, such as 90m or 7d")
	flags.StringVar(&f.NewerThan, "newer-than", "", "only findings first seen at most this `duration` ago")
	flags.StringVar(&f.Search, "search", "", "only findings with all of these `words` and quoted phrases in their message or names")
}

func (v *violationsCommand) run(cmd *cobra.Command) error {
	if v.clusterScoped {
		v.filter.Scope = api.ClusterScope
	}
	if v.failed {
		v.filter.Error = "true"
	}
	for name, age := range map[string]string{"older-than": v.filter.OlderThan, "newer-than": v.filter.NewerThan} {
		if _, err := api.ParseAge(cmp.Or(age, "0")); err != nil {
			return fmt.Errorf("--%s: %w", name, err)
		}
	}
	if v.since != "" || v.watch {
		return v.history(cmd)
	} else if v.event != "" {
		return errors.New("--event needs --since or --watch")
	}
	if v.output.groupBy != ungrouped {
		v.output.maxGroups, v.limit = v.limit, 0
	}
	out, err := v.output.printer(cmd.OutOrStdout())
	if err != nil {
		return err
	}
	problems, err := v.list(cmd.Context(), out)
	if err := out.finish(format.Summary{Problems: problems}, err); err != nil {
		return err
	}
	if problems = append(problems, out.notes...); out.total == 0 && len(v.filter.Workloads) > 0 {
		problems = append(problems, finding.Note(finding.NotVerified, finding.Argument("--workload"), "the pool knows only the workloads that have findings, so check the kind and the name"))
	}
	if i := slices.IndexFunc(problems, namesNothing); i >= 0 {
		printProblems(cmd.ErrOrStderr(), problems)
		return fmt.Errorf("%s, but %s: %s", out.summary(), problems[i].Message, problems[i].Subject)
	}
	return conclude(cmd.ErrOrStderr(), out.summary(), problems)
}

// namesNothing reports whether a problem is about a filter's value that matches nothing in the cluster.
func namesNothing(problem finding.Problem) bool {
	return problem.Code == finding.NotFound
}

func (v *violationsCommand) list(ctx context.Context, out *printer) (problems []finding.Problem, err error) {
	path, query := api.ViolationsPath, v.filter.Values()
	if v.filter.Search != "" {
		path = api.SearchPath
	}
	for more := true; more; {
		size := uint(api.MaxLimit)
		if v.limit > 0 {
			size = min(size, v.limit-uint(out.total))
		}
		if size == 0 {
			problems = append(problems, finding.Note(finding.Truncated, finding.Argument("--limit"), "there are more findings than these %d", v.limit))
			break
		}
		query.Set("limit", strconv.FormatUint(uint64(size), 10))
		page, err := fetch[api.Page](ctx, &v.client, path, query)
		if err == nil {
			err = out.print(page.Items)
		}
		if err != nil {
			return problems, err
		}
		// The pool puts causes first.
		for _, problem := range problemsOf(page.Complete, page.Problems) {
			if !slices.Contains(problems, problem) {
				problems = append(problems, problem)
			}
		}
		more = page.Continue != ""
		query.Set("continue", page.Continue)
	}
	return problems, nil
}
