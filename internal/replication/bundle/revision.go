package bundle

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/shardkeeper/shardkeeper/internal/model/object"
	"github.com/shardkeeper/shardkeeper/internal/replication"
)

const (
	revisionPrefix = "shardkeeper:"
	partialSuffix  = "-partial"
	// marksSeparator comes before the marks of what a revision omits. Neither a bundle's name nor a hash contains it.
	marksSeparator = "~"
)

// revision is one immutable state of a bundle.
type revision struct {
	// etag is the same for equal content on every replica.
	etag etag
	// sequence orders the revisions of one revisionCache.
	sequence int
	bundle   string
	// content is source, without the data that the variant omits.
	source, content *replication.Content
	policyChoice
	// parts holds the policies and data ConfigMaps that are included, and omittedMarks the marks of those that the variant omits.
	parts        []part
	omittedMarks string
	roots        []string
	// missing holds the policies and data keys that exist, but have no version in the revision.
	missing []item
	// ready goes into the marker that readiness probes read.
	ready bool
}

// policyChoice is the part of a revision that depends only on the policies.
type policyChoice struct {
	policyETag etag
	modules    []*replication.Module
	// unverified holds the marks of the included versions that call functions from elsewhere, in call order.
	// We cannot compile those, so an OPA may reject them.
	unverified []string
	// policies holds the policies that are included, and missingPolicies the IDs of those that exist and are not.
	policies        []part
	missingPolicies []string
	omittedVersions string
}

// newRevision returns the revision that follows last, which may be nil.
func newRevision(view replication.View, source *replication.Content, v variant, last *revision) *revision {
	content, omittedData := v.withoutOmittedData(source)
	r := &revision{bundle: view.Name, source: source, content: content, sequence: 1}
	if last != nil {
		r.sequence += last.sequence
	}
	if last != nil && last.content.Policies == content.Policies {
		r.policyChoice = last.policyChoice
	} else {
		r.policyChoice = choosePolicies(view, cmp.Or(content.Policies, &replication.PolicySet{}), v)
	}
	r.parts, r.omittedMarks = slices.Clip(r.policies), r.omittedVersions+omittedData
	for _, id := range r.missingPolicies {
		r.missing = append(r.missing, policyItem(id))
	}
	for _, key := range content.BrokenKeys {
		r.missing = append(r.missing, dataItem(key))
	}
	r.ready = len(r.missing) == 0 || !slices.Contains(v.omitted, unreadyMark)

	var digests []byte
	paths := [][]string{r.markerPath()}
	for _, id := range slices.Sorted(maps.Keys(content.Documents)) {
		digests = append(append(digests, id...), content.Documents[id].Digest()...)
		paths = append(paths, content.Documents[id].Path)
		if !replication.IsResource(id) {
			r.parts = append(r.parts, part{id: id, mark: markOf(id), path: content.Documents[id].Path})
		}
	}
	for _, module := range r.modules {
		paths = append(paths, module.Package)
	}
	r.roots = rootsOf(paths)

	r.etag = r.policyETag
	r.etag.data = string(object.Sum(append(digests, view.Name...)))
	r.etag.marks += r.itemMarks()
	if len(r.missing) > 0 {
		r.etag.omitted = string(object.Sum(fmt.Append(nil, r.etag.omitted, r.missing, r.ready))[:8])
	}
	return r
}

// choosePolicies takes each policy's Served version. Where that is omitted it takes the SelfContained one, or else the one that
// the OPA has.
func choosePolicies(view replication.View, set *replication.PolicySet, v variant) (c policyChoice) {
	var digests, omissions []byte
	var chosen []*replication.Module
	for _, policy := range set.All {
		module := policy.Served
		if module != nil {
			version := versionOf(module)
			digests = append(digests, version...)
			switch mark, earlier := version[:markLength], v.earlier[policy.ID]; {
			case slices.Contains(v.omitted, mark):
				c.omittedVersions += mark
				omissions = append(omissions, mark...)
				if module = policy.SelfContained; module == nil || module == policy.Served {
					module = earlier
				}
			case earlier != nil:
				module = earlier
			case module != policy.SelfContained:
				c.unverified = append(c.unverified, mark)
			}
			if module != nil && module == v.earlier[policy.ID] {
				omissions = append(omissions, versionOf(module)...)
			}
		}
		if module != nil {
			chosen = append(chosen, module)
		} else if policy.Current != nil {
			c.missingPolicies = append(c.missingPolicies, policy.ID)
		}
	}
	var excluded map[string]string
	c.modules, excluded = view.BundleModules(chosen)
	for _, module := range chosen {
		if excluded[module.ID] == "" {
			c.policies = append(c.policies, part{id: module.ID, mark: versionOf(module)[:markLength], path: module.Package, module: module})
		} else {
			c.missingPolicies = append(c.missingPolicies, module.ID)
		}
	}
	// OwnedPackages changes which modules the same policies turn into.
	digests = append(digests, strings.Join(view.OwnedPackages, " ")...)
	c.policyETag = etag{policies: string(object.Sum(digests)[:12]), marks: strings.Join(c.unverified, "")}
	if len(omissions) > 0 {
		c.policyETag.omitted = string(object.Sum(omissions)[:8])
	}
	return c
}

// rootsOf returns the paths as bundle roots, without those that lie below another.
func rootsOf(paths [][]string) (roots []string) {
	slices.SortFunc(paths, slices.Compare)
	var last []string
	for _, path := range paths {
		if last == nil || !replication.Overlap(last, path) {
			last = path
			roots = append(roots, strings.Join(path, "/"))
		}
	}
	return roots
}

// name is the revision in the manifest. OPAs send it back in their status reports.
func (r *revision) name() string {
	switch {
	case r.omittedMarks != "":
		return r.baseName() + marksSeparator + r.omittedMarks + partialSuffix
	case r.etag.omitted != "":
		return r.baseName() + partialSuffix
	}
	return r.baseName()
}

// splitName takes a revision's name apart.
func splitName(name string) (baseName, omittedMarks string) {
	baseName, omittedMarks, _ = strings.Cut(strings.TrimSuffix(name, partialSuffix), marksSeparator)
	return baseName, omittedMarks
}

// baseName does not depend on what the revision omits.
func (r *revision) baseName() string {
	return revisionPrefix + r.bundle + ":" + r.etag.data + r.etag.policies
}

func (r *revision) markerPath() []string {
	return []string{replication.MarkerRoot, replication.BundleMarkers, r.bundle}
}

// allPoliciesBroken reports whether there are policies, and none has a version that compiles.
func (r *revision) allPoliciesBroken() bool {
	served := func(p replication.Policy) bool { return p.Served != nil }
	return len(r.missingPolicies) > 0 && !slices.ContainsFunc(r.content.Policies.All, served)
}

// samePolicies reports whether two revisions have the same policies, and lack the same items.
func (r *revision) samePolicies(other *revision) bool {
	return r.etag.policies == other.etag.policies && r.etag.omitted == other.etag.omitted
}

// deltaAppliesTo reports whether a delta can turn base into r. A delta can change neither policies nor roots.
func (r *revision) deltaAppliesTo(base *revision) bool {
	sameIDs := maps.EqualFunc(base.content.Documents, r.content.Documents, func(_, _ *replication.Document) bool { return true })
	return r.samePolicies(base) && slices.Equal(base.roots, r.roots) && sameIDs
}
