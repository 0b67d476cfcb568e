// Package source reads policy objects, from files or from a cluster, and follows
// their changes.
//
// What cannot be read is a gap, and is never taken for deleted. What the objects
// mean is left to package policy.
package source

import (
	"context"
	"slices"
	"strings"

	"github.com/shardkeeper/shardkeeper/internal/manifest"
	"github.com/shardkeeper/shardkeeper/internal/model/finding"
	"github.com/shardkeeper/shardkeeper/internal/model/object"
	"github.com/shardkeeper/shardkeeper/internal/policy"
)

// Source belongs to one goroutine.
type Source interface {
	// Snapshot returns the current policies, or nil while some are still being read.
	// It returns the same pointer as long as nothing has changed.
	Snapshot(ctx context.Context, catalog object.Catalog) *Snapshot
	// Close ends what Look has started.
	Close()
}

// None returns a Source with no policies.
func None() Source { return static{&Snapshot{}} }

type static struct{ snapshot *Snapshot }

func (s static) Snapshot(context.Context, object.Catalog) *Snapshot { return s.snapshot }
func (static) Close()                                               {}

// Snapshot is the policy objects at one moment.
type Snapshot struct {
	Documents []manifest.Document
	Problems  []finding.Problem
	// unreadOrigins holds the origins, or folders of them, that could not be read whole.
	unreadOrigins []string
	// partial means that no origin is known to have been read whole.
	partial bool
}

// WithUnreadFrom returns the documents, with those earlier ones added that came from an
// origin that cannot be read now, and have no successor.
func (s *Snapshot) WithUnreadFrom(earlier []manifest.Document) []manifest.Document {
	documents := slices.Clone(s.Documents)
	for _, old := range earlier {
		unread := s.partial || slices.ContainsFunc(s.unreadOrigins, func(origin string) bool {
			return old.Origin == origin || strings.HasPrefix(old.Origin, strings.TrimSuffix(origin, "/")+"/")
		})
		if unread && !slices.ContainsFunc(s.Documents, func(d manifest.Document) bool { return sameObject(d, old) }) {
			documents = append(documents, old)
		}
	}
	return documents
}

func sameObject(a, b manifest.Document) bool {
	return a.Object.GroupVersionKind().GroupKind() == b.Object.GroupVersionKind().GroupKind() &&
		a.Object.GetNamespace() == b.Object.GetNamespace() && a.Object.GetName() == b.Object.GetName()
}

func (s *Snapshot) hasConstraint() bool {
	return slices.ContainsFunc(s.Documents, func(d manifest.Document) bool {
		return policy.RoleOf(d.Object.GroupVersionKind().GroupKind()) == policy.RoleConstraint
	})
}
