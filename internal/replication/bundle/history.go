package bundle

import (
	"slices"

	"github.com/shardkeeper/shardkeeper/internal/replication"
)

const (
	// keptRevisions bounds the search of a history.
	keptRevisions = 256
	// Estimates of memory: what a revision spends on each document and policy, and what parsed Rego takes for each byte of text.
	entryBytes, parsedBytesPerByte = 256, 100
)

// history holds the revisions before the latest, as bases for deltas. Revisions share what has not changed, so each is
// charged only for what its successor lacks. An OPA whose revision has been dropped gets a snapshot.
type history struct {
	maxBytes, bytes int
	// entries has the oldest first.
	entries []historyEntry
}

type historyEntry struct {
	*revision
	bytes int
}

// add takes a revision that next has just replaced.
func (h *history) add(last, next *revision) {
	entry := historyEntry{revision: last, bytes: last.unsharedBytes(next)}
	h.entries = append(h.entries, entry)
	h.bytes += entry.bytes
	for h.bytes > h.maxBytes || len(h.entries) > keptRevisions {
		h.bytes -= h.entries[0].bytes
		h.entries = slices.Delete(h.entries, 0, 1)
	}
}

// find returns nil for an unknown ETag.
func (h *history) find(t etag) *revision {
	for _, entry := range slices.Backward(h.entries) {
		if entry.etag == t {
			return entry.revision
		}
	}
	return nil
}

// unsharedBytes estimates the memory that r holds and next does not.
func (r *revision) unsharedBytes(next *revision) int {
	size := len(r.etag.marks) + entryBytes*(len(r.source.Documents)+len(r.modules))
	for id, doc := range r.source.Documents {
		successor := new(replication.Tree)
		if found := next.source.Documents[id]; found != nil {
			successor = found.Tree
		}
		size += doc.UnsharedBytes(successor)
	}
	if r.source.Policies != next.source.Policies {
		kept := modulesOf(next.source.Policies)
		for module := range modulesOf(r.source.Policies) {
			if !kept[module] {
				size += parsedBytesPerByte * len(module.Text)
			}
		}
	}
	return size
}

func modulesOf(set *replication.PolicySet) map[*replication.Module]bool {
	modules := map[*replication.Module]bool{}
	for _, policy := range set.All {
		modules[policy.Current], modules[policy.Served], modules[policy.SelfContained] = true, true, true
	}
	delete(modules, nil)
	return modules
}
