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

// stateBuilder makes States from sources.
type stateBuilder struct {
	// sources is keyed by ID.
	sources map[string]*source
	// resolved means that a plan has been sure of its sources.
	resolved bool
	// changed and configMapsChanged say what is new since the last State.
	changed, configMapsChanged bool

	policies *moduleStore
	// sourceIDs stands for the sources that the last State had, and dataKeys for its data.
	sourceIDs, dataKeys string
	dataDocs            map[string]*Document
	brokenKeys          []DataKey
}

// PolicySourceID is the ID of a policy as Content.Knows takes it.
func PolicySourceID(id string) string { return pool.PathID(pool.RolePolicies, id) }

// build returns a State that means nothing once ctx has ended.
func (b *stateBuilder) build(ctx context.Context, views []View, last *State, stale bool) *State {
	next := &State{
		Views: map[string]*Content{}, Stale: stale, ConfigMaps: last.ConfigMaps, Problems: last.Problems,
		lastGood: last.lastGood, superseded: &SupersededSignal{done: make(chan struct{})},
	}
	ids := slices.Sorted(maps.Keys(b.sources))
	if layout := strings.Join(ids, " "); b.configMapsChanged || layout != b.sourceIDs {
		b.readConfigMaps(ctx, next, layout != b.sourceIDs)
		b.sourceIDs = layout
	}
	b.changed, b.configMapsChanged = false, false

	for _, view := range views {
		content := &Content{Documents: map[string]*Document{}, Unresolved: !b.resolved}
		if view.Policies {
			content.Policies = b.policies.set
			if earlier := last.Views[view.Name]; earlier != nil && earlier.Policies == content.Policies {
				content.Excluded = earlier.Excluded
			} else {
				_, content.Excluded = view.BundleModules(content.Policies.served())
			}
		}
		if view.Data {
			maps.Copy(content.Documents, b.dataDocs)
			content.BrokenKeys = b.brokenKeys
		}
		for _, id := range ids {
			source := b.sources[id]
			switch _, included := source.filterFor(view); {
			case !included:
			case !source.synced && source.Optional:
				content.Unserved = append(content.Unserved, id)
			case !source.synced:
				content.Unsynced = append(content.Unsynced, id)
			case source.documents[view.Name] != nil:
				content.Documents[id] = source.documents[view.Name]
			}
		}
		if next.Views[view.Name] = content; content.equal(last.Views[view.Name]) {
			next.Views[view.Name] = last.Views[view.Name]
		}
	}
	return next
}

func (b *stateBuilder) readConfigMaps(ctx context.Context, next *State, relaid bool) {
	held := b.dataDocs
	next.ConfigMaps, next.Problems, next.lastGood, b.dataDocs = nil, nil, map[string]string{}, map[string]*Document{}
	b.brokenKeys = nil
	var resources [][]string
	known := Content{Unresolved: !b.resolved}
	for id, followed := range b.sources {
		next.ConfigMaps = slices.AppendSeq(next.ConfigMaps, maps.Values(followed.configMaps))
		if followed.Role == pool.RoleObjects {
			resources = append(resources, followed.Path)
		} else if !followed.synced {
			known.Unsynced = append(known.Unsynced, id)
		}
	}
	slices.SortFunc(next.ConfigMaps, func(x, y *ConfigMap) int {
		return cmp.Or(cmp.Compare(x.Namespace, y.Namespace), cmp.Compare(x.Name, y.Name), cmp.Compare(x.Role, y.Role))
	})
	texts := map[string]string{}
	for _, c := range next.ConfigMaps {
		for key := range c.texts {
			if c.Role == pool.RolePolicies {
				texts[c.PolicyID(key)] = c.Text(key)
			}
		}
	}
	newPolicies := b.policies.update(ctx, texts)
	// Where a rule and data want one place, the one that has it keeps it, and else the rule gets it.
	settled, wanting := b.policies.lastGood.rulePaths(), b.policies.current.rulePaths()
	var dataKeys strings.Builder
	for i, c := range next.ConfigMaps {
		if c.Role != pool.RoleData {
			continue
		}
		rules := settled[c.Namespace]
		if held[c.doc.ID] == nil {
			rules = slices.Concat(rules, wanting[c.Namespace])
		}
		next.ConfigMaps[i] = b.addData(next, c, resources, rules)
		dataKeys.WriteString(c.doc.ID + strings.Join(c.Keys(), " "))
	}
	if newPolicies || relaid || dataKeys.String() != b.dataKeys {
		b.dataKeys = dataKeys.String()
		b.policies.selectVersions(ctx, b.dataConflictCheck(resources), func(id string) bool { return known.KnownAbsent(PolicySourceID(id)) })
	}
	for id, m := range b.policies.lastGood {
		next.lastGood[lastGoodName(pool.RolePolicies, id)] = m.Text
	}
	for _, policy := range b.policies.set.All {
		if policy.Current == nil {
			next.Problems = append(next.Problems, finding.Note(finding.PolicyWarning, finding.ConfigMapKey(policy.ID), "the key is gone, but its policy stays while others call its functions"))
		} else if policy.LoadError != nil {
			next.Problems = append(next.Problems, finding.Note(finding.PolicyInvalid, finding.ConfigMapKey(policy.ID), "the policy is broken: %v", policy.LoadError))
		}
	}
}

func overlap(a, b []string) bool {
	n := min(len(a), len(b))
	return slices.Equal(a[:n], b[:n])
}

// addData returns the ConfigMap, with another fault if its place is OPA's own, a resource's or a rule's.
func (b *stateBuilder) addData(next *State, c *ConfigMap, resources, rules [][]string) *ConfigMap {
	displace := func(by string, place []string) {
		displaced := *c
		displaced.LoadErrors = []LoadError{{Code: InvalidParameter, Message: "its place in OPA is taken by the " + by + " data." + strings.Join(place, ".")}}
		c = &displaced
	}
	resource := slices.IndexFunc(resources, func(path []string) bool { return overlap(path, c.doc.Path) })
	switch rule := slices.IndexFunc(rules, c.doc.conflictsWithRule); {
	case usedByOPA(c.doc.Path):
		displace("built-in document", c.doc.Path)
	case resource >= 0:
		displace("replicated", resources[resource])
	case rule >= 0:
		// After a restart it is not known which came first, so an OPA may well hold the data.
		displace("rule", rules[rule])
		b.addBrokenKeys(c, nil)
	default:
		if !c.doc.Empty() {
			b.dataDocs[c.doc.ID] = c.doc
		}
		b.addBrokenKeys(c, c.lastGood)
	}
	for _, loadErr := range c.LoadErrors {
		next.Problems = append(next.Problems, finding.Note(finding.PolicyInvalid, finding.ConfigMapKey(c.PolicyID(loadErr.Key)), "the data is broken: %v", &loadErr))
		if text := c.lastGood[loadErr.Key]; text != "" {
			next.lastGood[lastGoodName(pool.RoleData, c.PolicyID(loadErr.Key))] = text
		}
	}
	return c
}

func (b *stateBuilder) addBrokenKeys(c *ConfigMap, usable map[string]string) {
	for _, key := range c.Keys() {
		if _, found := usable[key]; !found {
			b.brokenKeys = append(b.brokenKeys, DataKey{Namespace: c.Namespace, ConfigMap: c.Name, Key: key})
		}
	}
}

// conflictsWithRule reports whether a rule at a path would be at, or within, a value of a data ConfigMap.
func (d *Document) conflictsWithRule(rule []string) bool {
	return overlap(d.Path, rule) && (len(rule) <= len(d.Path) || d.branches[""].leaf(rule[len(d.Path)]) != nil)
}

// dataConflictCheck returns a test of whether a rule at a path would collide with our data.
func (b *stateBuilder) dataConflictCheck(resources [][]string) func([]string) (bool, error) {
	return func(rule []string) (bool, error) {
		if slices.ContainsFunc(resources, func(path []string) bool { return overlap(path, rule) }) {
			return true, nil
		}
		doc := b.dataDocs[pool.PathID(pool.RoleData, rule[:min(len(rule), 2)]...)]
		return doc != nil && doc.conflictsWithRule(rule), nil
	}
}
