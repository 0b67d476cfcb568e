package bundle

import (
	"maps"
	"slices"
	"strings"

	"github.com/shardkeeper/shardkeeper/internal/model/object"
	"github.com/shardkeeper/shardkeeper/internal/replication"
)

const (
	// markLength is the length of a mark in an ETag, and maxMarks the most items that one names.
	markLength = 5
	maxMarks   = 1000

	// unreadyMark is in the tag of a revision that is not ready. No digest has these characters.
	unreadyMark = "~wait"
	// overflowMark is in a tag that does not name every item. Such a tag names those that are lacking.
	overflowMark = "~more"
)

// etag is an ETag. It says enough about its OPA to serve that without knowing its revision.
type etag struct {
	// data and policies are digests. The latter is the same in every edition.
	data, policies string
	// omitted is a digest of what the revision leaves out, or empty.
	omitted string
	// marks has one for each item that the OPA holds, and one for each version that is taken on trust.
	marks string
}

func (e etag) String() string {
	return `"` + strings.Join([]string{e.data, e.policies, e.omitted, e.marks}, ".") + `"`
}

// parseETag reads the first of the ETags in a header. One that is not ours is zero.
func parseETag(header string) etag {
	first, _, _ := strings.Cut(header, ",")
	parts := strings.Split(strings.Trim(strings.TrimPrefix(strings.TrimSpace(first), "W/"), `"`), ".")
	if len(parts) != 4 {
		return etag{}
	}
	return etag{data: parts[0], policies: parts[1], omitted: parts[2], marks: parts[3]}
}

func (e etag) has(mark string) bool {
	for i := 0; i+markLength <= len(e.marks); i += markLength {
		if e.marks[i:i+markLength] == mark {
			return true
		}
	}
	return false
}

// mayHold errs towards true where the tag has overflowed.
func (e etag) mayHold(i item) bool {
	return e.has(i.mark()) || (e.has(overflowMark) && !e.has(i.missingMark()))
}

// item is something that an OPA must not lose while it exists: a policy, a data key or a resource.
type item struct{ kind, id string }

const policyKind = "policy"

func policyItem(id string) item             { return item{policyKind, id} }
func dataItem(key replication.DataKey) item { return item{"data key", key.String()} }
func resourceItem(id string) item           { return item{"resource", id} }

func (i item) String() string { return "the " + i.kind + " " + i.id }

func (i item) mark() string {
	if i.kind == policyKind {
		return markOf(i.id)
	}
	return markOf(i.String())
}

func (i item) missingMark() string { return markOf("not " + i.String()) }

func markOf(text string) string { return string(object.Sum([]byte(text))[:markLength]) }

// items yields what the revision holds, in the same order on every replica.
func (r *revision) items(yield func(item) bool) {
	for _, id := range r.policyIDs {
		if !yield(policyItem(id)) {
			return
		}
	}
	for _, id := range slices.Sorted(maps.Keys(r.content.Documents)) {
		part := r.content.Documents[id]
		if replication.IsResource(id) {
			if !part.Empty() && !yield(resourceItem(id)) {
				return
			}
			continue
		}
		for _, key := range slices.SortedFunc(part.Keys, func(a, b object.Key) int { return strings.Compare(a.Name, b.Name) }) {
			if !yield(dataItem(replication.DataKey{Namespace: part.Path[0], ConfigMap: part.Path[1], Key: key.Name})) {
				return
			}
		}
	}
}

// atRisk returns what may exist, and is not in the revision.
func (r *revision) atRisk() []item {
	items := slices.Clip(r.missing)
	for _, id := range r.content.Unserved {
		items = append(items, resourceItem(id))
	}
	return items
}

func (r *revision) itemMarks() string {
	var marks []string
	for held := range r.items {
		if len(marks) == maxMarks {
			marks = append(marks[:maxMarks*9/10], overflowMark)
			for _, lacking := range r.atRisk() {
				marks = append(marks, lacking.missingMark())
			}
			marks = marks[:min(len(marks), maxMarks)]
			break
		}
		marks = append(marks, held.mark())
	}
	if !r.ready {
		marks = append(marks, unreadyMark)
	}
	return strings.Join(marks, "")
}

// wouldLose returns an item that an OPA holds and the revision lacks, though it is not deleted.
// base is the revision with the OPA's tag, or nil where that is not known.
func (r *revision) wouldLose(held etag, base *revision) (item, bool) {
	for _, lacking := range r.atRisk() {
		if held != r.etag && held.mayHold(lacking) && (base == nil || slices.Contains(slices.Collect(base.items), lacking)) {
			return lacking, true
		}
	}
	return item{}, false
}
