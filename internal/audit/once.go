package audit

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/shardkeeper/shardkeeper/internal/manifest"
	"github.com/shardkeeper/shardkeeper/internal/model/finding"
	"github.com/shardkeeper/shardkeeper/internal/model/object"
	"github.com/shardkeeper/shardkeeper/internal/policy"
)

// filePage is how many objects from files are judged between reports of progress.
const filePage = 200

// Coverage says what one audit examined, and what it could not.
type Coverage struct {
	// Objects counts what was read, and Matched what some constraint evaluated.
	Objects, Matched int
	Problems         []finding.Problem
}

// Emit receives the findings of some objects, and the coverage so far.
type Emit func(findings []finding.Finding, soFar Coverage) error

// Lister calls page with every object of a resource, some at a time. It may leave out
// what the Scope's outline does.
type Lister func(ctx context.Context, resource object.Resource, page func([]object.Raw) error) error

// auditor is one audit under way.
type auditor struct {
	Coverage
	set       *policy.Set
	data      ReferenceData
	emit      Emit
	semaphore semaphore
	// sources holds the places of objects from files.
	sources map[*unstructured.Unstructured]finding.Source
}

// Files audits objects that are their own Namespaces and inventory.
func Files(ctx context.Context, set *policy.Set, documents []manifest.Document, excluded Exclusions, emit Emit) (Coverage, error) {
	objects := manifest.Content{Documents: documents}.Objects()
	constraints := set.Usable()
	resources := map[object.Resource]bool{}
	for _, o := range objects {
		resources[resourceOf(o)] = true
	}
	p := auditor{Coverage: Coverage{Problems: slices.Clone(set.Problems)}, set: set, data: NewReferenceData(objects, constraints, slices.Collect(maps.Keys(resources))), emit: emit, semaphore: newSemaphore()}
	p.sources = make(map[*unstructured.Unstructured]finding.Source, len(documents))
	for _, document := range documents {
		if document.Origin != manifest.StdinName {
			p.sources[document.Object] = finding.Source{File: document.Origin, Line: document.Line}
		} else if document.Template != "" {
			// The lines of what Helm has rendered are not the template's.
			p.sources[document.Object] = finding.Source{File: document.Template, Line: 1}
		}
	}
	skipped := map[string]bool{}
	objects = slices.DeleteFunc(slices.Clone(objects), func(o *unstructured.Unstructured) bool {
		if excluded.Contains(object.GuessResource(object.Kind(o.GroupVersionKind()))) {
			skipped[o.GetKind()] = true
			return true
		}
		return false
	})
	for kind := range skipped {
		p.Problems = append(p.Problems, finding.Note(finding.Excluded, finding.Kind("", kind), "not audited, because --exclude-kinds names it"))
	}
	for _, c := range constraints {
		p.checkNamespaces(c, objects)
	}
	p.Problems = slices.Concat(p.Problems, unexaminedTemplates(constraints, objects), unmatchedInFiles(constraints, slices.Collect(maps.Keys(resources))))
	for page := range slices.Chunk(objects, filePage) {
		err := p.evaluatePage(ctx, constraints, len(page), func(i int) (*unstructured.Unstructured, error) { return page[i], nil })
		if err != nil {
			return p.Coverage, err
		}
	}
	p.Problems = finding.SortProblems(p.Problems)
	return p.Coverage, nil
}

// checkNamespaces says so when a constraint has to do without a Namespace that it reads.
func (a *auditor) checkNamespaces(c *policy.Constraint, objects []*unstructured.Unstructured) {
	if !c.Needs.Namespace {
		return
	}
	var problem finding.Problem
	for _, o := range objects {
		kind, name := o.GroupVersionKind().GroupKind(), o.GetNamespace()
		if name == "" || a.data.namespaces[name] != nil || !c.Covers(resourceOf(o)) || a.set.AuditExcluded.MatchNamespaceOf(kind, object.Key{Namespace: name}) {
			continue
		}
		next := finding.Note(finding.NamespaceMissing, c.Subject(), "it reads Namespace objects, and the files lack some, such as %s", name)
		if c.Needs.MentionsNamespace || c.NeedsNamespaceToMatch(policy.NewReview(o)) {
			next.Severity = finding.SeverityGap
			problem = next
			break
		}
		problem = cmp.Or(problem, next)
	}
	if problem != (finding.Problem{}) {
		a.Problems = append(a.Problems, problem)
	}
}

// Cluster audits what list returns. A kind that cannot be listed is a gap, and so
// is each constraint that reads it.
func Cluster(ctx context.Context, set *policy.Set, scope Scope, list Lister, emit Emit) (Coverage, error) {
	p := auditor{Coverage: Coverage{Problems: slices.Clone(scope.Problems)}, set: set, emit: emit, semaphore: newSemaphore()}
	inputs, err := p.loadReferenceData(ctx, scope, list)
	if err != nil {
		return p.Coverage, err
	}
	for _, resource := range scope.Audited {
		constraints := p.constraintsFor(resource, scope, inputs)
		var failed error
		judge := func(page []object.Raw) error {
			if failed = p.addLateNamespaces(ctx, page, inputs, list); failed == nil {
				failed = p.evaluatePage(ctx, constraints, len(page), func(i int) (*unstructured.Unstructured, error) { return decode(resource.Kind, page[i]) })
			}
			return failed
		}
		if objects, loaded := inputs[resource.Kind]; loaded {
			err = judge(objects)
		} else {
			err = list(ctx, resource, judge)
		}
		if fatal := errors.Join(failed, ctx.Err()); fatal != nil {
			return p.Coverage, fatal
		} else if err != nil {
			p.Problems = append(p.Problems, finding.Gap(finding.ReadFailed, resource.Subject(), "%v", err))
		}
	}
	p.Problems = finding.SortProblems(p.Problems)
	return p.Coverage, nil
}

// loadReferenceData returns the objects of each input that could be listed.
func (a *auditor) loadReferenceData(ctx context.Context, scope Scope, list Lister) (map[object.Kind][]object.Raw, error) {
	resources := scope.Inventory
	if scope.NeedsNamespaces() && !slices.Contains(resources, object.Namespaces()) {
		resources = append(slices.Clip(resources), object.Namespaces())
	}
	inputs, read := map[object.Kind][]object.Raw{}, InventoryMasks(a.set.Constraints, scope.Audited, scope.Inventory)
	for _, resource := range resources {
		objects, err := listAll(ctx, list, resource)
		if err != nil {
			a.Problems = append(a.Problems, finding.Gap(finding.ReadFailed, resource.Subject(), "%v", err))
			continue
		}
		inputs[resource.Kind] = objects
		if slices.Contains(scope.Inventory, resource) {
			if a.data, _, err = a.data.WithInventory(resource, read[resource], objects, a.set.SyncExcluded); err != nil {
				return nil, err
			}
		}
	}
	var err error
	a.data, err = a.data.WithIndexes(a.set.Constraints, scope.Audited).WithNamespaces(inputs[object.NamespaceKind()])
	return inputs, err
}

// addLateNamespaces looks again for Namespaces that were created during the audit.
func (a *auditor) addLateNamespaces(ctx context.Context, page []object.Raw, inputs map[object.Kind][]object.Raw, list Lister) error {
	isUnknown := func(raw object.Raw) bool {
		_, known := a.data.namespaces[raw.Namespace]
		return raw.Namespace != "" && !known
	}
	if _, followed := inputs[object.NamespaceKind()]; !followed || !slices.ContainsFunc(page, isUnknown) {
		return nil
	}
	namespaces, err := listAll(ctx, list, object.Namespaces())
	if err != nil {
		return err
	}
	if a.data, err = a.data.WithNamespaces(namespaces); err != nil {
		return err
	}
	for _, raw := range page {
		if isUnknown(raw) {
			a.data.namespaces[raw.Namespace] = nil // gone for good, so it is not looked for again
		}
	}
	return nil
}

func listAll(ctx context.Context, list Lister, resource object.Resource) (objects []object.Raw, err error) {
	err = list(ctx, resource, func(page []object.Raw) error {
		objects = append(objects, page...)
		return nil
	})
	return objects, err
}

func (a *auditor) constraintsFor(resource object.Resource, scope Scope, inputs map[object.Kind][]object.Raw) []*policy.Constraint {
	return slices.DeleteFunc(slices.Clone(a.set.Constraints), func(c *policy.Constraint) bool {
		if scope.Inputs[c.Key].Blocked || !c.Covers(resource) {
			return true
		}
		for _, kind := range scope.Inputs[c.Key].Kinds(resource.Namespaced) {
			if _, loaded := inputs[kind]; !loaded {
				a.Problems = append(a.Problems, finding.Gap(finding.NotEvaluated, c.Subject(), "not evaluated: it reads %s, which cannot be listed", kind))
				return true
			}
		}
		return false
	})
}

func (a *auditor) evaluatePage(ctx context.Context, constraints []*policy.Constraint, n int, get func(i int) (*unstructured.Unstructured, error)) error {
	if n == 0 {
		return nil
	}
	findings, matched, errs := make([][]finding.Finding, n), make([]bool, n), make([]error, n)
	_, err := a.semaphore.forEach(ctx, n, 0, func(ctx context.Context, i int) {
		var o *unstructured.Unstructured
		if o, errs[i] = get(i); errs[i] == nil {
			findings[i], matched[i] = a.evaluate(ctx, constraints, o)
		}
	})
	if err := errors.Join(append(errs, err)...); err != nil {
		return err
	}
	a.Objects += n
	a.Matched += len(slices.DeleteFunc(matched, func(matched bool) bool { return !matched }))
	return a.emit(slices.Concat(findings...), a.Coverage)
}

func (a *auditor) evaluate(ctx context.Context, constraints []*policy.Constraint, o *unstructured.Unstructured) (findings []finding.Finding, matched bool) {
	kind, key := o.GroupVersionKind(), object.Key{Namespace: o.GetNamespace(), Name: o.GetName()}
	if a.set.AuditExcluded.MatchNamespaceOf(kind.GroupKind(), key) {
		return nil, false
	}
	subject := finding.Object{Group: kind.Group, Version: kind.Version, Kind: kind.Kind, Namespace: key.Namespace, Name: key.Name}
	review := a.data.Attach(policy.NewReview(o))
	for _, c := range constraints {
		verdict := c.Evaluate(ctx, review)
		matched = matched || verdict.Matched
		for _, result := range verdict.Results {
			findings = append(findings, finding.Finding{Constraint: c.Constraint, Object: subject, Result: result, Source: a.sources[o]})
		}
	}
	return findings, matched
}
