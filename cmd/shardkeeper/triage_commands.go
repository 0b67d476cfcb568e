package main

import (
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/shardkeeper/shardkeeper/internal/api"
	"github.com/shardkeeper/shardkeeper/internal/api/format"
	"github.com/shardkeeper/shardkeeper/internal/cli"
	"github.com/shardkeeper/shardkeeper/internal/cli/settings"
	"github.com/shardkeeper/shardkeeper/internal/policy"
)

func newExemptionsCommand(compiler *policy.Compiler) *cobra.Command {
	var cluster clusterFlags
	var providers providerFlags
	e := &cli.Exemptions{Target: cli.Target{Compiler: compiler, Connect: cluster.connect}}
	cmd := &cobra.Command{
		Use:   "exemptions",
		Short: "List Exemptions with the findings that they cover",
		Long: "Lists each Exemption with its state and the findings that it matches. violations --exemption NAME lists those findings.\n" +
			"It asks a running pool. With --once, -f or --policies it audits once instead.\n\n" +
			"Exits 2 when something could not be examined, else 0.",
		Example: "  shardkeeper exemptions --state expiring,unused\n  shardkeeper exemptions --policies policies/ -f manifests/",
		RunE: func(cmd *cobra.Command, _ []string) error {
			if err := providers.enable(compiler); err != nil {
				return err
			}
			e.Target.NamespaceGiven = cmd.Flags().Changed("namespace")
			return e.Run(cmd.Context(), streamsOf(cmd))
		},
	}
	flags := cmd.Flags()
	addFileFlags(flags, addPolicyFlags(cmd, &e.Policies, "(default: those among the -f files, or the cluster's)"), &e.Target)
	cluster.register(flags)
	providers.register(flags)
	addClientFlags(flags, &e.Client, defaultServer)
	flags.BoolVar(&e.Once, "once", false, "audit the cluster once, instead of asking a pool")
	flags.StringSliceVar(&e.States, "state", nil, "only Exemptions in these states: "+strings.Join(cli.ExemptionStates(), ", "))
	addOutputFlag(flags, &e.Format, format.JSON)
	return cmd
}

func newTrendCommand() *cobra.Command {
	t := &cli.Trend{}
	cmd := &cobra.Command{
		Use:   "trend",
		Short: "Show a running pool's totals over time",
		Long: "Shows how many findings were open over the last 90 days, and how long fixes have taken.\n\n" +
			"Exits 2 unless the pool's audit is complete now, and what the filters name exists.",
		Example: "  shardkeeper trend --since 30d --group-by owner\n  shardkeeper trend --owner payments --severity critical,high",
		Args:    cobra.NoArgs,
		RunE:    func(cmd *cobra.Command, _ []string) error { return t.Run(cmd.Context(), streamsOf(cmd)) },
	}
	flags := cmd.Flags()
	addClientFlags(flags, &t.Client, defaultServer)
	addTotalsFilterFlags(flags, &t.Filter)
	flags.StringVar(&t.Since, "since", "90d", "the `time` to start at: a duration such as 12h or 30d, or RFC 3339")
	settings.AddChoice(flags, &t.GroupBy, "group-by", "", "what to make columns of", api.TrendGroups()...)
	addOutputFlag(flags, &t.Format, format.JSON)
	return cmd
}

// addTotalsFilterFlags adds the filters that totals have in common with findings.
func addTotalsFilterFlags(flags *pflag.FlagSet, f *api.Filter) {
	flags.StringSliceVar(&f.Constraints, "constraint", nil, "only these constraints, by name, kind or KIND/NAME")
	flags.StringSliceVarP(&f.Namespaces, "namespace", "n", nil, "only these namespaces, and the objects in them")
	flags.StringSliceVar(&f.Kinds, "kind", nil, "only objects of these kinds")
	flags.StringSliceVar(&f.Severities, "severity", nil, "only these severities: critical, high, medium, low, info, or none")
	flags.StringArrayVar(&f.Categories, "category", nil, "only this category, or none; repeat for several")
	flags.StringArrayVar(&f.Owners, "owner", nil, "only this owner, or none; repeat for several")
}
