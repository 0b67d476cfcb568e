package cli

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/labels"

	"github.com/shardkeeper/shardkeeper/internal/audit"
	"github.com/shardkeeper/shardkeeper/internal/kube"
	"github.com/shardkeeper/shardkeeper/internal/model/finding"
	"github.com/shardkeeper/shardkeeper/internal/model/object"
	"github.com/shardkeeper/shardkeeper/internal/policy"
)

const excludedByFlag = "--exclude-kinds names its kind"

// Explain says what each constraint makes of one object, in files or in a cluster.
type Explain struct {
	// Target.Namespace is empty unless the user has given one.
	Target
	// ContextNamespace returns the one to use in a cluster otherwise.
	ContextNamespace func() string
	Policies         Policies
	// Constraints holds names, kinds or KIND/NAME. It is empty for all.
	Constraints []string

	Format string
	Gate   Gate
}

// Run takes KIND/NAME. As an audit does, it fails on a gap, or on a finding that fails the Gate.
func (e *Explain) Run(ctx context.Context, streams Streams, args []string) error {
	name, err := parseObjectName(args)
	if err != nil {
		return err
	}
	run, err := e.newRun(streams, e.Policies)
	if err != nil {
		return err
	}
	explain := e.inCluster
	if len(e.Files) > 0 {
		explain = e.inFiles
	}
	explanation, err := explain(ctx, run, name)
	if run.progress.clear(); err != nil {
		// A file that could not be read may be why the object is not found.
		printProblems(streams.Err, slices.DeleteFunc(run.problems, func(p finding.Problem) bool { return !p.IsGap() }))
		return err
	}
	explanation.Coverage = finding.CoverageOf(slices.Concat(run.problems, explanation.Problems))
	if e.Format == Table {
		printExplanation(streams.Out, explanation)
	} else if err := encodeOutput(streams.Out, e.Format, explanation); err != nil {
		return err
	}
	if err := conclude(streams.Err, summaryOf(explanation), explanation.Problems); err != nil {
		return err
	}
	for _, explained := range explanation.Constraints {
		if slices.ContainsFunc(explained.Findings, e.Gate.parsed().Fails) {
			return errFailed
		}
	}
	return nil
}

func (e *Explain) inFiles(ctx context.Context, run *auditRun, name objectName) (audit.Explanation, error) {
	set, documents, err := run.loadFiles(ctx)
	if err != nil {
		return audit.Explanation{}, err
	}
	q, err := e.question(set)
	if err != nil {
		return audit.Explanation{}, err
	}
	if q.Object, err = name.findIn(documents, run.Namespace, e.Namespace != ""); err != nil {
		return audit.Explanation{}, err
	}
	if audit.Exclusions(e.Policies.Excluded).Contains(object.GuessResource(object.Kind(q.Object.GroupVersionKind()))) {
		q.Skipped = excludedByFlag
	}
	return audit.ExplainInFiles(ctx, q, documents)
}

func (e *Explain) inCluster(ctx context.Context, run *auditRun, name objectName) (none audit.Explanation, _ error) {
	client, catalog, set, err := run.loadCluster(ctx)
	if err != nil {
		return none, err
	}
	q, err := e.question(set)
	if err != nil {
		return none, err
	}
	resource, err := name.resolve(client, catalog)
	if err != nil {
		return none, err
	}
	if q.Object, err = name.fetch(ctx, client, resource, cmp.Or(e.Namespace, e.ContextNamespace())); err != nil {
		return none, err
	}
	// The selector is our own, and so parses.
	audited, _ := labels.Parse(kube.Select(resource, object.Selection{}).LabelSelector)
	if audit.Exclusions(e.Policies.Excluded).Contains(resource) {
		q.Skipped = excludedByFlag
	} else if !audited.Matches(labels.Set(q.Object.GetLabels())) {
		q.Skipped = "Shardkeeper does not audit the Events and Reports that it has created"
	}
	scope := audit.NewScope(set, catalog, e.Policies.Excluded)
	return audit.ExplainInCluster(ctx, q, resource, catalog, scope, readerOf(client, scope))
}

func readerOf(client *kube.Client, scope audit.Scope) audit.Reader {
	return func(ctx context.Context, resource object.Resource, key object.Key) (objects []object.Raw, err error) {
		if key.Name != "" {
			raw, err := client.Fetch(ctx, resource, key)
			return []object.Raw{raw}, err
		}
		target := kube.Select(resource, object.Selection{Namespace: key.Namespace})
		target.Mask = scope.Mask(resource.Kind)
		err = client.List(ctx, target, func(page []object.Raw) error {
			objects = append(objects, page...)
			return nil
		})
		return objects, err
	}
}

// question applies --constraint.
func (e *Explain) question(set *policy.Set) (audit.Question, error) {
	q := audit.Question{Set: set, Constraints: slices.Clone(set.Constraints)}
	for _, name := range e.Constraints {
		if !slices.ContainsFunc(set.Constraints, func(c *policy.Constraint) bool { return c.HasName(name) }) {
			return q, fmt.Errorf("--constraint: none that is evaluated is called %s; leave the flag out to see them all", name)
		}
	}
	if len(e.Constraints) > 0 {
		q.Constraints = slices.DeleteFunc(q.Constraints,
			func(c *policy.Constraint) bool { return !slices.ContainsFunc(e.Constraints, c.HasName) })
	}
	return q, nil
}

// summaryOf is like "3 constraints: 1 fail, 2 no match".
func summaryOf(e audit.Explanation) string {
	counts := map[audit.Verdict]int{}
	for _, explained := range e.Constraints {
		counts[explained.Verdict]++
	}
	var parts []string
	for _, verdict := range audit.Verdicts() {
		if counts[verdict] > 0 {
			parts = append(parts, fmt.Sprintf("%d %s", counts[verdict], verdictText(verdict)))
		}
	}
	return strings.TrimSuffix(counted(len(e.Constraints), "constraint")+": "+strings.Join(parts, ", "), ": ")
}
