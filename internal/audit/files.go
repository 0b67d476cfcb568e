package audit

import (
	"context"
	"maps"
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/shardkeeper/shardkeeper/internal/manifest"
	"github.com/shardkeeper/shardkeeper/internal/model/finding"
	"github.com/shardkeeper/shardkeeper/internal/model/object"
	"github.com/shardkeeper/shardkeeper/internal/policy"
)

// filePageSize is how many objects from files are evaluated between two calls of Emit.
const filePageSize = 200

// Files audits objects from files. The same objects serve as the Namespaces and the inventory.
func Files(ctx context.Context, set *policy.Set, documents []manifest.Document, excluded Exclusions, emit Emit) (Coverage, error) {
	a, resources := newFileAuditor(set, documents)
	constraints := set.Usable()
	objects, notes := withoutExcluded(manifest.Content{Documents: documents}.Objects(), excluded)
	a.Problems = slices.Concat(set.Problems, notes, a.missingNamespaces(constraints, objects),
		unexaminedTemplates(constraints, objects), unmatchedInFiles(constraints, resources))
	for page := range slices.Chunk(objects, filePageSize) {
		findings, err := a.evaluatePage(ctx, constraints, len(page), func(i int) (*unstructured.Unstructured, error) {
			return page[i], nil
		})
		if err == nil {
			err = emit(findings, a.Coverage)
		}
		if err != nil {
			return a.Coverage, err
		}
	}
	a.Problems = finding.SortProblems(a.Problems)
	return a.Coverage, nil
}

// newFileAuditor also returns the resources that the documents have.
func newFileAuditor(set *policy.Set, documents []manifest.Document) (auditor, []object.Resource) {
	objects, present := manifest.Content{Documents: documents}.Objects(), map[object.Resource]bool{}
	for _, o := range objects {
		present[resourceOf(o)] = true
	}
	resources := slices.Collect(maps.Keys(present))
	return auditor{set: set, data: NewReferenceData(objects, set.Usable(), resources), sources: sourcesOf(documents)}, resources
}

func sourcesOf(documents []manifest.Document) map[*unstructured.Unstructured]finding.Source {
	sources := make(map[*unstructured.Unstructured]finding.Source, len(documents))
	for _, document := range documents {
		sources[document.Object] = sourceOf(document)
	}
	return sources
}

// sourceOf is zero for a document from standard input, unless Helm has named its template.
func sourceOf(document manifest.Document) finding.Source {
	if document.Origin != manifest.StdinName {
		return finding.Source{File: document.Origin, Line: document.Line}
	} else if document.Template != "" {
		// A line number in Helm's output says nothing about the line in the template.
		return finding.Source{File: document.Template, Line: 1}
	}
	return finding.Source{}
}

// withoutExcluded also returns a note for each kind that it leaves out.
func withoutExcluded(all []*unstructured.Unstructured, excluded Exclusions) (kept []*unstructured.Unstructured, notes []finding.Problem) {
	skipped := map[string]bool{}
	for _, o := range all {
		if excluded.Contains(object.GuessResource(object.Kind(o.GroupVersionKind()))) {
			skipped[o.GetKind()] = true
		} else {
			kept = append(kept, o)
		}
	}
	for kind := range skipped {
		notes = append(notes, excludedNote(finding.Kind("", kind)))
	}
	return kept, notes
}
