package policy

import (
	"slices"

	"github.com/shardkeeper/shardkeeper/internal/object"
)

// MayMatch reports whether the constraint would judge an object, or one generated from it.
// It evaluates nothing, and needs only the metadata.
func (c *Constraint) MayMatch(review *Review) bool {
	if matched, _, err := c.Match.review(review); matched || err != nil {
		return true
	}
	generated := c.expansions.descendants(object.Kind(review.request.Kind))
	return slices.ContainsFunc(generated, c.Match.coversGenerated) && c.Match.coversHome(review.NamespaceName())
}
