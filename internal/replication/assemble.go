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

// assembler makes States from sources.
type assembler struct {
	// sources is keyed by ID.
	sources map[string]*source
	// resolved means that a plan has been sure of its sources.
	resolved bool
	// changed and configMapsChanged say what is new since the last State.
	changed, configMapsChanged bool

	shelf *shelf
	// layout stands for the sources that the last State had, and dataKeys for its data.
	layout, dataKeys string
	dataParts        map[string]*Part
	brokenKeys       []DataKey
}

// PolicySourceID is the ID of a policy as Content.Knows takes it.
func PolicySourceID(id string) string { return pool.PathID(pool.RolePolicies, id) }

// assemble returns a State that means nothing once ctx has ended.
func (a *assembler) assemble(ctx context.Context, views []View, last *State, stale bool) *State {
	next := &State{
		Views: map[string]*Content{}, Stale: stale, ConfigMaps: last.ConfigMaps, Problems: last.Problems,
		lastGood: last.lastGood, superseded: &Supersession{done: make(chan struct{})},
	}
	ids := slices.Sorted(maps.Keys(a.sources))
	if layout := strings.Join(ids, " "); a.configMapsChanged || layout != a.layout {
		a.readConfigMaps(ctx, next, layout != a.layout)
		a.layout = layout
	}
	a.changed, a.configMapsChanged = false, false

	for _, view := range views {
		content := &Content{Parts: map[string]*Part{}, Unresolved: !a.resolved}
		if view.Policies {
			content.Policies = a.shelf.set
			if earlier := last.Views[view.Name]; earlier != nil && earlier.Policies == content.Policies {
				content.Withheld = earlier.Withheld
			} else {
				_, content.Withheld = view.Confine(content.Policies.served())
			}
		}
		if view.Data {
			maps.Copy(content.Parts, a.dataParts)
			content.BrokenKeys = a.brokenKeys
		}
		for _, id := range ids {
			source := a.sources[id]
			switch _, included := source.in(view); {
			case !included:
			case !source.loaded && source.Optional:
				content.Unserved = append(content.Unserved, id)
			case !source.loaded:
				content.Missing = append(content.Missing, id)
			case source.parts[view.Name] != nil:
				content.Parts[id] = source.parts[view.Name]
			}
		}
		if next.Views[view.Name] = content; content.equal(last.Views[view.Name]) {
			next.Views[view.Name] = last.Views[view.Name]
		}
	}
	return next
}

func (a *assembler) readConfigMaps(ctx context.Context, next *State, relaid bool) {
	held := a.dataParts
	next.ConfigMaps, next.Problems, next.lastGood, a.dataParts = nil, nil, map[string]string{}, map[string]*Part{}
	a.brokenKeys = nil
	var resources [][]string
	known := Content{Unresolved: !a.resolved}
	for id, followed := range a.sources {
		next.ConfigMaps = slices.AppendSeq(next.ConfigMaps, maps.Values(followed.configMaps))
		if followed.Role == pool.RoleObjects {
			resources = append(resources, followed.Path)
		} else if !followed.loaded {
			known.Missing = append(known.Missing, id)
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
	newPolicies := a.shelf.take(ctx, texts)
	// Where a rule and data want one place, the one that has it keeps it, and else the rule gets it.
	settled, wanting := a.shelf.good.rules(), a.shelf.current.rules()
	var dataKeys strings.Builder
	for i, c := range next.ConfigMaps {
		if c.Role != pool.RoleData {
			continue
		}
		rules := settled[c.Namespace]
		if held[c.part.ID] == nil {
			rules = slices.Concat(rules, wanting[c.Namespace])
		}
		next.ConfigMaps[i] = a.addData(next, c, resources, rules)
		dataKeys.WriteString(c.part.ID + strings.Join(c.Keys(), " "))
	}
	if newPolicies || relaid || dataKeys.String() != a.dataKeys {
		a.dataKeys = dataKeys.String()
		a.shelf.vet(ctx, a.holdsData(resources), func(id string) bool { return known.Knows(PolicySourceID(id)) })
	}
	for id, m := range a.shelf.good {
		next.lastGood[lastGoodName(pool.RolePolicies, id)] = m.Text
	}
	for _, policy := range a.shelf.set.All {
		if policy.Current == nil {
			next.Problems = append(next.Problems, finding.Note(finding.PolicyWarning, finding.ConfigMapKey(policy.ID), "the key is gone, but its policy stays while others call its functions"))
		} else if policy.Fault != nil {
			next.Problems = append(next.Problems, finding.Note(finding.PolicyInvalid, finding.ConfigMapKey(policy.ID), "the policy is broken: %v", policy.Fault))
		}
	}
}

func overlap(a, b []string) bool {
	n := min(len(a), len(b))
	return slices.Equal(a[:n], b[:n])
}

// addData returns the ConfigMap, with another fault if its place is OPA's own, a resource's or a rule's.
func (a *assembler) addData(next *State, c *ConfigMap, resources, rules [][]string) *ConfigMap {
	displace := func(by string, place []string) {
		displaced := *c
		displaced.Faults = []Fault{{Code: InvalidParameter, Message: "its place in OPA is taken by the " + by + " data." + strings.Join(place, ".")}}
		c = &displaced
	}
	resource := slices.IndexFunc(resources, func(path []string) bool { return overlap(path, c.part.Path) })
	switch rule := slices.IndexFunc(rules, c.part.collides); {
	case usedByOPA(c.part.Path):
		displace("built-in document", c.part.Path)
	case resource >= 0:
		displace("replicated", resources[resource])
	case rule >= 0:
		// After a restart it is not known which came first, so an OPA may well hold the data.
		displace("rule", rules[rule])
		a.addBrokenKeys(c, nil)
	default:
		if !c.part.Empty() {
			a.dataParts[c.part.ID] = c.part
		}
		a.addBrokenKeys(c, c.good)
	}
	for _, fault := range c.Faults {
		next.Problems = append(next.Problems, finding.Note(finding.PolicyInvalid, finding.ConfigMapKey(c.PolicyID(fault.Key)), "the data is broken: %v", &fault))
		if text := c.good[fault.Key]; text != "" {
			next.lastGood[lastGoodName(pool.RoleData, c.PolicyID(fault.Key))] = text
		}
	}
	return c
}

func (a *assembler) addBrokenKeys(c *ConfigMap, usable map[string]string) {
	for _, key := range c.Keys() {
		if _, found := usable[key]; !found {
			a.brokenKeys = append(a.brokenKeys, DataKey{Namespace: c.Namespace, ConfigMap: c.Name, Key: key})
		}
	}
}

// collides reports whether a rule at a path would be at, or within, a value of a data ConfigMap.
func (p *Part) collides(rule []string) bool {
	return overlap(p.Path, rule) && (len(rule) <= len(p.Path) || p.branches[""].leaf(rule[len(p.Path)]) != nil)
}

// holdsData returns a test of whether a rule at a path would collide with our data.
func (a *assembler) holdsData(resources [][]string) func([]string) (bool, error) {
	return func(rule []string) (bool, error) {
		if slices.ContainsFunc(resources, func(path []string) bool { return overlap(path, rule) }) {
			return true, nil
		}
		part := a.dataParts[pool.PathID(pool.RoleData, rule[:min(len(rule), 2)]...)]
		return part != nil && part.collides(rule), nil
	}
}
