package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/shardkeeper/shardkeeper/internal/api/format"
	"github.com/shardkeeper/shardkeeper/internal/audit"
	"github.com/shardkeeper/shardkeeper/internal/kube"
	"github.com/shardkeeper/shardkeeper/internal/manifest"
	"github.com/shardkeeper/shardkeeper/internal/model/finding"
	"github.com/shardkeeper/shardkeeper/internal/model/object"
	"github.com/shardkeeper/shardkeeper/internal/policy"
	"github.com/shardkeeper/shardkeeper/internal/policy/source"
)

// auditCommand is one audit, with its settings.
type auditCommand struct {
	policies          policyFlags
	files             pathList
	cluster           clusterFlags
	output            outputFlags
	baseline          string
	namespace, failOn string
	stats             bool

	stdin    io.Reader
	printer  *printer
	progress *progress
	// problems holds what was found wrong before the audit began.
	problems    []finding.Problem
	constraints []*policy.Constraint
}

func newAuditCommand() *cobra.Command {
	a := &auditCommand{}
	cmd := &cobra.Command{
		Use:   "audit [--policies PATH...] [-f PATH...]",
		Short: "Audit files or a cluster once",
		Long: "Audits the objects in the -f files, or without -f those of the cluster.\n\n" +
			"Exits 2 when something could not be examined, else 1 on a violation that --fail-on names and the baseline lacks, else 0.",
		Example: "  shardkeeper audit --policies policies/ -f manifests/\n" +
			"  helm template ./chart | shardkeeper audit --policies policies/ -f - -n shop --expand-workloads",
		RunE: func(cmd *cobra.Command, _ []string) error { return a.run(cmd) },
	}
	a.policies.register(cmd, "(default: those among the -f files, or the cluster's)")
	a.files = pathList{flags: cmd.Flags(), last: a.policies.paths.last}
	cmd.Flags().VarP(&a.files, "filename", "f", "a file, a folder or - with objects to audit; repeat for several")
	cmd.Flags().StringVarP(&a.namespace, "namespace", "n", "default", "the namespace of the objects in the -f files that name none")
	addFailOn(cmd.Flags(), &a.failOn, "which findings give exit code 1", format.FailOnWarn)
	a.cluster.register(cmd.Flags())
	a.output.register(cmd.Flags())
	cmd.Flags().StringVar(&a.baseline, "baseline", "", "a `file` from an earlier audit with -o json or jsonl; only findings that it lacks fail this one")
	cmd.Flags().BoolVar(&a.stats, "stats", false, "also print what each constraint cost, what it reads, and why a shortcut did not apply")
	return cmd
}

func (a *auditCommand) run(cmd *cobra.Command) error {
	if slices.Contains(a.files.paths, manifest.Stdin) && slices.Contains(a.policies.paths.paths, manifest.Stdin) {
		return errors.New("standard input can be read only once; leave out --policies to take policies and objects from it")
	}
	if len(a.files.paths) == 0 && cmd.Flags().Changed("namespace") {
		return errors.New("--namespace places the objects of -f files; an audit of a cluster covers all namespaces")
	}
	if a.namespace = cmp.Or(a.namespace, "default"); len(validation.IsDNS1123Label(a.namespace)) > 0 {
		return fmt.Errorf("--namespace is %q, which no namespace can be called", a.namespace)
	}
	var err error
	if a.printer, err = a.output.printer(cmd.OutOrStdout()); err != nil {
		return err
	}
	a.printer.failOn = format.FailOn(a.failOn)
	if a.printer.baseline, err = readBaseline(a.baseline); err != nil {
		return err
	}
	a.stdin, a.progress = cmd.InOrStdin(), newProgress(cmd.ErrOrStderr())
	run := a.auditCluster
	if len(a.files.paths) > 0 {
		run = a.auditFiles
	}
	coverage, err := run(cmd.Context())
	a.progress.clear()
	problems := finding.SortProblems(slices.Concat(a.problems, coverage.Problems))
	audited := make([]finding.Constraint, len(a.constraints))
	for i, c := range a.constraints {
		audited[i] = c.Constraint
	}
	if err := a.printer.finish(format.Summary{Problems: problems, Constraints: audited}, err); err != nil {
		return err
	}

	if a.stats {
		printStats(cmd.ErrOrStderr(), a.constraints)
	}
	printProblems(cmd.ErrOrStderr(), problems)
	if coverage.Matched == 0 && coverage.Objects > 0 && len(a.constraints) > 0 {
		printProblems(cmd.ErrOrStderr(), []finding.Problem{finding.Note(finding.NoMatch, finding.Component("audit"), "no constraint matches any of the objects")})
	}
	fmt.Fprintf(cmd.ErrOrStderr(), "%s in %s under %s%s; %s\n",
		a.printer.summary(), counted(coverage.Objects, "object"), counted(len(a.constraints), "constraint"), a.printer.sinceBaseline(), completeness(problems))
	switch {
	case finding.HasGap(problems):
		return errUnknown
	case a.printer.denied:
		return errDenied
	}
	return nil
}

func (a *auditCommand) compile(ctx context.Context, policies *source.Snapshot) (*policy.Set, error) {
	a.progress.show("compiling policies")
	set, err := new(policy.Compiler).Compile(ctx, policies.Documents, a.policies.options)
	if err != nil {
		return nil, err
	}
	a.problems, a.constraints = append(a.problems, policies.Problems...), set.Constraints
	return set, nil
}

func (a *auditCommand) policyFiles() *source.Snapshot {
	return source.FromContent(manifest.ReadPaths(a.policies.paths.paths, a.stdin), a.policies.paths.paths)
}

// emit prints findings, and progress toward a total if that is known.
func (a *auditCommand) emit(total string) audit.Emit {
	return func(findings []finding.Finding, soFar audit.Coverage) error {
		if a.output.streams() && len(findings) > 0 {
			a.progress.clear()
		}
		err := a.printer.print(findings)
		a.progress.show(fmt.Sprintf("audited %d%s objects: %s", soFar.Objects, total, a.printer.summary()))
		return err
	}
}

func (a *auditCommand) auditFiles(ctx context.Context) (audit.Coverage, error) {
	a.progress.show("reading files")
	content := manifest.ReadPaths(a.files.paths, a.stdin)
	a.problems = source.ReadProblems(content, a.files.paths)
	if len(content.Documents)+content.Lists == 0 && !finding.HasGap(a.problems) {
		a.problems = append(a.problems, finding.Gap(finding.NoObjects, finding.File(a.files.paths...), "there is no object here to audit"))
	}
	var policies *source.Snapshot
	if len(a.policies.paths.paths) == 0 {
		policies = source.FromAudited(content, a.files.paths)
		// Any Config among the audited objects could otherwise exclude them all.
		a.policies.options.GatekeeperNamespace = cmp.Or(a.policies.options.GatekeeperNamespace, policy.DefaultNamespace)
	} else {
		policies = a.policyFiles()
	}
	set, err := a.compile(ctx, policies)
	if err != nil {
		return audit.Coverage{}, err
	}
	placement := audit.NewPlacement(set, content.Documents, a.namespace)
	documents, problems := placement.Apply(content.Documents)
	if a.problems = append(a.problems, problems...); a.printer.baseline != nil {
		a.printer.baseline.SetNamespaces(placement.NamespaceOf)
	}
	return audit.Files(ctx, set, documents, a.policies.excluded, a.emit(fmt.Sprintf(" of %d", len(content.Documents))))
}

func (a *auditCommand) auditCluster(ctx context.Context) (audit.Coverage, error) {
	client, err := a.cluster.connect()
	if err != nil {
		return audit.Coverage{}, fmt.Errorf("%w; to audit files, give -f", err)
	}
	a.progress.show("asking the cluster what it serves")
	catalog, err := client.Discover(ctx)
	if err != nil {
		return audit.Coverage{}, err
	}
	var policies *source.Snapshot
	if len(a.policies.paths.paths) == 0 {
		policies = source.ReadCluster(ctx, client, catalog, a.policies.options.GatekeeperNamespace)
	} else {
		policies = a.policyFiles()
	}
	set, err := a.compile(ctx, policies)
	if err != nil {
		return audit.Coverage{}, err
	}
	scope := audit.NewScope(set, catalog, a.policies.excluded)
	list := func(ctx context.Context, resource object.Resource, page func([]object.Raw) error) error {
		target := kube.Select(resource, object.Selection{})
		target.Mask = scope.Mask(resource.Kind)
		return client.List(ctx, target, page)
	}
	return audit.Cluster(ctx, set, scope, list, a.emit(""))
}
