package main

import (
	"errors"
	"fmt"
	"strconv"

	"github.com/spf13/cobra"

	"github.com/shardkeeper/shardkeeper/internal/finding"
	"github.com/shardkeeper/shardkeeper/internal/server"
)

// violationsCommand pages through a running pool's findings.
type violationsCommand struct {
	client apiClient
	filter server.Filter
	format string
	limit  uint
}

func newViolationsCommand() *cobra.Command {
	v := &violationsCommand{}
	cmd := &cobra.Command{
		Use:     "violations",
		Short:   "List a running pool's findings",
		Long:    "Lists a running pool's findings.\n\nExits 2 unless the pool's audit is complete.",
		Example: "  shardkeeper violations --namespace shop --action deny\n  shardkeeper violations --constraint owner -o jsonl",
		Args:    cobra.NoArgs,
		RunE:    func(cmd *cobra.Command, _ []string) error { return v.run(cmd) },
	}
	flags := cmd.Flags()
	v.client.register(flags)
	flags.StringVar(&v.filter.Constraint, "constraint", "", "only this constraint, by name, kind or KIND/NAME")
	flags.StringVarP(&v.filter.Namespace, "namespace", "n", "", "only objects in this namespace")
	flags.StringVar(&v.filter.Kind, "kind", "", "only objects of this kind")
	flags.StringVar(&v.filter.Action, "action", "", "only this enforcement action: deny, dryrun, warn, scoped")
	flags.UintVar(&v.limit, "limit", 0, "the most findings to list (default: all)")
	addOutputFlag(flags, &v.format)
	return cmd
}

func (v *violationsCommand) run(cmd *cobra.Command) error {
	out, query := newPrinter(cmd.OutOrStdout(), v.format), v.filter.Values()
	var problems []finding.Problem
	complete := true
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
		page, err := fetch[server.Page](cmd.Context(), &v.client, server.ViolationsPath, query)
		if err := errors.Join(err, out.print(page.Items)); err != nil {
			return err
		}
		problems, complete, more = append(problems, page.Problems...), complete && page.Complete, page.Continue != ""
		query.Set("continue", page.Continue)
	}
	if err := out.flush(); err != nil {
		return err
	}
	problems = finding.Tidy(problems)
	printProblems(cmd.ErrOrStderr(), problems)
	fmt.Fprintf(cmd.ErrOrStderr(), "%s; %s\n", out.summary(), completeness(problems))
	if !complete {
		return errUnknown
	}
	return nil
}
