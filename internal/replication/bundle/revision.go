package bundle

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/shardkeeper/shardkeeper/internal/model/object"
	"github.com/shardkeeper/shardkeeper/internal/replication"
)

// revision is one state of a bundle. Equal content has the same tag on every replica.
type revision struct {
	etag
	// sequence orders the revisions of one edition in one process.
	sequence int
	bundle   string
	content  *replication.Content
	modules  []*replication.Module
	roots    []string
	// unverified holds the marks of the versions that call functions from elsewhere, providers first.
	unverified []string
	// policyETag stands for the policies alone. policyIDs holds those that it has, and lackingPolicies those that it should.
	policyETag                 etag
	policyIDs, missingPolicies []string
	// missing holds the policies and data keys that exist, and have no version in the revision.
	missing []item
	// ready is false in a revision that lacks something, and is for OPAs that have never had everything.
	ready bool
}

// name is the revision in a manifest, which comes back in status reports.
func (r *revision) name() string {
	if r.omitted != "" {
		return r.baseName() + partialSuffix
	}
	return r.baseName()
}

// baseName is the same in every edition.
func (r *revision) baseName() string { return revisionPrefix + r.bundle + ":" + r.data + r.policies }

const (
	revisionPrefix = "shardkeeper:"
	partialSuffix  = "-partial"
)

func (r *revision) markerPath() []string {
	return []string{replication.MarkerRoot, replication.BundleMarkers, r.bundle}
}

// newRevision takes the policies from the last revision, which may be nil, if they are the same.
func newRevision(view replication.View, content *replication.Content, omitted []string, last *revision) *revision {
	r := &revision{bundle: view.Name, content: content}
	if last != nil && last.content.Policies == content.Policies {
		r.policyETag, r.modules, r.unverified = last.policyETag, last.modules, last.unverified
		r.policyIDs, r.missingPolicies = last.policyIDs, last.missingPolicies
	} else {
		r.choosePolicies(view, omitted)
	}
	for _, id := range r.missingPolicies {
		r.missing = append(r.missing, policyItem(id))
	}
	for _, key := range content.BrokenKeys {
		r.missing = append(r.missing, dataItem(key))
	}
	r.etag, r.ready = r.policyETag, len(r.missing) == 0 || !slices.Contains(omitted, unreadyMark)
	if len(r.missing) > 0 {
		r.omitted = string(object.Sum(fmt.Append(nil, r.omitted, r.missing, r.ready))[:8])
	}
	r.marks += r.itemMarks()

	var digests []byte
	paths := [][]string{r.markerPath()}
	for _, id := range slices.Sorted(maps.Keys(content.Documents)) {
		digests, paths = append(append(digests, id...), content.Documents[id].Digest()...), append(paths, content.Documents[id].Path)
	}
	for _, module := range r.modules {
		paths = append(paths, module.Package)
	}
	r.data, r.roots = string(object.Sum(append(digests, view.Name...))), rootsOf(paths)
	return r
}

// choosePolicies puts an older version, or none, in place of each trusted one that is omitted.
func (r *revision) choosePolicies(view replication.View, omitted []string) {
	var policies []replication.Policy
	if r.content.Policies != nil {
		policies = r.content.Policies.All
	}
	var digests, omissions []byte
	var chosen []*replication.Module
	for _, policy := range policies {
		module := policy.Served
		if module != nil {
			version := string(object.Sum([]byte(policy.ID + "\x00" + module.Text)))
			digests = append(digests, version...)
			switch mark := version[:markLength]; {
			case module == policy.SelfContained:
			case slices.Contains(omitted, mark):
				module, omissions = policy.SelfContained, append(omissions, mark...)
			default:
				r.unverified, r.policyETag.marks = append(r.unverified, mark), r.policyETag.marks+mark
			}
		}
		if module != nil {
			chosen = append(chosen, module)
		} else if policy.Current != nil {
			r.missingPolicies = append(r.missingPolicies, policy.ID)
		}
	}
	var withheld map[string]string
	r.modules, withheld = view.BundleModules(chosen)
	for _, module := range chosen {
		if withheld[module.ID] == "" {
			r.policyIDs = append(r.policyIDs, module.ID)
		} else {
			r.missingPolicies = append(r.missingPolicies, module.ID)
		}
	}
	// The same policies make other modules once the view owns their package.
	digests = append(digests, strings.Join(view.OwnedPackages, " ")...)
	if r.policyETag.policies = string(object.Sum(digests)[:12]); len(omissions) > 0 {
		r.policyETag.omitted = string(object.Sum(omissions)[:8])
	}
}

// allPoliciesBroken reports whether there are policies, and none has a version that compiles.
func (r *revision) allPoliciesBroken() bool {
	return len(r.missingPolicies) > 0 && !slices.ContainsFunc(r.content.Policies.All, func(p replication.Policy) bool { return p.Served != nil })
}

// samePolicies reports whether two revisions have the same policies, and lack the same items.
func (r *revision) samePolicies(other *revision) bool {
	return r.policies == other.policies && r.omitted == other.omitted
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

// deltaAppliesTo reports whether a delta can lead to the revision: it can change neither
// policies nor roots.
func (r *revision) deltaAppliesTo(base *revision) bool {
	return r.samePolicies(base) && slices.Equal(base.roots, r.roots) && len(base.content.Documents) == len(r.content.Documents) &&
		!slices.ContainsFunc(slices.Collect(maps.Keys(base.content.Documents)), func(id string) bool { return r.content.Documents[id] == nil })
}
