package audit

import (
	"context"
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/shardkeeper/shardkeeper/internal/manifest"
	"github.com/shardkeeper/shardkeeper/internal/model/object"
)

// ExplainInFiles explains the object of one of the documents. As for Files, the others serve as the Namespaces and the inventory.
func ExplainInFiles(ctx context.Context, q Question, documents []manifest.Document) (Explanation, error) {
	e := newExplainer(q, resourceOf(q.Object))
	var resources []object.Resource
	e.auditor, resources = newFileAuditor(q.Set, documents)
	matching := e.selectMatching(q.Object.GetNamespace() == "" || e.review().Namespace != nil)
	if err := e.evaluateAll(ctx, matching); err != nil {
		return Explanation{}, err
	}
	missing := e.missingNamespaces(matching, []*unstructured.Unstructured{q.Object})
	return e.finish(slices.Concat(q.Set.Problems, missing, unmatchedInFiles(q.Set.Usable(), resources)), matching), nil
}
