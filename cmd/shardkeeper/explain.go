package main

import (
	"github.com/spf13/cobra"

	"github.com/shardkeeper/shardkeeper/internal/api/format"
	"github.com/shardkeeper/shardkeeper/internal/cli"
	"github.com/shardkeeper/shardkeeper/internal/policy"
)

func newExplainCommand(compiler *policy.Compiler) *cobra.Command {
	var cluster clusterFlags
	var providers providerFlags
	var operands []string
	e := &cli.Explain{Target: cli.Target{Compiler: compiler, Connect: cluster.connect}, ContextNamespace: cluster.Namespace}
	cmd := &cobra.Command{
		Use:   "explain KIND/NAME [-n NAMESPACE] [--policies PATH...] [-f PATH...]",
		Short: "Show what each policy makes of one object, and why",
		Long: "Shows, for each constraint, why it does not match the object, or else its verdict, the values that it reads and " +
			"what it prints.\nThe object is in the -f files, or without -f in the cluster, which is read with your own permissions.\n\n" +
			"Exits 2 when something could not be examined, else 1 on a violation that --fail-on or --fail-on-severity names, " +
			"and that is not exempt, else 0.",
		Example: "  shardkeeper explain deployment/cart -n shop\n" +
			"  shardkeeper explain pod/web --policies policies/ -f manifests/ --constraint owner",
		RunE: func(cmd *cobra.Command, _ []string) error {
			if err := providers.enable(compiler); err != nil {
				return err
			}
			return e.Run(cmd.Context(), streamsOf(cmd), operands)
		},
	}
	flags := cmd.Flags()
	paths := addPolicyFlags(cmd, &e.Policies, "(default: those among the -f files, or the cluster's)")
	paths.Add(&e.Files, "filename", "f", "a file, a folder or - with the object, and those that policies read; repeat for several")
	paths.AcceptObject(cmd, &operands)
	flags.StringVarP(&e.Namespace, "namespace", "n", "",
		"the object's namespace, and that of the objects in the -f files that name none (default: the context's, or with -f default)")
	flags.StringSliceVar(&e.Constraints, "constraint", nil, "only these constraints, by name, kind or KIND/NAME")
	addFailOnFlag(flags, &e.Gate.FailOn, "which findings give exit code 1", format.FailOnWarn)
	addFailOnSeverityFlag(flags, &e.Gate.Severity)
	cluster.register(flags)
	providers.register(flags)
	addOutputFlag(flags, &e.Format, format.JSON)
	return cmd
}
