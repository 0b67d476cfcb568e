package bundle

import (
	"maps"
	"slices"
	"strings"

	"github.com/shardkeeper/shardkeeper/internal/model/object"
	"github.com/shardkeeper/shardkeeper/internal/replication"
)

// variant says how the bundle for an OPA that cannot take everything differs from the full one.
type variant struct {
	// omitted holds the marks of policy versions and data ConfigMaps, and unreadyMark if it is for OPAs that are not ready yet.
	omitted []string
	// earlier holds the versions that the OPA has of the policies that it cannot be given, by ID.
	earlier map[string]*replication.Module
}

func (v variant) key() string {
	key := strings.Join(v.omitted, "")
	for _, id := range slices.Sorted(maps.Keys(v.earlier)) {
		key += " " + versionOf(v.earlier[id])
	}
	return key
}

// versionOf starts with the mark of the module's version.
func versionOf(module *replication.Module) string {
	return string(object.Sum([]byte(module.ID + "\x00" + module.Text)))
}

// withoutOmittedData returns the content without the data ConfigMaps that are omitted, and their marks. Their keys count as broken.
func (v variant) withoutOmittedData(content *replication.Content) (_ *replication.Content, marks string) {
	if len(v.omitted) == 0 {
		return content, ""
	}
	rest := *content
	rest.Documents, rest.BrokenKeys = maps.Clone(content.Documents), slices.Clone(content.BrokenKeys)
	for _, id := range slices.Sorted(maps.Keys(content.Documents)) {
		if mark := markOf(id); slices.Contains(v.omitted, mark) {
			marks += mark
			rest.BrokenKeys = append(rest.BrokenKeys, dataKeysOf(content.Documents[id])...)
			delete(rest.Documents, id)
		}
	}
	return &rest, marks
}

func dataKeysOf(doc *replication.Document) (keys []replication.DataKey) {
	for key := range doc.Keys {
		keys = append(keys, replication.DataKey{Namespace: doc.Path[0], ConfigMap: doc.Path[1], Key: key.Name})
	}
	slices.SortFunc(keys, func(a, b replication.DataKey) int { return strings.Compare(a.Key, b.Key) })
	return keys
}

// part is something that can be left out of a bundle if an OPA refuses it: a version of a policy, or a data ConfigMap.
type part struct {
	// id is that of the policy or the Document.
	id, mark string
	// path is the package, or the place of the data.
	path []string
	// module is nil for data.
	module *replication.Module
}

func hasPart(parts []part, mark string) bool {
	return slices.ContainsFunc(parts, func(p part) bool { return p.mark == mark })
}

// earlierVersions returns what an OPA holds of the policies that it cannot be given in the version that next has.
func earlierVersions(held []part, next *revision, omitted []string) map[string]*replication.Module {
	if len(omitted)+len(next.content.Excluded) == 0 {
		return nil
	}
	withheld := map[string]bool{}
	for _, p := range next.parts {
		withheld[p.id] = slices.Contains(omitted, p.mark)
	}
	earlier := map[string]*replication.Module{}
	for _, p := range held {
		if p.module != nil && (withheld[p.id] || next.content.Excluded[p.id] != "") {
			earlier[p.id] = p.module
		}
	}
	return earlier
}
