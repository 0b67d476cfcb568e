package main

import (
	"context"
	"strconv"

	"github.com/spf13/cobra"

	"github.com/shardkeeper/shardkeeper/internal/finding"
	"github.com/shardkeeper/shardkeeper/internal/format"
	"github.com/shardkeeper/shardkeeper/internal/server"
)

// violationsCommand pages through a running pool's findings.
type violationsCommand struct {
	client apiClient
	filter server.Filter
	output outputFlags
	limit  uint
	since  string
	watch  bool
}

func newViolationsCommand() *cobra.Command {
	v := &violationsCommand{}
	cmd := &cobra.Command{
		Use:   "violations",
		Short: "List a running pool's findings",
		Long: "Lists a running pool's findings, or with --since or --watch those that were opened and resolved.\n\n" +
			"Exits 2 unless the pool's audit is complete, and its history has all that was asked for.",
		Example: "  shardkeeper violations --namespace shop --action deny\n  shardkeeper violations --constraint owner --group-by workload\n  shardkeeper violations --since 10m --watch",
		Args:    cobra.NoArgs,
		RunE:    func(cmd *cobra.Command, _ []string) error { return v.run(cmd) },
	}
	flags := cmd.Flags()
	v.client.register(flags)
	flags.StringVar(&v.filter.Constraint, "constraint", "", "only this constraint, by name, kind or KIND/NAME")
	flags.StringVarP(&v.filter.Namespace, "namespace", "n", "", "only objects in this namespace")
	flags.StringVar(&v.filter.Kind, "kind", "", "only objects of this kind")
	flags.StringVar(&v.filter.Action, "action", "", "only this enforcement action: deny, dryrun, warn, scoped")
	flags.StringVar(&v.filter.Search, "search", "", "only findings with all of these `words` in their message or names")
	flags.StringVar(&v.since, "since", "", "list what was opened and resolved since this `time`: a duration such as 10m, or RFC 3339")
	flags.BoolVarP(&v.watch, "watch", "w", false, "go on listing what is opened and resolved, until interrupted")
	flags.UintVar(&v.limit, "limit", 0, "the most findings to list (default: all)")
	v.output.register(flags)
	return cmd
}

func (v *violationsCommand) run(cmd *cobra.Command) error {
	if v.since != "" || v.watch {
		return v.history(cmd)
	}
	out, err := v.output.printer(cmd.OutOrStdout())
	if err != nil {
		return err
	}
	problems, err := v.list(cmd.Context(), out)
	if err := out.finish(format.Outcome{Problems: problems}, err); err != nil {
		return err
	}
	return conclude(cmd.ErrOrStderr(), out.summary(), problems)
}

func (v *violationsCommand) list(ctx context.Context, out *printer) (problems []finding.Problem, err error) {
	path, query := server.ViolationsPath, v.filter.Values()
	if v.filter.Search != "" {
		path = server.SearchPath
	}
	for more := true; more; {
		size := uint(server.MaxLimit)
		if v.limit > 0 {
			size = min(size, v.limit-uint(out.total))
		}
		if size == 0 {
			problems = append(problems, finding.Note("--limit", "there are more findings than these %d", v.limit))
			break
		}
		query.Set("limit", strconv.FormatUint(uint64(size), 10))
		page, err := fetch[server.Page](ctx, &v.client, path, query)
		if err == nil {
			err = out.print(page.Items)
		}
		if err != nil {
			return problems, err
		}
		problems, more = append(problems, problemsOf(page.Complete, page.Problems)...), page.Continue != ""
		query.Set("continue", page.Continue)
	}
	return finding.Tidy(problems), nil
}
