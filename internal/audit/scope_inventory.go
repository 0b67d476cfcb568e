package audit

import (
	"cmp"
	"slices"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/shardkeeper/shardkeeper/internal/model/finding"
	"github.com/shardkeeper/shardkeeper/internal/model/object"
	"github.com/shardkeeper/shardkeeper/internal/policy"
)

// addInventory picks the inventory's kinds: those that are synced, declared or
// visibly read, less those that no constraint can reach.
func (s *Scope) addInventory(set *policy.Set, active []*policy.Constraint, catalog object.Catalog) {
	var synced []object.Kind
	for _, entry := range set.Synced {
		synced = append(synced, entry.Kind)
		if _, served := catalog.Find(entry.Kind); !served && !catalog.GroupFailed(entry.Kind.Group) {
			s.note(finding.NotServed, entry.Source, "it syncs %s, which the cluster does not serve", entry.Kind)
		}
	}
	wanted := slices.Clone(synced)
	// askedBy holds the first constraint that declares or names a kind. One that computes its kinds may only happen to reach it.
	askedBy := map[object.Kind]*policy.Constraint{}
	for _, c := range active {
		declared := slices.Concat(c.Needs.Declared...)
		for _, kind := range slices.Concat(declared, visibleKinds(c, slices.Concat(synced, declared), catalog)) {
			wanted, askedBy[kind] = append(wanted, kind), cmp.Or(askedBy[kind], c)
		}
	}
	for _, c := range active {
		inputs := s.Inputs[c.Key]
		for _, resource := range catalog.Resources {
			if !slices.Contains(wanted, resource.Kind) || !c.Needs.ReadsInventoryOf(resource) {
				continue
			}
			inputs.Inventory = append(inputs.Inventory, resource.Kind)
			if slices.Contains(s.Inventory, resource) {
				continue
			}
			s.Inventory = append(s.Inventory, resource)
			if !slices.Contains(synced, resource.Kind) {
				s.note(finding.PolicyWarning, resource.Subject(), "%s reads %s from the inventory, but no Config or SyncSet names it: "+
					"it is synced here, and Gatekeeper's webhook will not see it", askedBy[resource.Kind], resource.Kind)
			}
		}
		inputs.Blocked = s.checkUnserved(c, wanted, catalog)
		if set.SyncIncomplete && slices.ContainsFunc(c.Needs.Inventory, func(p policy.KindPattern) bool { return p.Kind == "" }) {
			inputs.Blocked = true
			s.Problems = append(s.Problems, finding.Gap(finding.NotEvaluated, c.Subject(), "not evaluated: what it finds in the inventory depends on a Config or SyncSet that is broken"))
		}
		s.Inputs[c.Key] = inputs
	}
}

// visibleKinds returns the kinds that a template's code names. A name without a
// version means the preferred ones, unless a named kind already answers to it.
func visibleKinds(c *policy.Constraint, named []object.Kind, catalog object.Catalog) []object.Kind {
	var visible []object.Kind
	for _, pattern := range c.Needs.Inventory {
		if pattern.Kind == "" {
			continue
		}
		if version, err := schema.ParseGroupVersion(pattern.APIVersion); err == nil && !version.Empty() {
			visible = append(visible, object.Kind{Group: version.Group, Version: version.Version, Kind: pattern.Kind})
			continue
		}
		if servesAny(catalog, named, pattern) {
			continue
		}
		for _, resource := range catalog.Resources {
			if resource.Preferred && pattern.Matches(resource) {
				visible = append(visible, resource.Kind)
			}
		}
	}
	return visible
}

func servesAny(catalog object.Catalog, kinds []object.Kind, pattern policy.KindPattern) bool {
	return slices.ContainsFunc(catalog.Resources, func(r object.Resource) bool {
		return pattern.Matches(r) && slices.Contains(kinds, r.Kind)
	})
}

// checkUnserved names what a constraint would read and cannot, and reports
// whether any of that may exist all the same.
func (s *Scope) checkUnserved(c *policy.Constraint, wanted []object.Kind, catalog object.Catalog) (blocked bool) {
	for _, kind := range wanted {
		_, served := catalog.Find(kind)
		reached := c.Needs.ReadsInventoryOf(object.Resource{Kind: kind}) || c.Needs.ReadsInventoryOf(object.Resource{Kind: kind, Namespaced: true})
		if !served && reached && catalog.GroupFailed(kind.Group) {
			blocked = true
			s.Problems = append(s.Problems, finding.Gap(finding.NotEvaluated, c.Subject(), "not evaluated: it reads %s from the inventory, and the discovery of that API failed", kind))
		}
	}
	for _, pattern := range c.Needs.Inventory {
		switch {
		case blocked || servesAny(catalog, wanted, pattern):
		case pattern.Kind != "" && pattern.APIVersion == "" && len(catalog.Failed) > 0:
			blocked = true
			s.Problems = append(s.Problems, finding.Gap(finding.NotEvaluated, c.Subject(), "not evaluated: it reads %s from the inventory, which may be in an API whose discovery failed", pattern.Kind))
		case pattern.Kind != "":
			s.note(finding.NotServed, c.Subject(), "it reads %s from the inventory, which the cluster does not serve there", pattern.Kind)
		default:
			s.note(finding.PolicyWarning, c.Subject(), "it reads the inventory under a kind that it computes, and nothing is synced there; name the kinds in a SyncSet")
		}
	}
	return blocked
}

// NewPoolScope is NewScope for a pool, whose inventory passes through Redis. Unless Secrets are allowed there,
// it leaves them out of the inventory and blocks the constraints that read them.
func NewPoolScope(set *policy.Set, catalog object.Catalog, excluded Exclusions, allowSecrets bool) Scope {
	s := NewScope(set, catalog, excluded)
	if allowSecrets {
		return s
	}
	secret := object.SecretKind()
	s.Inventory = slices.DeleteFunc(s.Inventory, func(r object.Resource) bool { return r.Kind == secret })
	for _, c := range set.Constraints {
		if slices.Contains(s.Inputs[c.Key].Inventory, secret) {
			s.Inputs[c.Key] = policy.Inputs{Blocked: true}
			s.Problems = append(s.Problems, finding.Gap(finding.SecretsNotAllowed, c.Subject(),
				"not evaluated: it reads %s from the inventory, and that would put their contents in Redis; see --allow-secrets-in-redis", secret))
		}
	}
	return s
}
