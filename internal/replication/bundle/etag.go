package bundle

import (
	"maps"
	"slices"
	"strings"

	"github.com/shardkeeper/shardkeeper/internal/model/object"
	"github.com/shardkeeper/shardkeeper/internal/replication"
)

const (
	// A mark is a short hash, by which an ETag names an item or a version of a policy.
	markLength = 5
	// maxMarks is the most items that one ETag names.
	maxMarks = 1000

	// unreadyMark is in the ETag of a revision that is not ready. No hash contains a tilde.
	unreadyMark = "~wait"
	// overflowMark is in an ETag that cannot name every item. Such an ETag also names the missing items.
	overflowMark = "~more"
)

// etag says enough about what an OPA has that a replica can serve it without having seen that revision.
// OPAs keep their ETags across our upgrades, so the format must not change.
type etag struct {
	// data and policies are digests. policies covers the omitted policies too.
	data, policies string
	// omitted is a digest of what the revision leaves out, or empty.
	omitted string
	// marks holds the marks of the unverified policy versions and of the items in the revision, with no separator.
	marks string
}

func (t etag) isZero() bool { return t == etag{} }

func (t etag) String() string {
	return `"` + strings.Join([]string{t.data, t.policies, t.omitted, t.marks}, ".") + `"`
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

func (t etag) has(mark string) bool { return hasMark(t.marks, mark) }

func hasMark(marks, mark string) bool {
	for i := 0; i+markLength <= len(marks); i += markLength {
		if marks[i:i+markLength] == mark {
			return true
		}
	}
	return false
}

// mayHold reports whether the OPA has an item. If the ETag has overflowed, true is only a safe guess.
func (t etag) mayHold(i item) bool {
	return t.has(i.mark()) || (t.has(overflowMark) && !t.has(i.missingMark()))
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
	for _, policy := range r.policies {
		if !yield(policyItem(policy.id)) {
			return
		}
	}
	for _, id := range slices.Sorted(maps.Keys(r.content.Documents)) {
		doc := r.content.Documents[id]
		if replication.IsResource(id) {
			if !doc.Empty() && !yield(resourceItem(id)) {
				return
			}
			continue
		}
		for _, key := range dataKeysOf(doc) {
			if !yield(dataItem(key)) {
				return
			}
		}
	}
}

// atRisk returns the items that the revision lacks though they have not been deleted.
func (r *revision) atRisk() []item {
	items := slices.Clip(r.missing)
	for _, id := range r.content.Unserved {
		items = append(items, resourceItem(id))
	}
	return items
}

// itemMarks returns the marks of the items. Past maxMarks, the last tenth of the room goes to the missing items.
func (r *revision) itemMarks() string {
	var marks []string
	for held := range r.items {
		if len(marks) == maxMarks {
			marks = append(marks[:maxMarks*9/10], overflowMark)
			for _, missing := range r.atRisk() {
				marks = append(marks, missing.missingMark())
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

// wouldLose returns an item that is at risk and that the OPA has. base is the OPA's revision, or nil if that is not
// known. It rules out a false match of marks.
func (r *revision) wouldLose(held etag, base *revision) (item, bool) {
	for _, missing := range r.atRisk() {
		if held != r.etag && held.mayHold(missing) && (base == nil || slices.Contains(slices.Collect(base.items), missing)) {
			return missing, true
		}
	}
	return item{}, false
}
