package audit

import (
	"cmp"
	"slices"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/shardkeeper/shardkeeper/internal/model/finding"
	"github.com/shardkeeper/shardkeeper/internal/model/object"
	"github.com/shardkeeper/shardkeeper/internal/policy"
	"github.com/shardkeeper/shardkeeper/internal/policy/inventory"
)

// addInventory picks the kinds for the inventory: those that a Config or SyncSet names, or that a template declares or names
// in its code. It leaves out any that no constraint can read.
func (s *Scope) addInventory(set *policy.Set, active []*policy.Constraint, catalog object.Catalog) {
	var synced []object.Kind
	for _, entry := range set.Synced {
		synced = append(synced, entry.Kind)
		if _, served := catalog.Find(entry.Kind); !served && !catalog.GroupFailed(entry.Kind.Group) {
			s.note(finding.NotServed, entry.Source, "it syncs %s, which the cluster does not serve", entry.Kind)
		}
	}
	wanted := slices.Clone(synced)
	// askedBy holds the first constraint that declares or names each kind. A note must blame that one, and not a constraint
	// that computes its kinds and so happens to read it too.
	askedBy := map[object.Kind]*policy.Constraint{}
	for _, c := range active {
		declared := slices.Concat(c.Needs.Declared...)
		for _, kind := range slices.Concat(declared, kindsInCode(c, slices.Concat(synced, declared), catalog)) {
			wanted = append(wanted, kind)
			askedBy[kind] = cmp.Or(askedBy[kind], c)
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
				s.note(finding.PolicyWarning, resource.Subject(),
					"%s reads %s from the inventory, but no Config or SyncSet names it: "+
						"it is synced here, and Gatekeeper's webhook will not see it", askedBy[resource.Kind], resource.Kind)
			}
		}
		inputs.Blocked = s.checkUnserved(c, wanted, catalog)
		if set.SyncIncomplete && slices.ContainsFunc(c.Needs.Inventory, func(p inventory.KindPattern) bool { return p.Kind == "" }) {
			inputs.Blocked = true
			s.Problems = append(s.Problems,
				notEvaluatedGap(c, "what it finds in the inventory depends on a Config or SyncSet that is broken"))
		}
		s.Inputs[c.Key] = inputs
	}
}

// kindsInCode returns the kinds that a template's code names. A name without a version stands for the preferred version,
// unless some version of that kind is already among the named ones.
func kindsInCode(c *policy.Constraint, named []object.Kind, catalog object.Catalog) []object.Kind {
	var kinds []object.Kind
	for _, pattern := range c.Needs.Inventory {
		if pattern.Kind == "" {
			continue
		}
		if version, err := schema.ParseGroupVersion(pattern.APIVersion); err == nil && !version.Empty() {
			kinds = append(kinds, object.Kind{Group: version.Group, Version: version.Version, Kind: pattern.Kind})
			continue
		}
		if servesAny(catalog, named, pattern) {
			continue
		}
		for _, resource := range catalog.Resources {
			if resource.Preferred && pattern.Matches(resource) {
				kinds = append(kinds, resource.Kind)
			}
		}
	}
	return kinds
}

func servesAny(catalog object.Catalog, kinds []object.Kind, pattern inventory.KindPattern) bool {
	return slices.ContainsFunc(catalog.Resources, func(r object.Resource) bool {
		return pattern.Matches(r) && slices.Contains(kinds, r.Kind)
	})
}

// checkUnserved adds a problem for each kind that a constraint reads and the catalog lacks. It blocks the constraint if
// discovery has failed for an API that may have the kind, since the objects may then exist.
func (s *Scope) checkUnserved(c *policy.Constraint, wanted []object.Kind, catalog object.Catalog) (blocked bool) {
	for _, kind := range wanted {
		_, served := catalog.Find(kind)
		isRead := c.Needs.ReadsInventoryOf(object.Resource{Kind: kind}) ||
			c.Needs.ReadsInventoryOf(object.Resource{Kind: kind, Namespaced: true})
		if !served && isRead && catalog.GroupFailed(kind.Group) {
			blocked = true
			s.Problems = append(s.Problems,
				notEvaluatedGap(c, "it reads %s from the inventory, and the discovery of that API failed", kind))
		}
	}
	for _, pattern := range c.Needs.Inventory {
		switch {
		case blocked || servesAny(catalog, wanted, pattern):
		case pattern.Kind != "" && pattern.APIVersion == "" && len(catalog.Failed) > 0:
			blocked = true
			s.Problems = append(s.Problems,
				notEvaluatedGap(c, "it reads %s from the inventory, which may be in an API whose discovery failed", pattern.Kind))
		case pattern.Kind != "":
			s.note(finding.NotServed, c.Subject(), "it reads %s from the inventory, which the cluster does not serve there", pattern.Kind)
		default:
			s.note(finding.PolicyWarning, c.Subject(),
				"it reads the inventory under a kind that it computes, and nothing is synced there; name the kinds in a SyncSet")
		}
	}
	return blocked
}

// MayEnterLedger reports whether an audit may copy a kind's objects into Redis, for the inventory or into partitions.
func MayEnterLedger(kind object.Kind, allowSecrets bool) bool {
	return allowSecrets || kind != object.SecretKind()
}

// NewPoolScope is NewScope for a pool, whose inventory and lookups pass through Redis. Unless Secrets are allowed there,
// it leaves them out of both, and blocks the constraints that read them.
func NewPoolScope(set *policy.Set, catalog object.Catalog, excluded Exclusions, allowSecrets bool) Scope {
	s, secret := NewScope(set, catalog, excluded), object.SecretKind()
	if MayEnterLedger(secret, allowSecrets) {
		return s
	}
	isSecret := func(r object.Resource) bool { return r.Kind == secret }
	s.Inventory, s.Lookups = slices.DeleteFunc(s.Inventory, isSecret), slices.DeleteFunc(s.Lookups, isSecret)
	for _, c := range set.Constraints {
		how := "from the inventory"
		if inputs := s.Inputs[c.Key]; slices.Contains(inputs.Lookups, secret) {
			how = "as parameters"
		} else if !slices.Contains(inputs.Inventory, secret) {
			continue
		}
		s.Inputs[c.Key] = policy.Inputs{Blocked: true}
		s.Problems = append(s.Problems, finding.Gap(finding.SecretsNotAllowed, c.Subject(),
			"not evaluated: it reads %s %s, and that would put their contents in Redis; see --allow-secrets-in-redis", secret, how))
	}
	return s
}
