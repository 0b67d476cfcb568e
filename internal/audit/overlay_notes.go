package audit

import (
	"slices"
	"strings"

	"github.com/shardkeeper/shardkeeper/internal/manifest"
	"github.com/shardkeeper/shardkeeper/internal/model/finding"
	"github.com/shardkeeper/shardkeeper/internal/model/object"
	"github.com/shardkeeper/shardkeeper/internal/policy"
)

// maxNamedChanges is how many of the changed objects a note names.
const maxNamedChanges = 10

// policyProblems returns the gaps in the policies after the change, since each may hide a finding. Of the notes, it returns
// those that are new, and those on the constraints that judge a changed object.
func (r *overlayRun) policyProblems() []finding.Problem {
	judging := map[finding.Subject]bool{}
	for resource, files := range r.Files {
		if !slices.ContainsFunc(files, FileObject.changes) {
			continue
		}
		for _, c := range r.After.Set.Constraints {
			if c.Covers(resource) {
				judging[c.Subject()], judging[c.TemplateSubject()] = true, true
			}
		}
	}
	return slices.DeleteFunc(slices.Clone(r.After.Scope.Problems), func(p finding.Problem) bool {
		if p.Code == finding.DiscoveryFailed && len(r.reach.everywhere)+len(r.reach.inNamespaces) == 0 {
			return true
		}
		return !p.IsGap() && !judging[p.Subject] && slices.Contains(r.Before.Scope.Problems, p)
	})
}

// changeNote tells a reviewer that the files change what judges them.
func changeNote(ofWhat string, changed []manifest.Document) []finding.Problem {
	if len(changed) == 0 {
		return nil
	}
	var names []string
	for _, d := range changed[:min(len(changed), maxNamedChanges)] {
		names = append(names, d.Object.GetKind()+"/"+d.Object.GetName())
	}
	if len(changed) > len(names) {
		names = append(names, "and more")
	}
	return []finding.Problem{finding.Note(finding.PolicyWarning, finding.Component("policies"),
		"the files add or change %d%s, and are judged by the result: %s", len(changed), ofWhat, strings.Join(names, ", "))}
}

// changedInputs returns the objects in the files by whose changes others are judged. Namespaces and parameters come first.
func (r *overlayRun) changedInputs() []manifest.Document {
	var settings, inventory []manifest.Document
	for _, resource := range r.Catalog.Resources {
		for _, file := range r.Files[resource] {
			if !file.changes() {
				continue
			}
			readBy := func(reads func(*policy.Constraint, object.Resource, FileObject) bool) bool {
				return slices.ContainsFunc(r.reach.compared, func(name finding.Constraint) bool {
					return r.After.CanEvaluate(name) && reads(r.After.Constraints[name], resource, file)
				})
			}
			if readBy(r.readsAsNamespace) || readBy(readsAsParameter) {
				settings = append(settings, file.Document)
			} else if readBy(r.readsInInventory) {
				inventory = append(inventory, file.Document)
			}
		}
	}
	return append(settings, inventory...)
}

func (r *overlayRun) readsAsNamespace(c *policy.Constraint, resource object.Resource, file FileObject) bool {
	return resource.Kind == object.NamespaceKind() && (r.After.Scope.Inputs[c.Key].Namespaces || r.exemptsByNamespace()) &&
		file.changesIn(r.After.Scope.Mask(resource.Kind))
}

func readsAsParameter(c *policy.Constraint, resource object.Resource, file FileObject) bool {
	isParameter := func(raw object.Raw) bool {
		if raw.Deleted() {
			return false
		}
		decoded, err := Decode(resource.Kind, raw)
		return err == nil && c.HasParameter(decoded)
	}
	return c.LookupMask(resource) != nil && (isParameter(file.Before) || isParameter(file.After)) &&
		file.changesIn(LookupMask([]*policy.Constraint{c}, resource))
}

// readsInInventory leaves out the kinds that the constraint judges, or every change to an Ingress would get a note.
func (r *overlayRun) readsInInventory(c *policy.Constraint, resource object.Resource, file FileObject) bool {
	mask, _ := r.After.inputMask(c, resource)
	return slices.Contains(r.After.Scope.Inputs[c.Key].Inventory, resource.Kind) && !c.Covers(resource) && file.changesIn(mask)
}
