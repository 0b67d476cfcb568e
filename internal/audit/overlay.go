package audit

import (
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/shardkeeper/shardkeeper/internal/manifest"
	"github.com/shardkeeper/shardkeeper/internal/model/fieldmask"
	"github.com/shardkeeper/shardkeeper/internal/model/finding"
	"github.com/shardkeeper/shardkeeper/internal/model/object"
	"github.com/shardkeeper/shardkeeper/internal/policy/triage"
)

// maxNamespaceLists is the most namespaces that are listed one by one. Beyond that, one list of the whole kind is cheaper.
const maxNamespaceLists = 20

// FileObject is an object from a file, at one version of its kind.
type FileObject struct {
	Document manifest.Document
	// Before is the cluster's object, which is Deleted if there is none. After is that object with the file applied.
	// They have the same digest if the file changes nothing.
	Before, After object.Raw
}

func (o FileObject) changes() bool { return o.Before.Digest != o.After.Digest }

// Overlay is a cluster with files laid over it.
type Overlay struct {
	Before, After Version
	// Catalog includes the kinds that the files define.
	Catalog  object.Catalog
	Excluded Exclusions
	// Documents holds all objects in the files, and Policies the policy objects among them that are new or changed.
	Documents, Policies []manifest.Document
	// Files holds the files' objects of each resource that either Version reads, in the order of the files.
	Files map[object.Resource][]FileObject
	// List lists the cluster's objects in a namespace, or in all if that is empty. It may prune them to mask, unless that is nil.
	List func(ctx context.Context, resource object.Resource, namespace string, mask *fieldmask.Mask, page func([]object.Raw) error) error
}

// overlayRun is one comparison of an Overlay with its cluster.
type overlayRun struct {
	Overlay
	Coverage
	reach      reach
	sides      [2]Side
	comparison *Comparison
	// inputs holds the cluster's objects of each kind that is in either side's reference data, or why they cannot be listed.
	inputs map[object.Resource]listed
	// inFiles indexes Files.
	inFiles map[object.Resource]map[object.Key]FileObject
	causes  []inputChange
	emit    Emit
}

type listed struct {
	objects []object.Raw
	err     error
}

// Compare emits the findings that the files would add, fix or exempt, and returns the constraints that it has compared.
// It reads only the objects whose findings can differ.
func (o Overlay) Compare(ctx context.Context, emit Emit) (Coverage, []finding.Constraint, error) {
	r := &overlayRun{
		Overlay: o, reach: o.reach(), emit: emit,
		inputs: map[object.Resource]listed{}, inFiles: map[object.Resource]map[object.Key]FileObject{},
	}
	for resource, objects := range o.Files {
		r.inFiles[resource] = map[object.Key]FileObject{}
		for _, file := range objects {
			r.inFiles[resource][file.After.Key] = file
		}
	}
	r.Problems = slices.Concat(r.policyProblems(), changeNote("", r.Policies),
		changeNote(" of the objects that policies read", r.changedInputs()))
	err := r.load(ctx)
	for _, resource := range o.Catalog.Resources {
		if err == nil && slices.ContainsFunc(r.sides[:], func(s Side) bool { return slices.Contains(s.scope.Audited, resource) }) {
			err = r.compareResource(ctx, resource)
		}
	}
	if err == nil {
		r.Problems = slices.Concat(r.Problems, r.comparison.Problems(), r.fileProblems())
	}
	r.Problems = finding.SortProblems(r.Problems)
	return r.Coverage, r.reach.compared, err
}

// fileProblems returns those that an audit of the files would give for missing Namespaces and unexpanded workloads.
func (r *overlayRun) fileProblems() []finding.Problem {
	var changed []*unstructured.Unstructured
	for resource, objects := range r.Files {
		for _, file := range objects {
			if decoded, err := file.After.Decode(); err == nil && file.changes() && resource.Preferred && !r.Excluded.Contains(resource) {
				changed = append(changed, decoded)
			}
		}
	}
	problems := unexaminedTemplates(r.After.Set.Usable(), manifest.Content{Documents: r.Documents}.Objects())
	after := r.comparison.sides[1]
	if _, loaded := after.inputs[object.NamespaceKind()]; loaded {
		problems = append(problems, after.missingNamespaces(after.set.Constraints, changed)...)
	}
	return problems
}

// load reads the Namespaces, the inventory and the lookups once, and gives each side its version of the files' objects.
func (r *overlayRun) load(ctx context.Context) error {
	for i, v := range []Version{r.Before, r.After} {
		names := slices.DeleteFunc(slices.Clone(r.reach.compared), func(name finding.Constraint) bool { return !v.CanEvaluate(name) })
		r.sides[i] = NewSide(v.Only(names), v.ScopeOf(names, r.Catalog, r.Excluded))
	}
	r.comparison = &Comparison{}
	for i, side := range r.sides {
		list := func(ctx context.Context, resource object.Resource, page func([]object.Raw) error) error {
			live := r.input(ctx, resource)
			if live.err != nil {
				return live.err
			}
			others := slices.DeleteFunc(slices.Clone(live.objects), func(raw object.Raw) bool { return r.isChanged(resource, raw.Key) })
			return page(append(others, r.changed(resource)[i]...))
		}
		r.comparison.sides[i] = newClusterAuditor(side.set, side.scope, list)
		r.comparison.sides[i].needsNamespaces = r.Before.Set.Triage.NeedsNamespaces()
		if len(r.reach.compared) == 0 {
			continue
		}
		if err := r.comparison.sides[i].loadReferenceData(ctx, nil); err != nil {
			return err
		}
	}
	return r.findInputChanges()
}

func (r *overlayRun) input(ctx context.Context, resource object.Resource) listed {
	live, found := r.inputs[resource]
	if !found {
		live.objects, live.err = r.lister("").all(ctx, resource)
		r.inputs[resource] = live
	}
	return live
}

func (r *overlayRun) lister(namespace string) Lister {
	return func(ctx context.Context, resource object.Resource, page func([]object.Raw) error) error {
		return r.List(ctx, resource, namespace, MaskOf(resource.Kind, r.sides[:]...), page)
	}
}

func (r *overlayRun) isChanged(resource object.Resource, key object.Key) bool {
	return r.inFiles[resource][key].changes()
}

// changed returns the objects that the files change, before and after.
func (r *overlayRun) changed(resource object.Resource) (pages [2][]object.Raw) {
	for _, file := range r.Files[resource] {
		if file.changes() && !file.Before.Deleted() {
			pages[0] = append(pages[0], file.Before)
		}
		if file.changes() {
			pages[1] = append(pages[1], file.After)
		}
	}
	return pages
}

// compareResource compares the objects that the files change, and then the cluster's other objects that they can affect.
func (r *overlayRun) compareResource(ctx context.Context, resource object.Resource) error {
	if err := r.comparePage(ctx, resource, r.changed(resource), r.reach.compared); err != nil {
		return err
	}
	everywhere := r.covering(r.reach.everywhere, resource)
	inNamespaces := r.covering(slices.Concat(r.reach.everywhere, r.reach.inNamespaces), resource)
	namespaces := []string{""}
	if len(everywhere) == 0 && (len(inNamespaces) == 0 || !resource.Namespaced) {
		return nil
	} else if len(everywhere) == 0 && len(r.reach.namespaces) <= maxNamespaceLists {
		namespaces = slices.Sorted(maps.Keys(r.reach.namespaces))
	}
	// A failure to evaluate or emit ends the audit, while a failure to list is only a gap.
	var fatal, listErr error
	onPage := func(page []object.Raw) error {
		var inside, outside []object.Raw
		for _, raw := range page {
			switch {
			case r.isChanged(resource, raw.Key):
			case r.reach.namespaces[raw.Namespace]:
				inside = append(inside, raw)
			case len(everywhere) > 0:
				outside = append(outside, raw)
			}
		}
		fatal = errors.Join(r.comparePage(ctx, resource, [2][]object.Raw{inside, inside}, inNamespaces),
			r.comparePage(ctx, resource, [2][]object.Raw{outside, outside}, everywhere))
		return fatal
	}
	// An object must not differ from its own entry in the inventory.
	if live, isInput := r.inputs[resource]; isInput && live.err == nil {
		return onPage(live.objects)
	}
	for i := 0; i < len(namespaces) && listErr == nil; i++ {
		listErr = r.lister(namespaces[i]).forConstraints(r.sides[1].set.Constraints)(ctx, resource, onPage)
	}
	if err := errors.Join(fatal, ctx.Err()); err != nil {
		return err
	}
	if listErr != nil {
		r.Problems = append(r.Problems, ListGap(resource, listErr))
	}
	return nil
}

// comparePage takes objects before and after the change. Every object is in the second list, since files delete nothing.
func (r *overlayRun) comparePage(ctx context.Context, resource object.Resource, pages [2][]object.Raw, names []finding.Constraint) error {
	if len(pages[1]) == 0 {
		return nil
	}
	before, after, err := r.comparison.evaluate(ctx, resource, pages,
		func(name finding.Constraint) bool { return slices.Contains(names, name) })
	if err != nil {
		return err
	}
	r.Objects += len(pages[1])
	r.holdToCurrentExemptions(after)
	changes := r.withoutUnverified(resource, finding.Changes(before, after), after)
	r.addSources(ctx, resource, pages[1], changes)
	return r.emit(changes, r.Coverage)
}

// holdToCurrentExemptions leaves a finding exempt only if the current version of its Exemption excuses it too.
// So the files can narrow or shorten one, but cannot excuse themselves.
func (r *overlayRun) holdToCurrentExemptions(after []finding.Finding) {
	now := time.Now()
	for i, found := range after {
		mark := func(rules *triage.Rules) triage.Marks {
			namespace := rules.NamespaceOf(r.comparison.sides[1].data.namespaces[found.Object.Scope()])
			return rules.MarkerFor(found.Constraint).Mark(found.Object, found.Metadata, &found.Result, namespace)
		}
		if len(found.MatchingExemptions) == 0 {
			continue
		}
		current, marks := mark(&r.Before.Set.Triage), mark(&r.After.Set.Triage)
		marks.Exemptions = slices.DeleteFunc(marks.Exemptions, func(proposed *triage.Exemption) bool {
			return !slices.ContainsFunc(current.Exemptions, func(e *triage.Exemption) bool {
				return e.Name == proposed.Name && (e.ActiveAt(now) || !proposed.ActiveAt(now))
			})
		})
		after[i].Triage = marks.Triage(found.Guidance, now)
	}
}

// withoutUnverified handles evaluations that fail after the change, and so may hide any violation. Nothing counts as fixed there.
// A failure that is not new is no difference, so it is reported as a problem: a gap, if the files change the object.
func (r *overlayRun) withoutUnverified(resource object.Resource, changes, after []finding.Finding) []finding.Finding {
	type evaluation struct {
		constraint finding.Constraint
		key        object.Key
	}
	of := func(f finding.Finding) evaluation { return evaluation{f.Constraint, keyOf(f)} }
	isNew, failed := map[evaluation]bool{}, map[evaluation]bool{}
	for _, found := range changes {
		isNew[of(found)] = isNew[of(found)] || (found.Error && found.Change == finding.Added)
	}
	for _, found := range after {
		failed[of(found)] = failed[of(found)] || found.Error
		switch file := r.inFiles[resource][keyOf(found)]; {
		case !found.Error || isNew[of(found)]:
		case file.changes():
			r.Problems = append(r.Problems, finding.Gap(finding.NotEvaluated, finding.File(file.Document.Location()),
				"%s fails on it, as it does in the cluster, so its findings cannot be compared: %s", found.Constraint, found.Message))
		default:
			note := finding.Note(finding.NotEvaluated, found.Constraint.Subject(),
				"it fails on some of the cluster's other objects, with and without the files, so those are not compared")
			if !slices.Contains(r.Problems, note) {
				r.Problems = append(r.Problems, note)
			}
		}
	}
	return slices.DeleteFunc(changes, func(f finding.Finding) bool { return f.Change == finding.Fixed && failed[of(f)] })
}

func keyOf(f finding.Finding) object.Key {
	return object.Key{Namespace: f.Object.Namespace, Name: f.Object.Name}
}
