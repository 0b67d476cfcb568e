package audit

import (
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/shardkeeper/shardkeeper/internal/model/fieldmask"
	"github.com/shardkeeper/shardkeeper/internal/model/object"
	"github.com/shardkeeper/shardkeeper/internal/policy"
	"github.com/shardkeeper/shardkeeper/internal/policy/lookup"
)

// addLookups adds the kinds that the constraints look up.
func (s *Scope) addLookups(active []*policy.Constraint, catalog object.Catalog) {
	for _, c := range active {
		inputs := s.Inputs[c.Key]
		for _, resource := range catalog.Resources {
			if !c.Needs.LooksUp(resource.Kind) {
				continue
			}
			inputs.Lookups = append(inputs.Lookups, resource.Kind)
			if !slices.Contains(s.Lookups, resource) {
				s.Lookups = append(s.Lookups, resource)
			}
		}
		// The constraint may have been compiled for an earlier catalog.
		if len(inputs.Lookups) < len(c.Needs.Lookups) {
			inputs.Blocked = true
			s.Problems = append(s.Problems, notEvaluatedGap(c, "it reads a kind that the cluster has just stopped serving"))
		}
		s.Inputs[c.Key] = inputs
	}
}

// LookupMask returns the fields to keep of a resource's objects, for the constraints that look them up.
func LookupMask(constraints []*policy.Constraint, resource object.Resource) *fieldmask.Mask {
	mask := policy.BaseMask()
	for _, c := range constraints {
		mask.Merge(c.LookupMask(resource))
	}
	return mask.Normalize()
}

// WithLookups applies new, changed and deleted objects of one resource. A change outside mask invalidates nothing.
func (d ReferenceData) WithLookups(
	resource object.Resource, mask *fieldmask.Mask, changed []object.Raw,
) (_ ReferenceData, invalidations []Invalidation, _ error) {
	changes := map[object.Key]*lookup.Object{}
	for _, raw := range changed {
		changes[raw.Key] = nil
		if !raw.Deleted() {
			raw.Body = mask.AppendPruned(nil, raw.Body)
			decoded, err := Decode(resource.Kind, raw)
			if err != nil {
				return d, nil, err
			}
			changes[raw.Key] = lookup.NewObject(decoded)
		}
	}
	for key, next := range changes {
		if last := d.lookups.Get(resource.Kind, key); last == nil || next == nil || last.Digest != next.Digest {
			invalidations = append(invalidations, Invalidation{Resource: resource, Key: key})
		}
	}
	d.lookups = d.lookups.With(resource.Kind, changes)
	return d, invalidations, nil
}

// lookupsAmong returns the objects from files that the constraints can look up.
func lookupsAmong(objects []*unstructured.Unstructured, constraints []*policy.Constraint) lookup.Store {
	kinds := map[object.Kind]bool{}
	for _, c := range constraints {
		for resource := range c.Needs.Lookups {
			kinds[resource.Kind] = true
		}
	}
	return lookup.Of(slices.DeleteFunc(slices.Clone(objects), func(o *unstructured.Unstructured) bool {
		return !kinds[object.Kind(o.GroupVersionKind())]
	}))
}
