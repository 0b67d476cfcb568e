// Package source reads policy objects from files or from a cluster, and follows their changes.
//
// It guarantees that a file or a kind that cannot be read is reported as a gap, and that its policies are never taken
// for deleted (see Snapshot.WithUnreadFrom). Validating and compiling the objects is left to package policy.
package source

import (
	"context"
	"slices"
	"strings"

	"github.com/shardkeeper/shardkeeper/internal/manifest"
	"github.com/shardkeeper/shardkeeper/internal/model/finding"
	"github.com/shardkeeper/shardkeeper/internal/model/object"
)

// Source follows policies. It is not safe for concurrent use.
type Source interface {
	// Snapshot returns the current policies, or nil while some are still being read.
	// It returns the same pointer for as long as they have not changed.
	Snapshot(ctx context.Context, catalog object.Catalog) *Snapshot
	// Close stops the watches that Snapshot has started.
	Close()
}

// None returns a Source with no policies.
func None() Source { return static{&Snapshot{}} }

type static struct{ snapshot *Snapshot }

func (s static) Snapshot(context.Context, object.Catalog) *Snapshot { return s.snapshot }
func (static) Close()                                               {}

// Snapshot holds the policy objects at one moment.
type Snapshot struct {
	Documents []manifest.Document
	Problems  []finding.Problem
	// unreadOrigins holds the files, folders, resources or API groups that could not be read completely.
	unreadOrigins []string
	// partial means that every origin may be incomplete.
	partial bool
}

// WithUnreadFrom returns the Documents, plus each earlier one that is missing from them and whose origin could not be read.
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

// addUnread records a gap that may hide policies from some origins.
func (s *Snapshot) addUnread(gap finding.Problem, origins ...string) {
	s.Problems = append(s.Problems, gap)
	s.unreadOrigins = append(s.unreadOrigins, origins...)
}
