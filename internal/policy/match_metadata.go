package policy

import (
	"slices"

	"github.com/shardkeeper/shardkeeper/internal/model/object"
)

// MayMatch reports whether the constraint would judge an object, or one generated from it.
// It evaluates nothing, and needs only the metadata.
func (c *Constraint) MayMatch(review *Review) bool {
	if matched, _, err := c.Match.review(review); matched || err != nil {
		return true
	}
	generated := c.expansions.descendants(object.Kind(review.request.Kind))
	return slices.ContainsFunc(generated, c.Match.coversGenerated) && c.Match.coversNamespace(review.NamespaceName())
}

// NeedsNamespaceToMatch reports whether only its Namespace's labels can tell if an object matches, or one generated from it.
func (c *Constraint) NeedsNamespaceToMatch(review *Review) bool {
	needs := func(r *Review) bool {
		_, read, _ := c.Match.review(r)
		return read
	}
	return needs(review) || slices.ContainsFunc(c.expansions.expand(review), func(generated child) bool {
		return generated.err == nil && needs(generated.review)
	})
}
