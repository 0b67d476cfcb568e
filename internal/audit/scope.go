package audit

import (
	"slices"

	"github.com/shardkeeper/shardkeeper/internal/model/fieldmask"
	"github.com/shardkeeper/shardkeeper/internal/model/finding"
	"github.com/shardkeeper/shardkeeper/internal/model/object"
	"github.com/shardkeeper/shardkeeper/internal/policy"
)

// Scope is what a policy set needs from a cluster.
type Scope struct {
	// Audited holds the kinds that some constraint can match, at their preferred versions.
	Audited []object.Resource
	// Inventory holds the kinds that some constraint can read in data.inventory.
	Inventory []object.Resource
	// Lookups holds the kinds that some constraint reads by name or by label, such as those of parameters.
	Lookups []object.Resource
	// Inputs says what each constraint reads besides the object, by constraint key.
	Inputs   map[string]policy.Inputs
	Problems []finding.Problem

	// masks holds the fields that constraints read, for each kind.
	masks map[object.Kind]*fieldmask.Mask
}

// Mask returns the fields of a kind that constraints read, or nil for all fields.
func (s Scope) Mask(kind object.Kind) *fieldmask.Mask {
	switch mask := s.masks[kind]; {
	case mask == nil:
		return policy.BaseMask()
	case mask.All:
		return nil
	default:
		return mask
	}
}

// NeedsNamespaces reports whether any constraint reads the Namespace of an object.
func (s Scope) NeedsNamespaces() bool {
	for _, inputs := range s.Inputs {
		if inputs.Namespaces {
			return true
		}
	}
	return false
}

// Exclusions holds the values of --exclude-kinds.
type Exclusions []string

// Contains reports whether a resource is excluded.
func (e Exclusions) Contains(resource object.Resource) bool {
	return slices.ContainsFunc(e, resource.HasName)
}

// NewScope works out which kinds and fields of a cluster the set needs. Its problems include the set's own.
func NewScope(set *policy.Set, catalog object.Catalog, excluded Exclusions) Scope {
	scope := Scope{Inputs: map[string]policy.Inputs{}, Problems: slices.Clone(set.Problems)}
	var active []*policy.Constraint
	for _, c := range set.Constraints {
		if c.Err != nil {
			scope.Inputs[c.Key] = policy.Inputs{Blocked: true}
		} else if scope.addAudited(c, catalog, excluded) {
			active = append(active, c)
		}
	}
	scope.addInventory(set, active, catalog)
	scope.addLookups(active, catalog)
	scope.addMasks(active)
	for _, failed := range catalog.Failed {
		api := finding.API(failed.Group, failed.Version)
		problem := finding.Note(finding.DiscoveryFailed, api, "no constraint matches this API, whose discovery failed: %s", failed.Reason)
		if slices.ContainsFunc(set.Constraints, func(c *policy.Constraint) bool { return c.Err == nil && c.CoversGroup(failed.Group) }) {
			problem = finding.Gap(finding.DiscoveryFailed, api, "not audited, because its discovery failed: %s", failed.Reason)
		}
		scope.Problems = append(scope.Problems, problem)
	}
	for _, entry := range excluded {
		if !slices.ContainsFunc(catalog.Resources, Exclusions{entry}.Contains) {
			scope.note(finding.NotServed, finding.Argument(entry), "--exclude-kinds names it, but the cluster serves no such kind")
		}
	}
	scope.Problems = finding.SortProblems(scope.Problems)
	return scope
}

// addAudited adds the kinds that a constraint matches, and reports whether there are any.
func (s *Scope) addAudited(c *policy.Constraint, catalog object.Catalog, excluded Exclusions) bool {
	var served, audited, namespaced bool
	for _, resource := range catalog.Resources {
		if !resource.Preferred || !c.Covers(resource) {
			continue
		}
		served = true
		if excluded.Contains(resource) {
			s.Problems = append(s.Problems, excludedNote(resource.Subject()))
			continue
		}
		audited = true
		namespaced = namespaced || resource.Namespaced
		if !slices.Contains(s.Audited, resource) {
			s.Audited = append(s.Audited, resource)
		}
	}
	if !served {
		s.note(finding.NoMatch, c.Subject(), "it matches no kind that the cluster serves")
	}
	s.Problems = append(s.Problems, c.UnmatchedKinds(catalog.Resources, func(group string) bool {
		return !catalog.GroupFailed(group) && (group != "*" || len(catalog.Failed) == 0)
	})...)
	s.Inputs[c.Key] = policy.Inputs{Namespaces: c.Needs.Namespace && namespaced}
	return audited
}

func (s *Scope) addMasks(active []*policy.Constraint) {
	s.masks = map[object.Kind]*fieldmask.Mask{object.NamespaceKind(): policy.BaseMask()}
	for _, resource := range slices.Concat(s.Audited, s.Inventory, s.Lookups) {
		s.masks[resource.Kind] = policy.BaseMask()
	}
	for _, c := range active {
		for _, resource := range s.Audited {
			c.AddToMasks(resource, s.masks[resource.Kind], s.masks[object.NamespaceKind()])
		}
	}
	for resource, mask := range InventoryMasks(active, s.Audited, s.Inventory) {
		s.masks[resource.Kind].Merge(mask)
	}
	for _, resource := range s.Lookups {
		s.masks[resource.Kind].Merge(LookupMask(active, resource))
	}
	for _, mask := range s.masks {
		mask.Normalize()
	}
}

func (s *Scope) note(code finding.Code, subject finding.Subject, format string, args ...any) {
	s.Problems = append(s.Problems, finding.Note(code, subject, format, args...))
}

func excludedNote(kind finding.Subject) finding.Problem {
	return finding.Note(finding.Excluded, kind, "not audited, because --exclude-kinds names it")
}

func notEvaluatedGap(c *policy.Constraint, reason string, args ...any) finding.Problem {
	return finding.Gap(finding.NotEvaluated, c.Subject(), "not evaluated: "+reason, args...)
}
