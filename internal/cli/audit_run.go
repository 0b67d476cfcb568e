package cli

import (
	"cmp"
	"context"
	"encoding/json"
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
	"github.com/shardkeeper/shardkeeper/internal/policy/engine"
	"github.com/shardkeeper/shardkeeper/internal/policy/lint"
	"github.com/shardkeeper/shardkeeper/internal/policy/source"
	"github.com/shardkeeper/shardkeeper/internal/policy/triage"
)

// Policies says what to audit against.
type Policies struct {
	// Paths is empty if the policies come from the cluster, or from the audited files.
	Paths   []string
	Options policy.Options
	// Excluded holds the kinds not to audit.
	Excluded []string
}

// Target is the files or the cluster that a command audits once.
type Target struct {
	Compiler *policy.Compiler
	// Files is empty for an audit of the cluster, which calls Connect.
	Files   []string
	Connect func() (*kube.Client, error)
	// Namespace is for the objects in Files that have none. NamespaceGiven means that it was on the command line.
	Namespace      string
	NamespaceGiven bool
}

// auditRun is one audit of a Target. Its caller must set emit.
type auditRun struct {
	Target
	policies Policies
	stdin    io.Reader
	progress *progress
	emit     audit.Emit
	// given, if it is set, holds the policies, and none are read.
	given *source.Snapshot
	// baseline, if it is set, learns where the objects in the files are placed.
	baseline *format.Baseline
	// onNamespace, if it is set, gets each namespace that the audit reads or finds objects in, perhaps several times.
	onNamespace func(object.Raw)

	// total is like " of 100", or empty if the number of objects is not known.
	total string
	// problems has those that were found before evaluation began.
	problems    []finding.Problem
	constraints []*policy.Constraint
	rules       triage.Rules
}

func (t Target) newRun(streams Streams, policies Policies) (*auditRun, error) {
	if slices.Contains(t.Files, manifest.Stdin) && slices.Contains(policies.Paths, manifest.Stdin) {
		return nil, errors.New("standard input can be read only once; leave out --policies to take policies and objects from it")
	}
	if len(t.Files) == 0 && t.NamespaceGiven {
		return nil, errors.New("--namespace places the objects of -f files; an audit of a cluster covers all namespaces")
	}
	if t.Namespace = cmp.Or(t.Namespace, "default"); len(validation.IsDNS1123Label(t.Namespace)) > 0 {
		return nil, fmt.Errorf("--namespace is %q, which no namespace can be called", t.Namespace)
	}
	return &auditRun{Target: t, policies: policies, stdin: streams.In, progress: newProgress(streams.Err)}, nil
}

// audit returns the coverage so far even with an error.
func (r *auditRun) audit(ctx context.Context) (audit.Coverage, error) {
	defer r.progress.clear()
	run := r.auditCluster
	if len(r.Files) > 0 {
		run = r.auditFiles
	}
	coverage, err := run(ctx)
	coverage.Problems = finding.SortProblems(slices.Concat(r.problems, coverage.Problems))
	return coverage, err
}

// readPolicies reads the policy files if there are any, and otherwise calls inTarget.
func (r *auditRun) readPolicies(inTarget func() *source.Snapshot) *source.Snapshot {
	if r.given != nil {
		return r.given
	} else if paths := r.policies.Paths; len(paths) > 0 {
		return source.FromContent(manifest.ReadPaths(paths, r.stdin), paths, r.policies.Options)
	}
	return inTarget()
}

// readClusterPolicies is readPolicies for an audit of a cluster, whose Exemptions count beside policy files too.
func (r *auditRun) readClusterPolicies(ctx context.Context, client *kube.Client, catalog object.Catalog) *source.Snapshot {
	policies := r.readPolicies(func() *source.Snapshot { return source.ReadCluster(ctx, client, catalog, r.policies.Options) })
	if r.given == nil && len(r.policies.Paths) > 0 {
		return policies.WithClusterExemptions(ctx, client, catalog)
	}
	return policies
}

func (r *auditRun) compile(
	ctx context.Context, environment engine.Environment, schemas lint.SchemaSource, policies *source.Snapshot,
) (*policy.Set, error) {
	r.progress.show("compiling policies")
	set, err := r.Compiler.Compile(ctx, policies.Documents, r.policies.Options.In(environment, policies.Documents))
	if err != nil {
		return nil, err
	}
	set.Lint(schemas)
	r.problems = append(r.problems, policies.Problems...)
	r.constraints, r.rules = set.Constraints, set.Triage
	return set, nil
}

// loadFiles compiles the policies, and returns the objects in the files with their namespaces set.
func (r *auditRun) loadFiles(ctx context.Context) (*policy.Set, []manifest.Document, error) {
	content := r.readFiles()
	policies := r.readPolicies(func() (policies *source.Snapshot) {
		policies, r.policies.Options = source.FromAuditedFiles(content, r.Files, r.policies.Options)
		return policies
	})
	if len(r.policies.Paths) > 0 {
		r.problems = append(r.problems, policies.UnusedExemptions(content.Documents)...)
	}
	set, err := r.compile(ctx, audit.FileEnvironment(content.Documents), lint.SchemasAmong(content.Objects()), policies)
	if err != nil {
		return nil, nil, err
	}
	placement := audit.NewPlacement(set, content.Documents, r.Namespace)
	documents, problems := placement.Apply(content.Documents)
	r.problems = append(r.problems, problems...)
	if r.baseline != nil {
		r.baseline.SetNamespaces(placement.NamespaceOf)
	}
	return set, documents, nil
}

func (r *auditRun) auditFiles(ctx context.Context) (audit.Coverage, error) {
	set, documents, err := r.loadFiles(ctx)
	if err != nil {
		return audit.Coverage{}, err
	}
	if r.onNamespace != nil {
		r.reportNamespaces(documents)
	}
	r.total = fmt.Sprintf(" of %d", len(documents))
	return audit.Files(ctx, set, documents, r.policies.Excluded, r.emit)
}

func (r *auditRun) readFiles() manifest.Content {
	r.progress.show("reading files")
	content := manifest.ReadApplied(r.Files, r.stdin)
	r.problems = source.ReadProblems(content, r.Files)
	if len(content.Documents)+content.Lists == 0 && !finding.HasGap(r.problems) {
		r.problems = append(r.problems, finding.Gap(finding.NoObjects, finding.File(r.Files...), "there is no object here to audit"))
	}
	return content
}

func (r *auditRun) reportNamespaces(documents []manifest.Document) {
	for _, d := range documents {
		if object.Kind(d.Object.GroupVersionKind()) == object.NamespaceKind() {
			body, _ := json.Marshal(d.Object)
			r.onNamespace(object.Raw{Key: object.Key{Name: d.Object.GetName()}, Body: body})
		} else if name := d.Object.GetNamespace(); name != "" {
			r.onNamespace(object.Raw{Key: object.Key{Name: name}})
		}
	}
}

func (r *auditRun) discover(ctx context.Context, client *kube.Client) (object.Catalog, error) {
	if err := client.Login(ctx); err != nil {
		return object.Catalog{}, err
	}
	r.progress.show("asking the cluster what it serves")
	return client.Discover(ctx)
}

// loadCluster connects, asks the cluster what it serves, and compiles the policies.
func (r *auditRun) loadCluster(ctx context.Context) (client *kube.Client, catalog object.Catalog, set *policy.Set, err error) {
	if client, err = r.Connect(); err != nil {
		return nil, catalog, nil, fmt.Errorf("%w; to audit files, give -f", err)
	}
	if catalog, err = r.discover(ctx, client); err != nil {
		return nil, catalog, nil, err
	}
	set, err = r.compile(ctx, engine.EnvironmentOf(catalog), source.ClusterSchemas(ctx, client),
		r.readClusterPolicies(ctx, client, catalog))
	return client, catalog, set, err
}

func (r *auditRun) auditCluster(ctx context.Context) (audit.Coverage, error) {
	client, catalog, set, err := r.loadCluster(ctx)
	if err != nil {
		return audit.Coverage{}, err
	}
	scope := audit.NewScope(set, catalog, r.policies.Excluded)
	list := func(ctx context.Context, resource object.Resource, page func([]object.Raw) error) error {
		target := kube.Select(resource, object.Selection{})
		target.Mask = scope.Mask(resource.Kind)
		return client.List(ctx, target, func(objects []object.Raw) error {
			for i := 0; r.onNamespace != nil && resource.Kind == object.NamespaceKind() && i < len(objects); i++ {
				r.onNamespace(objects[i])
			}
			return page(objects)
		})
	}
	return audit.Cluster(ctx, set, scope, list, r.emit)
}
