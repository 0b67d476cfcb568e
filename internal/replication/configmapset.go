package replication

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strings"

	"github.com/shardkeeper/shardkeeper/internal/model/finding"
	"github.com/shardkeeper/shardkeeper/internal/pool"
)

// configMapSet is the result of loading all the policy and data ConfigMaps together.
type configMapSet struct {
	all []*ConfigMap
	// resourcePaths holds the paths of the replicated resources, which neither data nor rules may overlap.
	resourcePaths [][]string
	// documents holds the data, by ID.
	documents  map[string]*Document
	brokenKeys []DataKey
	// dataKeys names every data key. Rules are checked for conflicts with data again only when it changes.
	dataKeys string
	lastGood map[string]string
	problems []finding.Problem
}

// loadConfigMaps rebuilds b.configMaps, and selects the versions of the policies to serve.
func (b *Builder) loadConfigMaps(ctx context.Context, sourcesChanged bool) {
	set := configMapSet{documents: map[string]*Document{}, lastGood: map[string]string{}}
	read := Content{Unresolved: !b.resolved}
	for _, id := range b.builtSourceIDs {
		source := b.sources[id]
		set.all = slices.AppendSeq(set.all, maps.Values(source.configMaps))
		if source.Role == pool.RoleObjects {
			set.resourcePaths = append(set.resourcePaths, source.Path)
		} else if !source.synced {
			read.Unsynced = append(read.Unsynced, id)
		}
	}
	slices.SortFunc(set.all, func(x, y *ConfigMap) int {
		return cmp.Or(cmp.Compare(x.Namespace, y.Namespace), cmp.Compare(x.Name, y.Name), cmp.Compare(x.Role, y.Role))
	})
	policiesChanged := b.policies.update(ctx, set.policyTexts())

	// When a rule and data have the same path, whichever was loaded first keeps it. If both are new, the rule wins.
	loadedRules, currentRules := b.policies.lastGood.rulePaths(), b.policies.current.rulePaths()
	var dataKeys strings.Builder
	for i, c := range set.all {
		if c.Role != pool.RoleData {
			continue
		}
		rules := loadedRules[c.Namespace]
		if b.configMaps.documents[c.doc.ID] == nil {
			rules = slices.Concat(rules, currentRules[c.Namespace])
		}
		set.all[i] = set.addData(c, rules)
		dataKeys.WriteString(c.doc.ID + strings.Join(c.Keys(), " "))
	}
	set.dataKeys = dataKeys.String()

	if policiesChanged || sourcesChanged || set.dataKeys != b.configMaps.dataKeys {
		b.policies.selectVersions(ctx, set.conflictsWithRule, func(id string) bool { return read.KnownAbsent(PolicySourceID(id)) })
	}
	for id, m := range b.policies.lastGood {
		set.lastGood[lastGoodName(pool.RolePolicies, id)] = m.Text
	}
	for _, policy := range b.policies.set.All {
		if policy.Current == nil {
			set.note(finding.PolicyWarning, policy.ID, "the key is gone, but its policy stays while others call its functions")
		} else if policy.LoadError != nil {
			set.note(finding.PolicyInvalid, policy.ID, "the policy is broken: "+policy.LoadError.String())
		}
	}
	b.configMaps = set
}

func (s *configMapSet) note(code finding.Code, keyID, message string) {
	s.problems = append(s.problems, finding.Note(code, finding.ConfigMapKey(keyID), "%s", message))
}

func (s *configMapSet) policyTexts() map[string]string {
	texts := map[string]string{}
	for _, c := range s.all {
		for key := range c.texts {
			if c.Role == pool.RolePolicies {
				texts[c.KeyID(key)] = c.Text(key)
			}
		}
	}
	return texts
}

// addData adds a data ConfigMap's Document. If its path is taken, it instead returns a copy of c whose error says by what.
func (s *configMapSet) addData(c *ConfigMap, rules [][]string) *ConfigMap {
	switch resource, rule := s.resourceAt(c.doc.Path), slices.IndexFunc(rules, c.doc.conflictsWithRule); {
	case usedByOPA(c.doc.Path):
		c = c.displacedBy("built-in document", c.doc.Path)
	case resource >= 0:
		c = c.displacedBy("replicated", s.resourcePaths[resource])
	case rule >= 0:
		// After a restart it is not known which was loaded first, so an OPA that has the data must keep it.
		c = c.displacedBy("rule", rules[rule])
		s.addBrokenKeys(c, nil)
	default:
		if !c.doc.Empty() {
			s.documents[c.doc.ID] = c.doc
		}
		s.addBrokenKeys(c, c.lastGood)
	}
	for _, loadErr := range c.LoadErrors {
		s.note(finding.PolicyInvalid, c.KeyID(loadErr.Key), "the data is broken: "+loadErr.String())
		if text := c.lastGood[loadErr.Key]; text != "" {
			s.lastGood[lastGoodName(pool.RoleData, c.KeyID(loadErr.Key))] = text
		}
	}
	return c
}

func (c *ConfigMap) displacedBy(what string, path []string) *ConfigMap {
	displaced := *c
	message := "its place in OPA is taken by the " + what + " data." + strings.Join(path, ".")
	displaced.LoadErrors = []LoadError{{Code: InvalidParameter, Message: message}}
	return &displaced
}

func (s *configMapSet) addBrokenKeys(c *ConfigMap, usable map[string]string) {
	for _, key := range c.Keys() {
		if _, found := usable[key]; !found {
			s.brokenKeys = append(s.brokenKeys, DataKey{Namespace: c.Namespace, ConfigMap: c.Name, Key: key})
		}
	}
}

// resourceAt returns the index of a resource path that overlaps a path, or -1.
func (s *configMapSet) resourceAt(path []string) int {
	return slices.IndexFunc(s.resourcePaths, func(resource []string) bool { return Overlap(resource, path) })
}

// conflictsWithRule is the compiler's check of whether there is data at a rule's path.
func (s *configMapSet) conflictsWithRule(rule []string) (bool, error) {
	doc := s.documents[pool.PathID(pool.RoleData, rule[:min(len(rule), 2)]...)]
	return s.resourceAt(rule) >= 0 || (doc != nil && doc.conflictsWithRule(rule)), nil
}

// conflictsWithRule reports whether a rule would be at or above a data ConfigMap, or within one of its values.
func (d *Document) conflictsWithRule(rule []string) bool {
	return Overlap(d.Path, rule) && (len(rule) <= len(d.Path) || d.branches[""].leaf(rule[len(d.Path)]) != nil)
}
