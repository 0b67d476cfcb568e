package bundle

import (
	"maps"
	"slices"
	"strings"

	"github.com/shardkeeper/shardkeeper/internal/object"
	"github.com/shardkeeper/shardkeeper/internal/replica"
)

const (
	// idLength is the length of a policy's mark in an ETag, and maxMarks the most that one holds.
	idLength = 5
	maxMarks = 1000
)

// revision is one state of a bundle. Equal content has the same tag on every replica.
type revision struct {
	tag
	// sequence orders the revisions of one edition in one process.
	sequence int
	bundle   string
	content  *replica.Content
	modules  []*replica.Module
	roots    []string
	// trusted holds the marks of the versions that call functions from elsewhere, providers first.
	trusted []string
	// lacking holds the marks of the policies that are broken with no good version.
	lacking map[string]string
}

// tag is an ETag. It says enough about its OPA to serve that without knowing its revision.
type tag struct {
	// data and policies are digests. The latter is the same in every edition.
	data, policies string
	// omitted is a digest of what the edition leaves out, or empty.
	omitted string
	// marks has one for each policy that the OPA holds, and one for each version that is taken on trust.
	marks string
}

func (t tag) String() string {
	return `"` + strings.Join([]string{t.data, t.policies, t.omitted, t.marks}, ".") + `"`
}

// parseTag reads the first of the ETags in a header. One that is not ours is zero.
func parseTag(header string) tag {
	first, _, _ := strings.Cut(header, ",")
	parts := strings.Split(strings.Trim(strings.TrimPrefix(strings.TrimSpace(first), "W/"), `"`), ".")
	if len(parts) != 4 {
		return tag{}
	}
	return tag{data: parts[0], policies: parts[1], omitted: parts[2], marks: parts[3]}
}

func (t tag) has(mark string) bool {
	for i := 0; i+idLength <= len(t.marks); i += idLength {
		if t.marks[i:i+idLength] == mark {
			return true
		}
	}
	return false
}

func markOf(id string) string { return string(object.Sum([]byte(id))[:idLength]) }

// wouldLose names a policy that an OPA holds and the revision lacks, though it is not deleted.
func (r *revision) wouldLose(held tag) string {
	for mark, id := range r.lacking {
		if held.has(mark) {
			return id
		}
	}
	return ""
}

// name is the revision in a manifest, which comes back in status reports.
func (r *revision) name() string {
	name := revisionPrefix + r.bundle + ":" + r.data + r.policies
	if r.omitted != "" {
		name += partialSuffix
	}
	return name
}

const (
	revisionPrefix = "shardkeeper:"
	partialSuffix  = "-partial"
)

func (r *revision) markerPath() []string { return []string{replica.Home, "_bundles", r.bundle} }

// newRevision takes the policies from the last revision, which may be nil, if they are the same.
func newRevision(bundle string, state *replica.State, omitted []string, last *revision) *revision {
	content := state.Views[bundle]
	r := &revision{bundle: bundle, content: content}
	if last != nil && last.content.Policies == content.Policies {
		r.tag, r.modules, r.trusted, r.lacking = last.tag, last.modules, last.trusted, last.lacking
	} else {
		r.choosePolicies(omitted)
	}
	var digests []byte
	paths := [][]string{r.markerPath()}
	for _, id := range slices.Sorted(maps.Keys(content.Parts)) {
		digests, paths = append(append(digests, id...), content.Parts[id].Digest()...), append(paths, content.Parts[id].Path)
	}
	for _, module := range r.modules {
		paths = append(paths, module.Package)
	}
	r.data, r.roots = string(object.Sum(append(digests, bundle...))), rootsOf(paths)
	return r
}

// choosePolicies puts an older version, or none, in place of each trusted one that is omitted.
func (r *revision) choosePolicies(omitted []string) {
	var policies []replica.Policy
	if r.content.Policies != nil {
		policies = r.content.Policies.All
	}
	var digests, omissions []byte
	r.lacking = map[string]string{}
	for _, policy := range policies {
		module := policy.Served
		if module != nil {
			version := string(object.Sum([]byte(policy.ID + "\x00" + module.Text)))
			digests = append(digests, version...)
			switch mark := version[:idLength]; {
			case module == policy.Cautious:
			case slices.Contains(omitted, mark):
				module, omissions = policy.Cautious, append(omissions, mark...)
			default:
				r.trusted, r.marks = append(r.trusted, mark), r.marks+mark
			}
		}
		if module == nil && policy.Current != nil {
			r.lacking[markOf(policy.ID)] = policy.ID
		} else if module != nil {
			if r.modules = append(r.modules, module); len(r.modules) <= maxMarks {
				r.marks += markOf(policy.ID)
			}
		}
	}
	if r.policies = string(object.Sum(digests)[:12]); len(omissions) > 0 {
		r.omitted = string(object.Sum(omissions)[:8])
	}
}

// rootsOf claims exactly the paths, less those that lie below another.
func rootsOf(paths [][]string) (roots []string) {
	slices.SortFunc(paths, slices.Compare)
	var last []string
	for _, path := range paths {
		if last == nil || len(path) < len(last) || !slices.Equal(path[:len(last)], last) {
			last, roots = path, append(roots, strings.Join(path, "/"))
		}
	}
	return roots
}

// followsFrom reports whether a delta can lead to the revision: it can change neither
// policies nor roots.
func (r *revision) followsFrom(base *revision) bool {
	return base.policies == r.policies && base.omitted == r.omitted && slices.Equal(base.roots, r.roots) && len(base.content.Parts) == len(r.content.Parts) &&
		!slices.ContainsFunc(slices.Collect(maps.Keys(base.content.Parts)), func(id string) bool { return r.content.Parts[id] == nil })
}
