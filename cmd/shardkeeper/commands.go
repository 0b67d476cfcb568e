package main

import (
	"fmt"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/shardkeeper/shardkeeper/internal/api/format"
	"github.com/shardkeeper/shardkeeper/internal/audit/preview"
	"github.com/shardkeeper/shardkeeper/internal/cli"
	"github.com/shardkeeper/shardkeeper/internal/cli/settings"
	"github.com/shardkeeper/shardkeeper/internal/policy"
	"github.com/shardkeeper/shardkeeper/internal/util/gcpacer"
)

func newAuditCommand(compiler *policy.Compiler) *cobra.Command {
	var cluster clusterFlags
	var providers providerFlags
	a := &cli.Audit{Target: cli.Target{Compiler: compiler, Connect: cluster.connect}}
	cmd := &cobra.Command{
		Use:   "audit [--policies PATH...] [-f PATH...]",
		Short: "Audit files or a cluster once",
		Long: "Audits the objects in the -f files, or without -f those of the cluster.\n" +
			"With --against-cluster it lists what applying the files would add and fix, and only added findings count.\n\n" +
			"Exits 2 when something could not be examined, else 1 on a violation that --fail-on or --fail-on-severity names, " +
			"and that is neither exempt nor in the baseline, else 0.",
		Example: "  shardkeeper audit --pod-security=restricted\n" +
			"  shardkeeper audit --policies policies/ -f manifests/\n" +
			"  shardkeeper audit -f manifests/ --against-cluster --expand-workloads\n" +
			"  helm template ./chart | shardkeeper audit --policies policies/ -f - -n shop --expand-workloads",
		RunE: func(cmd *cobra.Command, _ []string) error {
			if err := providers.enable(compiler); err != nil {
				return err
			}
			a.NamespaceGiven = cmd.Flags().Changed("namespace")
			gcpacer.Start(cmd.Context(), gcpacer.SmallGoal)
			return a.Run(cmd.Context(), streamsOf(cmd))
		},
	}
	flags := cmd.Flags()
	paths := addPolicyFlags(cmd, &a.Policies, "(default: those among the -f files, or the cluster's)")
	addFileFlags(flags, paths, &a.Target)
	flags.BoolVar(&a.AgainstCluster, "against-cluster", false,
		"lay the -f files over the cluster, and list the findings that they would add and fix; nothing is written")
	addFailOnFlag(flags, &a.Gate.FailOn, "which findings give exit code 1", format.FailOnWarn)
	addFailOnSeverityFlag(flags, &a.Gate.Severity)
	cluster.register(flags)
	providers.register(flags)
	addFindingsOutputFlags(flags, &a.Output)
	flags.StringVar(&a.Baseline, "baseline", "",
		"a `file` from an earlier audit with -o json or jsonl; only findings that it lacks fail this one")
	flags.BoolVar(&a.Stats, "stats", false, "also print what each constraint cost, what it reads, and why a shortcut did not apply")
	return cmd
}

func addFileFlags(flags *pflag.FlagSet, paths *settings.PathFlags, target *cli.Target) {
	paths.Add(&target.Files, "filename", "f", "a file, a folder or - with objects to audit; repeat for several")
	flags.StringVarP(&target.Namespace, "namespace", "n", "default", "the namespace of the objects in the -f files that name none")
}

func newPodSecurityCommand(compiler *policy.Compiler) *cobra.Command {
	var cluster clusterFlags
	p := &cli.PodSecurity{Target: cli.Target{Compiler: compiler, Connect: cluster.connect}}
	cmd := &cobra.Command{
		Use:   "pod-security [-f PATH...]",
		Short: "Show the strictest Pod Security level that each namespace could enforce",
		Long: "Shows the strictest level of the Pod Security Standards that each namespace could enforce today, and the workloads " +
			"that block the next.\n" +
			"It reads the cluster, or the -f files, or with --server asks a pool that has --pod-security=restricted.\n\n" +
			"Exits 2 when something could not be examined, else 0.",
		RunE: func(cmd *cobra.Command, _ []string) error {
			p.Target.NamespaceGiven = cmd.Flags().Changed("namespace")
			gcpacer.Start(cmd.Context(), gcpacer.SmallGoal)
			return p.Run(cmd.Context(), streamsOf(cmd))
		},
	}
	flags := cmd.Flags()
	addFileFlags(flags, settings.NewPathFlags(cmd), &p.Target)
	cluster.register(flags)
	addClientFlags(flags, &p.Client, "")
	addOutputFlag(flags, &p.Format, format.JSON)
	return cmd
}

func newVerifyCommand(compiler *policy.Compiler) *cobra.Command {
	v := &cli.Verify{}
	v.Runner.Compiler = compiler
	cmd := &cobra.Command{
		Use:   "verify PATH...",
		Short: "Run gator test suites",
		Long: "Runs the Suites in files and folders. DIR/... searches subfolders too.\n\n" +
			"Exits 2 when a Suite cannot be found or read, else 1 when a case fails, else 0.",
		Example: "  shardkeeper verify policies/...\n  shardkeeper verify suite.yaml --run 'owner//missing' -v",
		Args:    cobra.MinimumNArgs(1),
		RunE:    func(cmd *cobra.Command, paths []string) error { return v.Run(cmd.Context(), streamsOf(cmd), paths) },
	}
	flags := cmd.Flags()
	addEngineFlags(flags, &v.Runner.Options)
	flags.StringVarP(&v.Selector, "run", "r", "", "run only the tests or cases that match this `regexp`; TEST//CASE gives one for each")
	flags.BoolVarP(&v.Runner.Verbose, "verbose", "v", false, "print the cases that pass too, with their print output")
	addOutputFlag(flags, &v.Format, format.JSON, format.JUnit)
	return cmd
}

func newStatusCommand() *cobra.Command {
	s := &cli.Status{}
	cmd := &cobra.Command{
		Use:   "status",
		Short: "Show a running pool's totals, workers and problems",
		Long: "Shows a running pool's totals, workers and problems.\n\nExits 2 unless the pool's audit is complete. " +
			"With --compare it exits 1 if a total differs, and 2 if another auditor has not written one for each constraint.",
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return s.Run(cmd.Context(), streamsOf(cmd)) },
	}
	flags := cmd.Flags()
	addClientFlags(flags, &s.Client, defaultServer)
	flags.BoolVar(&s.Compare, "compare", false,
		"set each constraint's total beside the one in its status, as Gatekeeper's audit has written it")
	addOutputFlag(flags, &s.Format, format.JSON)
	return cmd
}

func newViolationsCommand() *cobra.Command {
	v := &cli.Violations{}
	cmd := &cobra.Command{
		Use:   "violations",
		Short: "List a running pool's findings",
		Long: "Lists a running pool's findings, or with --since or --watch those that were opened and resolved.\n\n" +
			"A filter that takes several values selects what any of them does.\n" +
			"Exits 2 unless the pool's audit is complete, its history has all that was asked for, and what the filters name exists.",
		Example: "  shardkeeper violations --namespace shop --action deny\n" +
			"  shardkeeper violations --constraint owner --group-by workload\n" +
			"  shardkeeper violations --owner payments --sort-by severity\n" +
			"  shardkeeper violations --since 10m --watch",
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return v.Run(cmd.Context(), streamsOf(cmd)) },
	}
	flags := cmd.Flags()
	addClientFlags(flags, &v.Client, defaultServer)
	addFilterFlags(flags, v)
	flags.StringVar(&v.Since, "since", "", "list what was opened and resolved since this `time`: a duration such as 10m or 7d, or RFC 3339")
	flags.StringVar(&v.Event, "event", "", "with --since or --watch, only findings that were opened, or only those resolved")
	flags.BoolVarP(&v.Watch, "watch", "w", false, "go on listing what is opened and resolved, until interrupted")
	flags.UintVar(&v.Limit, "limit", 0, "the most findings to list, or with --group-by the most groups (default: all)")
	addFindingsOutputFlags(flags, &v.Output)
	return cmd
}

func addFilterFlags(flags *pflag.FlagSet, v *cli.Violations) {
	f := &v.Filter
	addTotalsFilterFlags(flags, f)
	flags.StringVar(&f.NamespaceSelector, "namespace-selector", "",
		"only namespaces whose labels match this `selector`, and the objects in them")
	flags.BoolVar(&v.ClusterScoped, "cluster-scoped", false, "only objects that are in no namespace")
	flags.StringSliceVar(&f.Workloads, "workload", nil, "only these workloads, as KIND/NAME")
	flags.StringSliceVar(&f.Actions, "action", nil, "only these enforcement actions: deny, dryrun, warn, scoped")
	flags.BoolVar(&v.OnlyErrors, "errors", false, "only failed evaluations")
	flags.BoolVar(&v.OnlyExempt, "exempt", false, "only exempt findings, which a table otherwise leaves out")
	flags.StringSliceVar(&f.Exemptions, "exemption", nil, "only findings that these Exemptions match, even if they have expired")
	flags.StringVar(&f.OlderThan, "older-than", "", "only findings first seen at least this `duration` ago, such as 90m or 7d")
	flags.StringVar(&f.NewerThan, "newer-than", "", "only findings first seen at most this `duration` ago")
	flags.StringVar(&f.Search, "search", "", "only findings with all of these `words` and quoted phrases in their message or names")
}

func newPreviewCommand() *cobra.Command {
	p := &cli.Preview{}
	cmd := &cobra.Command{
		Use:   "preview [-f PATH...] [--delete KIND/NAME...]",
		Short: "Show which findings a new, edited or deleted policy would add and remove",
		Long: "Asks a running pool which findings a change of policies would add and remove. Nothing is applied.\n\n" +
			"Exits 2 when something could not be compared, else 1 if a violation that --fail-on or --fail-on-severity names would be " +
			"added, else 0.",
		Example: "  shardkeeper preview -f new-policy.yaml\n  shardkeeper preview -f policies/ --fail-on any -o json\n" +
			"  shardkeeper preview --delete RequiredLabels/owner",
		RunE: func(cmd *cobra.Command, _ []string) error { return p.Run(cmd.Context(), streamsOf(cmd)) },
	}
	flags := cmd.Flags()
	paths := settings.NewPathFlags(cmd)
	paths.Add(&p.Files, "filename", "f", "a file, a folder or - with templates, constraints and other policy objects; repeat for several")
	flags.StringSliceVar(&p.Delete, "delete", nil, "policies to delete, as `KIND/NAME`")
	paths.Add(&p.DeleteFiles, "delete-from", "", "a file, a folder or - with policies to delete; repeat for several")
	addClientFlags(flags, &p.Client, defaultServer)
	addOutputFlag(flags, &p.Format, format.JSON)
	addFailOnFlag(flags, &p.Gate.FailOn, "which added findings give exit code 1")
	addFailOnSeverityFlag(flags, &p.Gate.Severity)
	flags.UintVar(&p.Limit, "limit", 0, fmt.Sprintf(
		"the most findings to list as added, and as removed; counts are always whole (default %d in a table, else %d)",
		cli.PreviewTableLimit, preview.MaxLimit))
	settings.AddDuration(flags, &p.Timeout, "timeout", preview.DefaultTimeout,
		"time limit for the preview, up to "+preview.MaxTimeout.String())
	return cmd
}
