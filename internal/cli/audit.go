package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"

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

// Policies says what to audit against.
type Policies struct {
	// Paths is empty if the policies come from the cluster, or from the audited files.
	Paths   []string
	Options policy.Options
	// Excluded holds the kinds not to audit.
	Excluded []string
}

// Audit audits files or a cluster once.
type Audit struct {
	Policies Policies
	Compiler *policy.Compiler
	// Files is empty for an audit of the cluster, which calls Connect.
	Files   []string
	Connect func() (*kube.Client, error)
	// Namespace is for the objects in Files that have none. NamespaceGiven means that it was on the command line.
	Namespace      string
	NamespaceGiven bool

	Output           Output
	Baseline, FailOn string
	Stats            bool

	stdin    io.Reader
	printer  *printer
	progress *progress
	// problems has those that were found before evaluation began.
	problems    []finding.Problem
	constraints []*policy.Constraint
}

// Run prints the findings. It fails on a gap, or on a finding that FailOn covers and that is not in the baseline.
func (a *Audit) Run(ctx context.Context, streams Streams) error {
	if slices.Contains(a.Files, manifest.Stdin) && slices.Contains(a.Policies.Paths, manifest.Stdin) {
		return errors.New("standard input can be read only once; leave out --policies to take policies and objects from it")
	}
	if len(a.Files) == 0 && a.NamespaceGiven {
		return errors.New("--namespace places the objects of -f files; an audit of a cluster covers all namespaces")
	}
	if a.Namespace = cmp.Or(a.Namespace, "default"); len(validation.IsDNS1123Label(a.Namespace)) > 0 {
		return fmt.Errorf("--namespace is %q, which no namespace can be called", a.Namespace)
	}
	var err error
	if a.printer, err = a.Output.printer(streams.Out); err != nil {
		return err
	}
	a.printer.failOn = format.FailOn(a.FailOn)
	if a.printer.baseline, err = readBaseline(a.Baseline); err != nil {
		return err
	}
	a.stdin = streams.In
	a.progress = newProgress(streams.Err)
	run := a.auditCluster
	if len(a.Files) > 0 {
		run = a.auditFiles
	}
	coverage, err := run(ctx)
	a.progress.clear()
	problems := finding.SortProblems(slices.Concat(a.problems, coverage.Problems))
	audited := make([]finding.Constraint, len(a.constraints))
	for i, c := range a.constraints {
		audited[i] = c.Constraint
	}
	if err := a.printer.finish(format.Summary{Problems: problems, Constraints: audited}, err); err != nil {
		return err
	}
	if a.Stats {
		printStats(streams.Err, a.constraints)
	}
	if coverage.Matched == 0 && coverage.Objects > 0 && len(a.constraints) > 0 {
		problems = append(problems, finding.Note(finding.NoMatch, finding.Component("audit"), "no constraint matches any of the objects"))
	}
	summary := fmt.Sprintf("%s in %s under %s%s",
		a.printer.summary(), counted(coverage.Objects, "object"), counted(len(a.constraints), "constraint"), a.printer.baselineSummary())
	if err := conclude(streams.Err, summary, problems); err != nil || !a.printer.failed {
		return err
	}
	return errFailed
}

func (a *Audit) compile(ctx context.Context, policies *source.Snapshot) (*policy.Set, error) {
	a.progress.show("compiling policies")
	set, err := a.Compiler.Compile(ctx, policies.Documents, a.Policies.Options)
	if err != nil {
		return nil, err
	}
	a.problems = append(a.problems, policies.Problems...)
	a.constraints = set.Constraints
	return set, nil
}

func (a *Audit) policyFiles() *source.Snapshot {
	return source.FromContent(manifest.ReadPaths(a.Policies.Paths, a.stdin), a.Policies.Paths)
}

// emit prints findings and progress. total is like " of 100", or empty if the total is not known.
func (a *Audit) emit(total string) audit.Emit {
	return func(findings []finding.Finding, soFar audit.Coverage) error {
		if a.Output.streams() && len(findings) > 0 {
			a.progress.clear()
		}
		err := a.printer.print(findings)
		a.progress.show(fmt.Sprintf("audited %d%s objects: %s", soFar.Objects, total, a.printer.summary()))
		return err
	}
}

func (a *Audit) auditFiles(ctx context.Context) (audit.Coverage, error) {
	a.progress.show("reading files")
	content := manifest.ReadPaths(a.Files, a.stdin)
	a.problems = source.ReadProblems(content, a.Files)
	if len(content.Documents)+content.Lists == 0 && !finding.HasGap(a.problems) {
		a.problems = append(a.problems, finding.Gap(finding.NoObjects, finding.File(a.Files...), "there is no object here to audit"))
	}
	var policies *source.Snapshot
	if len(a.Policies.Paths) == 0 {
		policies, a.Policies.Options = source.FromAuditedFiles(content, a.Files, a.Policies.Options)
	} else {
		policies = a.policyFiles()
	}
	set, err := a.compile(ctx, policies)
	if err != nil {
		return audit.Coverage{}, err
	}
	placement := audit.NewPlacement(set, content.Documents, a.Namespace)
	documents, problems := placement.Apply(content.Documents)
	a.problems = append(a.problems, problems...)
	if a.printer.baseline != nil {
		a.printer.baseline.SetNamespaces(placement.NamespaceOf)
	}
	return audit.Files(ctx, set, documents, a.Policies.Excluded, a.emit(fmt.Sprintf(" of %d", len(content.Documents))))
}

func (a *Audit) auditCluster(ctx context.Context) (audit.Coverage, error) {
	client, err := a.Connect()
	if err != nil {
		return audit.Coverage{}, fmt.Errorf("%w; to audit files, give -f", err)
	}
	if err := client.Login(ctx); err != nil {
		return audit.Coverage{}, err
	}
	a.progress.show("asking the cluster what it serves")
	catalog, err := client.Discover(ctx)
	if err != nil {
		return audit.Coverage{}, err
	}
	var policies *source.Snapshot
	if len(a.Policies.Paths) == 0 {
		policies = source.ReadCluster(ctx, client, catalog, a.Policies.Options.GatekeeperNamespace)
	} else {
		policies = a.policyFiles()
	}
	set, err := a.compile(ctx, policies)
	if err != nil {
		return audit.Coverage{}, err
	}
	scope := audit.NewScope(set, catalog, a.Policies.Excluded)
	list := func(ctx context.Context, resource object.Resource, page func([]object.Raw) error) error {
		target := kube.Select(resource, object.Selection{})
		target.Mask = scope.Mask(resource.Kind)
		return client.List(ctx, target, page)
	}
	return audit.Cluster(ctx, set, scope, list, a.emit(""))
}
